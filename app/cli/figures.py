"""Printing named numbers."""

import json
from collections.abc import Mapping

from fednode.core.meanings import Meaning, meaning_of


def show(figures: Mapping[str, float], texts: Mapping[str, str], as_json: bool) -> None:
    """People get the `texts`, and programs the plain values."""
    width = max([15, *map(len, texts)])
    lines = (f"{name.replace('_', ' '):<{width}} {text}" for name, text in texts.items())
    print(json.dumps(figures) if as_json else "\n".join(lines))


def with_units(figures: Mapping[str, float], meanings: Mapping[str, Meaning]) -> dict[str, str]:
    """The ends of a confidence interval come after their figure, and have its unit."""
    texts = {}
    meaning = Meaning("")
    for name, value in figures.items():
        if "interval_low" not in name and "interval_high" not in name:
            meaning = meaning_of(name, meanings)
        texts[name] = meaning.written(value)
    return texts
