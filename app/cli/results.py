"""The commands that use a finished run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fednode.cli import flags


def evaluate(
    run: flags.RunFolder,
    overrides: flags.Overrides = None,
    episodes: Annotated[int | None, Option(min=1, max=10**6, help="Default: evaluation.episodes.")] = None,
    gif: Annotated[Path | None, Option(metavar="FILE", help="rl: film the first episode.")] = None,
    against: Annotated[Path | None, Option(metavar="RUN", help="cfr: the opponent. Default: simple play.")] = None,
    data: Annotated[Path | None, Option(metavar="PATH", help="fl: test on all of this data instead.")] = None,
    as_json: Annotated[bool, Option("--json", help="For programs.")] = False,
) -> None:
    """Measure a run's result."""
    from fednode.using import use

    figures = use("evaluate", run, overrides or (), episodes=episodes, gif=gif, against=against, data=data)
    _show(figures, as_json, ".6g")


def _show(figures: Mapping[str, float], as_json: bool, form: str) -> None:
    width = max(15, *map(len, figures))
    lines = (f"{name.replace('_', ' '):<{width}} {value:{form}}" for name, value in figures.items())
    print(json.dumps(figures) if as_json else "\n".join(lines))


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


def advise(
    strategy: Annotated[Path, Argument(metavar="STRATEGY", help="A Hold'em run's folder, or its exported file.")],
    hand: Annotated[str, Option(metavar="CARDS", help="Of the player to act, such as AsKd.")],
    board: Annotated[str, Option(metavar="CARDS", help="In the order dealt. Default: none, or the spot's.")] = "",
    actions: Annotated[str, Option(metavar="MOVES", help="So far, such as 'raise 6, call / check'.")] = "",
    as_json: Annotated[bool, Option("--json", help="For programs.")] = False,
) -> None:
    """Ask a Hold'em strategy what to do."""
    from fednode.workloads.cfr.holdem.advisor import Advisor

    _show(Advisor.load(strategy).advise(hand, board, actions), as_json, "6.1%")
