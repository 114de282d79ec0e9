"""`fednode eval`, `export` and `play` for a trained strategy."""

import csv
import io
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fednode.core import files
from fednode.core.errors import InputError
from fednode.core.finished import Finished
from fednode.workloads.cfr.config import CFRConfig
from fednode.workloads.cfr.game import CHANCE, END
from fednode.workloads.cfr.sequence_form import Judge, normalised
from fednode.workloads.cfr.strategy import Strategy


def evaluate(run: Finished, against: Finished | None = None) -> dict[str, float]:
    """Exact expectations, against another run's strategy or else against uniform play."""
    if against and against.inputs.get("game") != run.inputs["game"]:
        raise InputError(f"{against.path} and {run.path} are not runs of the same game")
    judge, ours = Judge(run.result), run.result["strategy"]
    theirs = against.result["strategy"] if against else normalised(run.result["sets"], np.zeros_like(ours))
    first, second = judge.value(ours, theirs), -judge.value(theirs, ours)
    return {
        "exploitability": judge.exploitability(ours),
        "value_first": first,
        "value_second": second,
        "value": (first + second) / 2,
    }


def export(run: Finished, out: Path | None = None) -> Path:
    """As JSON or CSV, by the ending of `out`."""
    path, players = out or run.path / "strategy.json", Strategy(run.result).players
    if path.suffix.lower() not in (".json", ".csv"):
        raise InputError(f"--out {path} should end in .json or .csv")
    text = io.StringIO()
    if path.suffix.lower() == ".json":
        json.dump({f"player_{index}": sets for index, sets in enumerate(players)}, text, indent=1)
    else:
        writer = csv.writer(text)
        writer.writerow(["player", "information_set", "action", "probability"])
        for index, sets in enumerate(players):
            writer.writerows(
                [index, _cell(name), _cell(action), odds] for name in sets for action, odds in sets[name].items()
            )
    files.write(path, text.getvalue().encode())
    return path


def _cell(text: str) -> str:
    """A spreadsheet must not take a name for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def play(run: Finished) -> None:
    """Games in the terminal, with the seats swapped each time, until the input ends."""
    assert isinstance(run.config, CFRConfig)
    game, strategy, rng = run.config.game.make(run.context), Strategy(run.result), np.random.default_rng()

    def draw(odds: Mapping[str, float]) -> str:
        return list(odds)[rng.choice(len(odds), p=np.array([*odds.values()]) / sum(odds.values()))]

    played, total = 0, 0.0
    while True:
        state, seat = game.start(), played % 2
        print(f"\nGame {played + 1}: you play {('first', 'second')[seat]}. Enter quit to stop.")
        while (turn := game.turn(state)) != END:
            if turn == CHANCE:
                move = draw(dict(game.chances(state)))
            elif turn != seat:
                move = draw(strategy.probabilities(game.knowledge(state), turn))
            elif (answer := _ask(game.knowledge(state), list(game.actions(state)))) is None:
                return
            else:
                move = answer
            state = game.after(state, move)
        won = game.payoff(state) * (1 - 2 * seat) + 0
        played, total = played + 1, total + won
        print(f"It went: {state}\nYou get {won:+g}, and have {total:+g} after {played}.")


def _ask(knowledge: str, actions: list[str]) -> str | None:
    while True:
        try:
            answer = input(f"You know: {knowledge}\n{', '.join(actions)}? ").strip().lower()
        except EOFError:
            return None
        begun = [action for action in actions if answer and action.lower().startswith(answer)]
        matches = [action for action in begun if action.lower() == answer] or begun
        if len(matches) == 1 or answer == "quit":
            return matches[0] if matches else None
