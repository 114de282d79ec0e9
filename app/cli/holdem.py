"""The commands that belong to a single workload. They need no run folder, so they cannot go through its tools."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fednode.cli import figures, flags
from fednode.core.errors import InputError

Board = Annotated[str, Option(metavar="CARDS", help="In the order dealt. Default: none, or the spot's.")]
Actions = Annotated[str, Option(metavar="MOVES", help="So far, such as 'raise 6, call / check'.")]


def advise(
    strategy: Annotated[Path, Argument(metavar="STRATEGY", help="A Hold'em run's folder, or its exported file.")],
    hand: Annotated[str, Option(metavar="CARDS", help="Of the player to act, such as AsKd, or a class such as AKs.")],
    board: Board = "",
    actions: Actions = "",
    as_json: flags.Json = False,
) -> None:
    """Ask a Hold'em strategy what to do."""
    from fednode.workloads.cfr.holdem.advisor import Advisor

    advice = Advisor.load(strategy).explain(hand, board, actions)
    remarks = [f"line: {advice.line}", *advice.assumptions] if advice.line else []
    if not advice.is_reached:
        remarks.append(f"{hand} never reaches this decision: the strategy does not play it that way, and has no advice")
    elif advice.hands > 1:
        remarks.append(f"the mean of {advice.hands} hands, by how often each gets here")
    for remark in remarks:
        print(remark, file=sys.stderr if as_json else sys.stdout)
    if advice.is_reached or as_json:
        texts = {move: f"{probability:6.1%}" for move, probability in advice.probabilities.items()}
        figures.show(advice.probabilities, texts, as_json)


def inspect(
    run: Annotated[Path, Argument(metavar="RUN", help="A solved spot's folder, or its exported file.")],
    actions: Annotated[str, Option(metavar="MOVES", help="So far, with the tree's sizes: 'check, bet 50'.")] = "",
    board: Board = "",
    as_json: flags.Json = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the table there, as CSV.")] = None,
) -> None:
    """Show each hand's strategy, equity and EV at a decision of a Hold'em spot."""
    from fednode.core import files
    from fednode.workloads.cfr.holdem.advisor import Advisor
    from fednode.workloads.cfr.holdem.study import reports
    from fednode.workloads.cfr.holdem.study.decisions import SolvedSpot

    if as_json and csv:
        raise InputError("--json prints and --csv writes a file; give one of them")
    if csv and csv.exists():
        raise InputError(f"--csv {csv} exists; choose another")
    decision = SolvedSpot(Advisor.load(run).policy).decision(actions, board)
    if not csv:
        print(json.dumps(decision) if as_json else reports.as_table(decision))
        return
    try:
        files.write(csv, reports.as_csv(decision).encode())
    except OSError as error:
        raise InputError(f"cannot write {csv}: {error.strerror}") from None
    print(csv)
