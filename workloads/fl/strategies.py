"""Turning a round's updates into the next model."""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np

from fednode.core.arrays import Arrays
from fednode.core.schema import Section, choice

BLOCK = 2**16  # values scaled at a time, so that the temporary stays in the processor's cache


class WeightedMean:
    """A running sum, so that memory follows the model and not the number of clients."""

    def __init__(self) -> None:
        self.weight = 0
        self._sums: Arrays = {}

    def add(self, arrays: Mapping[str, np.ndarray], weight: int) -> None:
        self.weight += weight
        for name, array in arrays.items():
            if name not in self._sums:
                self._sums[name] = np.zeros(array.shape, np.float32)
            total, values = self._sums[name].reshape(-1), array.reshape(-1)
            for start in range(0, len(values), BLOCK):
                total[start : start + BLOCK] += values[start : start + BLOCK] * np.float32(weight)

    def result(self) -> Arrays:
        """Call once: it divides in place."""
        for total in self._sums.values():
            total /= np.float32(self.weight)
        return self._sums


class FedAvg(Section):
    """McMahan et al., AISTATS 2017: the mean of the clients' models, weighted by their numbers of samples."""

    kind: Literal["fedavg"] = "fedavg"

    def update(self, weights: Arrays, mean_change: Arrays) -> Arrays:
        """Buffers are averaged like weights. Integer counters stay integers, and 0-d arrays stay 0-d."""
        moved = dict(weights)
        for name, change in mean_change.items():
            dtype = weights[name].dtype
            moved[name] = np.asarray(weights[name] + (change if dtype.kind == "f" else np.rint(change).astype(dtype)))
        return moved


Strategy = Annotated[FedAvg, choice(FedAvg)]
