"""Turning a round's updates into the next model."""

from typing import Annotated, Literal

import numpy as np

from fednode.core.arrays import Arrays
from fednode.core.schema import Section, choice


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
