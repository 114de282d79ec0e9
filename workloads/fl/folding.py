"""Checking a round's updates and adding them up."""

import math

import numpy as np

from fednode.core.arrays import Arrays
from fednode.workloads.fl.messages import Update

BLOCK = 2**16  # values scaled at a time, so that the temporary stays in the processor's cache


def check_update(weights: Arrays, update: Update) -> None:
    if min(update.weight, update.trained, update.non_finite) < 0 or bool(update.weight) != bool(update.trained):
        raise ValueError("its counts are impossible")
    expected = {name: array.shape for name, array in weights.items() if array.dtype != bool} if update.weight else {}
    for name in sorted({*expected, *update.change}):
        change = update.change.get(name)
        if change is None or change.shape != expected.get(name) or change.dtype != np.float32:
            found = "missing" if change is None else f"{change.dtype} {list(change.shape)}"
            wanted = f"float32 {list(expected[name])}" if name in expected else "absent"
            raise ValueError(f"{name:.80} is {found}, but should be {wanted}")


class Fold:
    """A running sum, so that memory follows the model and not the number of clients."""

    def __init__(self) -> None:
        self.loss_sum = 0.0
        self.trained = self.non_finite = self.lost = 0
        self._weight = 0
        self._sums: Arrays = {}

    def add(self, update: Update | None) -> None:
        """None stands for a client that was lost."""
        if update is None:
            self.lost += 1
            return
        self.non_finite += update.non_finite
        if not (math.isfinite(update.loss_sum) and all(np.isfinite(part).all() for part in update.change.values())):
            self.non_finite += 1
            return
        self._weight += update.weight
        self.loss_sum += update.loss_sum
        self.trained += update.trained
        for name, change in update.change.items():
            if name not in self._sums:
                self._sums[name] = np.zeros(change.shape, np.float32)
            total, values = self._sums[name].reshape(-1), change.reshape(-1)
            for start in range(0, len(values), BLOCK):
                total[start : start + BLOCK] += values[start : start + BLOCK] * np.float32(update.weight)

    def mean_change(self) -> Arrays:
        """Call once: it divides in place."""
        for total in self._sums.values():
            total /= np.float32(self._weight)
        return self._sums
