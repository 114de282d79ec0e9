"""The commands that use a finished run."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from fednode.cli import flags


def evaluate(
    run: flags.RunFolder,
    overrides: flags.Overrides = None,
    episodes: Annotated[int | None, Option(min=1, max=10**6, help="Default: evaluation.episodes.")] = None,
    gif: Annotated[Path | None, Option(metavar="FILE", help="rl: film the first episode.")] = None,
    against: Annotated[Path | None, Option(metavar="RUN", help="cfr: the opponent. Default: uniform play.")] = None,
    data: Annotated[Path | None, Option(metavar="PATH", help="fl: test on all of this data instead.")] = None,
    as_json: Annotated[bool, Option("--json", help="For programs.")] = False,
) -> None:
    """Measure a run's result."""
    from fednode.using import use

    figures = use("evaluate", run, overrides or (), episodes=episodes, gif=gif, against=against, data=data)
    print(
        json.dumps(figures)
        if as_json
        else "\n".join(f"{name.replace('_', ' '):<15} {value:.6g}" for name, value in figures.items())
    )


def export(
    run: flags.RunFolder,
    out: Annotated[Path | None, Option(metavar="PATH", help="Default: inside the run's folder.")] = None,
) -> None:
    """Write a run's result in a form that needs no fednode."""
    from fednode.using import use

    print(use("export", run, out=out))


def play(run: flags.RunFolder) -> None:
    """Play against a trained strategy in the terminal."""
    from fednode.using import use

    use("play", run)
