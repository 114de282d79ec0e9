"""The points at which a strategy may differ from FedAvg. Buffers are always averaged, never optimised."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fednode.core.arrays import Arrays
from fednode.core.schema import Section
from fednode.workloads.fl.reports import Report


@dataclass(frozen=True)
class Server:
    """What a strategy may use besides the change."""

    moments: Arrays  # its own state, to change in place
    mean_steps: float  # of the round's clients, weighted as their updates were


class Averaging(Section):
    apart: ClassVar[bool] = False  # whether it needs each client's report

    def weigh(self, report: Report) -> tuple[float, float]:
        """A client's weight in the mean, and a factor on its trainable change."""
        return report.samples, 1.0

    def step(self, name: str, change: np.ndarray, server: Server) -> np.ndarray:
        """What is added to a trainable weight, given its mean change."""
        return change


def moved(weights: Arrays, steps: Arrays) -> Arrays:
    """Integer counters stay integers, and 0-d arrays stay 0-d."""
    result = dict(weights)
    for name, step in steps.items():
        dtype = weights[name].dtype
        result[name] = np.asarray(weights[name] + (step if dtype.kind == "f" else np.rint(step).astype(dtype)), dtype)
    return result
