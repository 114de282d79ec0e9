"""A decision as a table for people, and as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator

from fednode.core.tables import aligned
from fednode.workloads.cfr.holdem.advisor import NEVER
from fednode.workloads.cfr.holdem.study.decisions import Decision

PLAYERS = ("first player", "second player")

Row = tuple[str, list[float | None]]  # a name; then reach, equity, EV, each action's share and each action's EV


def as_csv(decision: Decision) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    actions = decision["actions"]
    writer.writerow(["hand", "reach", "equity", "ev", *actions, *(f"ev {name}" for name in actions)])
    writer.writerows([name, *numbers] for name, numbers in (*_hands(decision), _range(decision)))
    return text.getvalue()


def as_table(decision: Decision) -> str:
    actions = decision["actions"]
    board = decision["board"]
    cards = " ".join(board[at : at + 2] for at in range(0, len(board), 2))
    stacks = " and ".join(f"{stack:,.10g}" for stack in decision["stacks"])
    text = [f"{cards}, pot {decision['pot']:,.10g}, stacks {stacks}"]
    if decision["line"]:
        text.append(f"line: {decision['line']} (in {decision['frequency']:.2%} of hands on this board)")
    if decision["frequency"] < NEVER:
        text.append("the strategies hardly ever take this line, so the numbers here mean little")
    players = [
        [PLAYERS[seat], *_cells((decision["combos"][seat], decision["equity"][seat], decision["ev"][seat]))]
        for seat in (0, 1)
    ]
    text += ["", aligned([["", "combos", "equity", "EV"], *players])]

    reached = [(name, numbers) for name, numbers in _hands(decision) if (numbers[0] or 0) >= NEVER]
    rows = [[name, *_cells(numbers, len(actions))] for name, numbers in (_range(decision), *reached)]
    heading = ["hand", "reach", "equity", "EV", *actions, *(f"EV {name}" for name in actions)]
    text += ["", f"the {PLAYERS[decision['player']]} is to act", aligned([heading, *rows])]
    if len(reached) < len(decision["hands"]):
        text.append(f"left out, because they do not get here: {len(decision['hands']) - len(reached)} hands")
    return "\n".join(text)


def _hands(decision: Decision) -> Iterator[Row]:
    for name, hand in decision["hands"].items():
        yield (
            name,
            [hand["reach"], hand["equity"], hand["ev"], *hand["strategy"].values(), *hand["action_evs"].values()],
        )


def _range(decision: Decision) -> Row:
    seat = decision["player"]
    totals = [decision["combos"][seat], decision["equity"][seat], decision["ev"][seat]]
    return "range", [*totals, *decision["strategy"].values(), *decision["action_evs"].values()]


def _cells(numbers: Iterable[float | None], actions: int = 0) -> list[str]:
    forms = [",.3f", ".1%", "z,.2f", *[".1%"] * actions, *["z,.2f"] * actions]
    return ["-" if number is None else format(number, form) for number, form in zip(numbers, forms, strict=True)]
