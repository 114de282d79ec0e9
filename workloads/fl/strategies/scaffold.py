"""SCAFFOLD (Karimireddy et al., ICML 2020), with the paper's option II for a client's variate."""

from typing import ClassVar, Literal

import numpy as np

from fednode.core.schema import key
from fednode.workloads.fl.reports import Report
from fednode.workloads.fl.strategies.base import Averaging, Server


class Scaffold(Averaging):
    """The server's variate is its moments: the mean of all clients' variates, which start at zero."""

    kind: Literal["scaffold"] = "scaffold"
    learning_rate: float = key(1.0, "The factor on the server's step.", gt=0)
    apart: ClassVar[bool] = True

    def weigh(self, report: Report) -> tuple[float, float]:
        return 1.0, 1.0

    def step(self, name: str, change: np.ndarray, server: Server) -> np.ndarray:
        return self.learning_rate * change


def variate_change(change: np.ndarray, server_variate: np.ndarray | float, steps: float, rate: float) -> np.ndarray:
    """At a rate of 0 a client learns nothing about its gradient."""
    return np.asarray(-change / (steps * rate) - server_variate) if rate else np.zeros_like(change)
