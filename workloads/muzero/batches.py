"""Batches from the replay buffer, each position with a later one of its game to learn its value from.

The distance between the two is geometric, which makes the expected target TD(lambda)'s, by the networks as they are
now. The returns that self-play records are some steps old, and carry a game's result back far more slowly.
"""

from typing import NamedTuple

import numpy as np

from fednode.core import seeds
from fednode.core.arrays import Arrays
from fednode.workloads.muzero.narde.position import OVER, STAGE, movers, scores


class Batch(NamedTuple):
    """B stretches of play. The target of a first position is `scores + signs * value(later)`."""

    stretches: Arrays  # the columns of `Games`, as [length, B]
    later: np.ndarray  # [B, WIDTH]
    signs: np.ndarray  # [B]: 1 if the same player moves there, -1 if the other, and 0 if the game is over
    scores: np.ndarray  # [B]: what the game's end gave, or 0


class Batches:
    """`columns` is a ring of games, in which the oldest row follows the newest. The newest ends a game."""

    def __init__(self, columns: Arrays, length: int, td_lambda: float, seed: int) -> None:
        self._starts = seeds.generator(seed)
        self._distances = seeds.generator(seed, "distances")
        self._columns = columns
        self._positions = columns["positions"]
        self._offsets = np.arange(length)[:, None]
        self._td_lambda = td_lambda
        ends = np.flatnonzero(self._positions[:, STAGE] == OVER)
        self._ends = np.append(ends, ends[0] + len(self._positions))

    def draw(self, count: int) -> Batch:
        rows = len(self._positions)
        starts = self._starts.integers(rows, size=count)
        distances = self._distances.geometric(1 - self._td_lambda, count) if self._td_lambda < 1 else rows
        left = self._ends[np.searchsorted(self._ends, starts)] - starts
        later = self._positions[(starts + np.minimum(distances, left)) % rows]
        places = (starts + self._offsets) % rows
        stretches = {name: column[places] for name, column in self._columns.items()}
        players = movers(stretches["positions"][0])
        signs = np.where(movers(later) == players, 1, -1) * (later[:, STAGE] != OVER)
        return Batch(stretches, later, signs.astype(np.float32), scores(later, players).astype(np.float32))
