"""Printing named numbers."""

import json
from collections.abc import Mapping


def show(figures: Mapping[str, float], form: str, as_json: bool) -> None:
    width = max(15, *map(len, figures))
    lines = (f"{name.replace('_', ' '):<{width}} {value:{form}}" for name, value in figures.items())
    print(json.dumps(figures) if as_json else "\n".join(lines))
