"""The strength of five to seven cards, from 1 (7-5-4-3-2) to 7,462 (a royal flush), by table look-ups.

Apart from flushes only the ranks held matter. Each such multiset is a state, and a card leads to the next one.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from fednode.workloads.cfr.holdem.cards import HANDS

CATEGORIES = (
    *("high card", "a pair", "two pair", "three of a kind", "a straight"),
    *("a flush", "a full house", "four of a kind", "a straight flush"),
)
_SHAPES = {(2, 1, 1, 1): 1, (2, 2, 1): 2, (3, 1, 1): 3, (3, 2): 6, (4, 1): 7}
_HAND_RANKS = HANDS.T // 4
_HAND_MASKS = np.array([np.where(suit == HANDS % 4, 1 << HANDS // 4, 0).sum(1) for suit in range(4)])


class Lookup(NamedTuple):
    after: np.ndarray  # [states of up to six cards, 13]; no cards is state 0
    unsuited: np.ndarray  # [states]: the strength without flushes
    flushes: np.ndarray  # [8192]: by the ranks held in one suit; 0 below five cards
    categories: np.ndarray  # [7463]: by strength


def _order(ranks: Sequence[int], suited: bool) -> tuple[int, ...]:
    """Of five cards: the category, then the ranks that break ties."""
    groups = sorted(((count, rank) for rank, count in Counter(ranks).items()), reverse=True)
    shape, kickers = zip(*groups, strict=True)
    if shape in _SHAPES:
        return _SHAPES[shape], *kickers
    if kickers == (12, 3, 2, 1, 0):
        kickers = (3, 2, 1, 0, -1)
    straight = kickers[0] - kickers[4] == 4
    return (8 if straight and suited else 5 if suited else 4 if straight else 0), *kickers


@cache
def lookup() -> Lookup:
    unsuited = {five: _order(five, False) for five in combinations_with_replacement(range(13), 5) if five[0] != five[4]}
    suited = {five: _order(five, True) for five in combinations(range(13), 5)}
    orders = sorted({*unsuited.values(), *suited.values()})
    strength = {order: place + 1 for place, order in enumerate(orders)}

    # A state's key has a digit in base 5 for each rank. A fifth card of one rank leads back to state 0.
    digits, keys, start, steps = 5 ** np.arange(13), np.zeros(1, np.int64), 0, []
    for _ in range(7):
        grown, possible = keys[:, None] + digits, keys[:, None] // digits % 5 < 4
        start, keys = start + len(keys), np.unique(grown[possible])
        steps.append(np.where(possible, start + np.searchsorted(keys, grown), 0).astype(np.uint32))
    after, best = np.concatenate(steps), np.zeros(start + len(keys), np.uint16)
    fives, states = np.array(list(unsuited)), np.zeros(len(unsuited), np.uint32)
    for ranks in fives.T:
        states = after[states, ranks]
    best[states] = [strength[order] for order in unsuited.values()]

    flushes, masks = np.zeros(8192, np.uint16), np.arange(8192)
    flushes[(1 << np.array(list(suited))).sum(1)] = [strength[order] for order in suited.values()]
    for _ in range(2):  # six cards are as good as their best five, and seven as their best six
        np.maximum.at(best, after.ravel(), best[: len(after)].repeat(13))
        best[0] = 0
        flushes = flushes[masks[:, None] & ~(1 << np.arange(14))].max(1)
    return Lookup(after, best, flushes, np.array([0, *(order[0] for order in orders)], np.uint8))


def _read(cards: Sequence[int]) -> tuple[int, list[int]]:
    after, state, masks = lookup().after, 0, [0, 0, 0, 0]
    for card in cards:
        state = after[state, card >> 2]
        masks[card & 3] |= 1 << (card >> 2)
    return state, masks


def strength(cards: Sequence[int]) -> int:
    state, masks = _read(cards)
    return int(max(lookup().unsuited[state], lookup().flushes[masks].max()))


def category(cards: Sequence[int]) -> str:
    return CATEGORIES[lookup().categories[strength(cards)]]


def strengths_on(board: Sequence[int]) -> np.ndarray:
    """Of every hand with this board. Those that share a card with it get a number that means nothing."""
    (after, unsuited, flushes, _), (state, masks) = lookup(), _read(board)
    found = unsuited[after[after[state]]][_HAND_RANKS[0], _HAND_RANKS[1]]
    for suit, mask in enumerate(masks):
        if mask.bit_count() >= 3:
            found = np.maximum(found, flushes[_HAND_MASKS[suit] | mask])
    return found
