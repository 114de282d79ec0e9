"""A stored Hold'em strategy."""

from itertools import product
from typing import Protocol

import numpy as np

from fednode.core.arrays import Arrays, json_in, of_json
from fednode.core.errors import InputError
from fednode.workloads.cfr.holdem.config import Holdem, Postflop
from fednode.workloads.cfr.holdem.game.cards import (
    CLASS_OF,
    CLASSES,
    HAND_OF,
    HANDS,
    Cards,
    clear_of,
    named,
    renamed,
)
from fednode.workloads.cfr.holdem.game.rules import DEAL
from fednode.workloads.cfr.holdem.game.tree import BLOCK_END, COUNT, ROW, TURN, Tree
from fednode.workloads.cfr.holdem.spots.spot import Suits, opening_name, strategy_name, values_name
from fednode.workloads.cfr.holdem.whole.buckets import MOST_POINTS, Layout, bucket_of

HEADER = "holdem"
FORMAT = 1


def header(game: Holdem | Postflop) -> Arrays:
    """What makes a result enough on its own."""
    return {HEADER: of_json({"format": FORMAT, "game": game.model_dump()})}


class Policy(Protocol):
    tree: Tree
    board: Cards  # at the start
    ranges: np.ndarray  # [2, 1326]: each seat's weight of each hand

    def weights(self, node: int, hand: Cards, board: Cards) -> np.ndarray:
        """In proportion to the probabilities of the node's actions."""

    def deal(self, rng: np.random.Generator) -> tuple[Cards, Cards]:
        """Each seat's hand."""

    def holdings(self, seat: int) -> dict[str, Cards]:
        """By name, one hand of each kind that the seat can tell apart in the first round."""


class WholePolicy:
    board: Cards = ()
    ranges: np.ndarray = np.ones((2, len(HANDS)))

    def __init__(self, game: Holdem, result: Arrays) -> None:
        self.tree = game.tree()
        self._result = result
        self._layout = Layout(self.tree, game.buckets)
        _expect(result, "strategy", self._layout.size)
        _expect(result, "buckets.5", MOST_POINTS + 1)
        for size in (3, 4):
            _expect(result, f"buckets.{size}", len(result[f"keys.{size}"]), len(HANDS))

    def weights(self, node: int, hand: Cards, board: Cards) -> np.ndarray:
        return self._layout.at(self._result["strategy"], node)[bucket_of(self._result, hand, board)]

    def deal(self, rng: np.random.Generator) -> tuple[Cards, Cards]:
        cards = tuple(rng.permutation(52)[:4].tolist())
        return cards[:2], cards[2:]

    def holdings(self, seat: int) -> dict[str, Cards]:
        return {name: tuple(HANDS[index == CLASS_OF][0].tolist()) for index, name in enumerate(CLASSES)}


class SpotPolicy:
    def __init__(self, game: Postflop, result: Arrays) -> None:
        spot = game.spot()
        self.spot = spot
        self._result = result
        self.tree = spot.tree
        self.board = spot.board
        self.ranges = spot.weights * clear_of(spot.board)
        for number, seat in product(range(len(spot.boards)), (0, 1)):
            _expect(result, strategy_name(number, seat), *spot.shape(number, seat))
        # Results of the first release lack these.
        self.values_at_deals = [result[values_name(seat)] for seat in (0, 1) if values_name(0) in result]
        for seat in range(len(self.values_at_deals)):
            deals = self.tree.nodes[: self.tree.nodes[0, BLOCK_END], TURN] == DEAL
            _expect(result, values_name(seat), int(deals.sum()), len(spot.hands[seat]))
            _expect(result, opening_name(seat), *spot.shape(0, seat)[1:])
        self._places = [{board.cards: at for at, board in enumerate(boards)} for boards in spot.boards]
        self._columns = [{hand: at for at, hand in enumerate(hands.tolist())} for hands in spot.hands]
        self._cumulative = spot.joint.cumsum()

    def locate(self, board: Cards) -> tuple[int, Suits]:
        """The place of the board that stands for this one, and the renaming of suits that leads to it."""
        place = 0
        suits: Suits = (0, 1, 2, 3)
        for number, card in enumerate(board[len(self.board) :]):
            parent = self.spot.boards[number][place]
            dealt, further = parent.equivalent(renamed([card], suits))
            place = self._places[number + 1][parent.cards + dealt]
            suits = tuple(further[suit] for suit in suits)
        return place, suits

    def rows_at(self, node: int) -> np.ndarray:
        """[boards, the node's actions, hands], in proportion to the probabilities."""
        state = self.tree.states[node]
        row, count = self.tree.nodes[node, [ROW, COUNT]]
        if state.round == 0 and self.values_at_deals:
            return self._result[opening_name(state.turn)][None, row : row + count]
        return self._result[strategy_name(state.round, state.turn)][:, row : row + count]

    def weights(self, node: int, hand: Cards, board: Cards) -> np.ndarray:
        state = self.tree.states[node]
        place, suits = self.locate(board[: len(self.board) + state.round])
        column = self._columns[state.turn].get(int(HAND_OF[*renamed(hand, suits)]))
        if column is None:
            raise InputError(f"{named(hand)} is not in the range of the {('first', 'second')[state.turn]} player")
        return self.rows_at(node)[place, :, column]

    def deal(self, rng: np.random.Generator) -> tuple[Cards, Cards]:
        drawn = int(self._cumulative.searchsorted(rng.random() * self._cumulative[-1], "right"))
        columns = divmod(drawn, len(self.spot.hands[1]))
        first, second = (tuple(HANDS[hands[at]].tolist()) for hands, at in zip(self.spot.hands, columns, strict=True))
        return first, second

    def holdings(self, seat: int) -> dict[str, Cards]:
        return {named(hand): tuple(hand) for hand in HANDS[self.spot.hands[seat]][::-1].tolist()}


def policy_of(result: Arrays) -> Policy:
    """Raises ValueError, LookupError or TypeError if these arrays are no whole strategy."""
    stored = json_in(result[HEADER])
    if stored["format"] != FORMAT:
        raise InputError(
            f"the strategy has format {stored['format']!s:.20}, and this fednode reads {FORMAT}; upgrade it"
        )
    if stored["game"]["kind"] == "holdem":
        return WholePolicy(Holdem.model_validate(stored["game"]), result)
    return SpotPolicy(Postflop.model_validate(stored["game"]), result)


def _expect(result: Arrays, name: str, *shape: int) -> None:
    if result[name].shape != shape:
        raise ValueError(f"{name} has the shape {result[name].shape}, but should have {shape}")
