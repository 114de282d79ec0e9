"""Strategies whose server keeps no state."""

from typing import ClassVar, Literal

import numpy as np

from fednode.core.schema import key
from fednode.workloads.fl.reports import Report
from fednode.workloads.fl.strategies.base import Averaging, Server


class FedAvg(Averaging):
    """McMahan et al., AISTATS 2017: the mean of the clients' models, weighted by their numbers of samples."""

    kind: Literal["fedavg"] = "fedavg"


class FedProx(Averaging):
    """Li et al., MLSys 2020: each client's loss gains mu / 2 times its squared distance from the round's model."""

    kind: Literal["fedprox"] = "fedprox"
    mu: float = key(0.01, "The strength of the pull towards the round's model.", ge=0)


class FedBN(Averaging):
    """Li et al., ICLR 2021: batch-norm layers stay with each client."""

    kind: Literal["fedbn"] = "fedbn"


class FedNova(Averaging):
    """Wang et al., NeurIPS 2020: the mean change per step, times the mean number of steps."""

    kind: Literal["fednova"] = "fednova"
    apart: ClassVar[bool] = True

    def weigh(self, report: Report) -> tuple[float, float]:
        return report.samples, 1 / report.steps

    def step(self, name: str, change: np.ndarray, server: Server) -> np.ndarray:
        return server.mean_steps * change


def effective_steps(steps: int, momentum: float) -> float:
    """The sum of the factors with which SGD's gradients enter the change."""
    return (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)
