"""Asking a Hold'em strategy what to do. Nothing here needs torch or numba."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np

from fednode.core import arrays
from fednode.core.arrays import Arrays
from fednode.core.errors import InputError
from fednode.workloads.cfr.holdem import evaluator
from fednode.workloads.cfr.holdem.buckets import Layout, bucket_of
from fednode.workloads.cfr.holdem.cards import CLASS_OF, CLASSES, HAND_OF, HANDS, named, parse_cards, renamed
from fednode.workloads.cfr.holdem.config import Holdem, Postflop
from fednode.workloads.cfr.holdem.moves import name_of, read_move, split_moves
from fednode.workloads.cfr.holdem.rules import CALL, DEAL, Betting
from fednode.workloads.cfr.holdem.spot import Cards
from fednode.workloads.cfr.holdem.translation import Line
from fednode.workloads.cfr.holdem.tree import COUNT, ROW, Tree

ROUNDS = {0: "before the flop", 3: "on the flop", 4: "on the turn", 5: "on the river"}  # by the board's size


def described(game: Holdem | Postflop) -> Arrays:
    """What makes a result enough on its own."""
    return {"holdem": np.frombuffer(game.model_dump_json().encode(), np.uint8)}


class Policy(Protocol):
    tree: Tree
    board: Cards  # at the start

    def weights(self, node: int, hand: Cards, board: Cards) -> np.ndarray:
        """In proportion to the probabilities of the node's actions."""

    def deal(self, rng: np.random.Generator) -> tuple[Cards, Cards]:
        """Each seat's hand."""

    def holdings(self, seat: int) -> dict[str, Cards]:
        """By name, one hand of each kind that the seat can tell apart in the first round."""


class WholePolicy:
    board: Cards = ()

    def __init__(self, game: Holdem, result: Arrays) -> None:
        self.tree, self._result = game.tree(), result
        self._layout = Layout(self.tree, game.buckets)

    def weights(self, node: int, hand: Cards, board: Cards) -> np.ndarray:
        return self._layout.at(self._result["strategy"], node)[bucket_of(self._result, hand, board)]

    def deal(self, rng: np.random.Generator) -> tuple[Cards, Cards]:
        cards = tuple(rng.permutation(52)[:4].tolist())
        return cards[:2], cards[2:]

    def holdings(self, seat: int) -> dict[str, Cards]:
        return {name: tuple(HANDS[index == CLASS_OF][0].tolist()) for index, name in enumerate(CLASSES)}


class SpotPolicy:
    def __init__(self, game: Postflop, result: Arrays) -> None:
        self._spot = spot = game.spot()
        self.tree, self.board, self._result = spot.tree, spot.board, result
        self._places = [{board.cards: at for at, board in enumerate(boards)} for boards in spot.boards]
        self._columns = [{hand: at for at, hand in enumerate(hands.tolist())} for hands in spot.hands]
        self._cumulative = spot.joint.cumsum()

    def weights(self, node: int, hand: Cards, board: Cards) -> np.ndarray:
        state, place, later, held = self.tree.states[node], 0, board[len(self.board) :], hand
        for number in range(state.round):
            parent = self._spot.boards[number][place]
            dealt, suits = parent.equivalent(later[:1])
            place = self._places[number + 1][parent.cards + dealt]
            later, held = renamed(later[1:], suits), renamed(held, suits)
        if (column := self._columns[state.turn].get(int(HAND_OF[*held]))) is None:
            raise InputError(f"{named(hand)} is not in the range of the {('first', 'second')[state.turn]} player")
        row, count = self.tree.nodes[node, [ROW, COUNT]]
        return self._result[f"strategy.{state.round}.{state.turn}"][place, row : row + count, column]

    def deal(self, rng: np.random.Generator) -> tuple[Cards, Cards]:
        drawn = int(self._cumulative.searchsorted(rng.random() * self._cumulative[-1], "right"))
        columns = divmod(drawn, len(self._spot.hands[1]))
        first, second = (tuple(HANDS[hands[at]].tolist()) for hands, at in zip(self._spot.hands, columns, strict=True))
        return first, second

    def holdings(self, seat: int) -> dict[str, Cards]:
        return {named(hand): tuple(hand) for hand in HANDS[self._spot.hands[seat]][::-1].tolist()}


@contextmanager
def _about(what: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{what:.100}: {error}") from None


class Advisor:
    """`Advisor.load("strategy.safetensors").advise("AsKd", "Ks7d2c", "raise 6, call / check")`"""

    def __init__(self, result: Arrays) -> None:
        game = json.loads(result["holdem"].tobytes())
        self.policy: Policy = (
            WholePolicy(Holdem.model_validate(game), result)
            if game["kind"] == "holdem"
            else SpotPolicy(Postflop.model_validate(game), result)
        )
        self.rules = self.policy.tree.rules
        evaluator.tables()  # built now, so that no answer waits for them

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Advisor":
        """From an exported file or a run's folder."""
        file = Path(path, "result.safetensors") if Path(path).is_dir() else Path(path)
        try:
            return cls(arrays.map_file(file))
        except OSError as error:
            raise InputError(f"cannot read {file}: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{file} is not a whole strategy of the game holdem or postflop") from None

    def advise(self, hand: str, board: str = "", actions: str = "") -> dict[str, float]:
        """The probability of each move, for the player who is to act after `actions` and holds `hand`."""
        start = self.policy.board
        with _about(f"the board {board}"):
            shown = parse_cards(board) or start
            if set(shown[: len(start)]) != set(start):
                raise InputError(f"it should begin with {named(start)}")
        with _about(f"the hand {hand}"):
            if len(held := parse_cards(hand, shown)) != 2:
                raise InputError("it should have two cards")
        state, line = self.rules.start(), Line(self.policy.tree)
        for number, text in enumerate(split_moves(actions), 1):
            with _about(f"action {number} ({text})"):
                move = read_move(self.rules, state, text)
            line.follow(state, move)
            state = self.rules.after(state, move)
            if state.turn == DEAL:
                line.deal()
                state = self.rules.dealt(state)
        if state.turn >= DEAL:
            raise InputError("the betting is over after these actions")
        if len(shown) != (size := self.board_size(state)):
            raise InputError(f"the actions end {ROUNDS[size]}, but the board has {len(shown)} cards")
        advice: dict[str, float] = {}
        for move, odds in zip(line.moves(state) or [CALL], self.odds(line, held, shown), strict=True):
            advice[name_of(state, move)] = advice.get(name_of(state, move), 0.0) + float(odds)
        return advice

    def odds(self, line: Line, hand: Cards, board: Cards) -> np.ndarray:
        """Of the line's moves. Where it has none, the strategy checks or calls."""
        if not self.policy.tree.moves[line.node]:
            return np.ones(1)
        weights = self.policy.weights(line.node, hand, board).astype(float)
        return weights / weights.sum()

    def board_size(self, state: Betting) -> int:
        return len(self.policy.board) + sum(self.rules.deals[: state.round + 1])
