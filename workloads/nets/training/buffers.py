"""A bounded store of samples, used as a replay buffer or as a reservoir."""

import numpy as np

from fednode.core.arrays import Arrays


class Buffer:
    """Each keyword names a column, and gives one entry of it."""

    def __init__(self, capacity: int, **entries: np.ndarray) -> None:
        self._columns = {name: np.zeros((capacity, *entry.shape), entry.dtype) for name, entry in entries.items()}
        self._capacity = capacity
        self._seen = 0

    def __len__(self) -> int:
        return min(self._seen, self._capacity)

    def append(self, **rows: np.ndarray) -> None:
        """Keep the latest."""
        self._put(self._arrival_numbers(rows) % self._capacity, rows)

    def offer(self, rng: np.random.Generator, **rows: np.ndarray) -> None:
        """Keep a uniform sample of all that was ever offered (Vitter, 1985)."""
        numbers = self._arrival_numbers(rows)
        self._put(np.where(numbers < self._capacity, numbers, rng.integers(numbers + 1)), rows)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Arrays:
        """With replacement. An empty buffer gives zeros."""
        places = rng.integers(max(1, len(self)), size=shape)
        return {name: column[places] for name, column in self._columns.items()}

    def filled(self) -> Arrays:
        """Views of all entries. After `append` they form a ring, in which the oldest follows the newest."""
        return {name: column[: len(self)] for name, column in self._columns.items()}

    def saved(self) -> Arrays:
        return {"seen": np.array(self._seen), **self.filled()}

    def load(self, saved: Arrays) -> None:
        self._seen = int(saved["seen"])
        for name, column in self._columns.items():
            column[: len(self)] = saved[name]

    def _arrival_numbers(self, rows: Arrays) -> np.ndarray:
        return self._seen + np.arange(len(next(iter(rows.values()))))

    def _put(self, places: np.ndarray, rows: Arrays) -> None:
        fits = places < self._capacity
        for name, column in self._columns.items():
            column[places[fits]] = rows[name][fits]
        self._seen += len(places)
