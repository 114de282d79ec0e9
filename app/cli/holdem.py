"""The one command that belongs to a single workload. It needs no run folder, so it cannot go through its tools."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fednode.cli import figures, flags


def advise(
    strategy: Annotated[Path, Argument(metavar="STRATEGY", help="A Hold'em run's folder, or its exported file.")],
    hand: Annotated[str, Option(metavar="CARDS", help="Of the player to act, such as AsKd.")],
    board: Annotated[str, Option(metavar="CARDS", help="In the order dealt. Default: none, or the spot's.")] = "",
    actions: Annotated[str, Option(metavar="MOVES", help="So far, such as 'raise 6, call / check'.")] = "",
    as_json: flags.Json = False,
) -> None:
    """Ask a Hold'em strategy what to do."""
    from fednode.workloads.cfr.holdem.advisor import Advisor

    figures.show(Advisor.load(strategy).advise(hand, board, actions), "6.1%", as_json)
