"""The commands that describe this machine."""

import json
from typing import Annotated

from typer import Option


def info(as_json: Annotated[bool, Option("--json", help="For programs.")] = False) -> None:
    """Show this machine's processor, usable cores, memory and devices."""
    from fednode.machine import describe_machine

    facts = describe_machine()
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    for name, value in facts.items():
        print(f"{name.replace('_', ' '):<18}{', '.join(value) if isinstance(value, list) else value}")
