"""Strategies that do not wait for a whole round. `clients.per_round` clients are at work at any virtual time."""

from typing import ClassVar, Literal

import numpy as np

from fednode.core.schema import Count, key
from fednode.workloads.fl.reports import Report
from fednode.workloads.fl.strategies.base import Averaging, Server


class Asynchronous(Averaging):
    staleness_exponent: float = key(0.5, "An update that is s versions old is scaled by (1 + s) to minus this.", ge=0)
    apart: ClassVar[bool] = True

    def weigh(self, report: Report) -> tuple[float, float]:
        return 1.0, 1.0

    def discount(self, staleness: int) -> float:
        return float((1 + staleness) ** -self.staleness_exponent)


class FedAsync(Asynchronous):
    """Xie et al., 2019: each arriving model is mixed into the server's."""

    kind: Literal["fedasync"] = "fedasync"
    alpha: float = key(0.6, "A fresh model's share in the mixture.", gt=0, le=1)
    buffer: ClassVar[int] = 1

    def discount(self, staleness: int) -> float:
        return self.alpha * super().discount(staleness)


class FedBuff(Asynchronous):
    """Nguyen et al., AISTATS 2022: the server steps when its buffer is full."""

    kind: Literal["fedbuff"] = "fedbuff"
    buffer: Count | Literal["auto"] = key("auto", "Updates in a step; auto is 10, or half of fewer than 20 clients.")
    learning_rate: float = key(1.0, "The factor on the server's step.", gt=0)

    def step(self, name: str, change: np.ndarray, server: Server) -> np.ndarray:
        return self.learning_rate * change
