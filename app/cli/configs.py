"""The commands that help to write a config."""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fednode import shipped


def init(
    name: Annotated[str, Argument(metavar="NAME", help="fl, rl, cfr or muzero for a starter, or see --list.")] = "fl",
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: NAME.yaml, or NAME.json, here.")] = None,
    listing: Annotated[bool, Option("--list", help="Show the shipped configs, and write nothing.")] = False,
) -> None:
    """Write a starter config, or any shipped one. It never overwrites a file."""
    if listing:
        for known, file in shipped.configs().items():
            print(f"{known:<20}{shipped.about(file)}".rstrip())
        return
    path = shipped.copy(name, out)
    print(f"wrote {path}; next: {shlex.join(['fednode', 'run', str(path)])}")


def schema() -> None:
    """Print the JSON Schema of a config. It covers every installed workload."""
    from fednode.config_schema import config_schema
    from fednode.core import registry

    print(json.dumps(config_schema(registry.names()), indent=1))
