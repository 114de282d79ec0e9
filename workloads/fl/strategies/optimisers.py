"""Strategies whose server treats the mean change as a gradient."""

from typing import Literal

import numpy as np

from fednode.core.schema import key
from fednode.workloads.fl.strategies.base import Averaging, Server


class FedAvgM(Averaging):
    """Hsu et al., 2019: the server runs SGD with momentum."""

    kind: Literal["fedavgm"] = "fedavgm"
    learning_rate: float = key(1.0, "The factor on the server's step.", gt=0)
    momentum: float = key(0.9, "The share of the server's last step that it keeps.", ge=0, lt=1)

    def step(self, name: str, change: np.ndarray, server: Server) -> np.ndarray:
        server.moments[name] = velocity = np.asarray(self.momentum * server.moments.get(name, 0) + change)
        return self.learning_rate * velocity


class _Adaptive(Averaging):
    """Reddi et al., ICLR 2021, algorithm 2, which has no bias correction."""

    learning_rate: float = key(0.01, "The factor on the server's step.", gt=0)
    beta1: float = key(0.9, "The decay of the first moment.", ge=0, lt=1)
    tau: float = key(1e-3, "Added to the second moment's root; that moment starts at its square.", gt=0)

    def step(self, name: str, change: np.ndarray, server: Server) -> np.ndarray:
        first = self.beta1 * server.moments.get(f"first/{name}", 0) + (1 - self.beta1) * change
        second = self._second(server.moments.get(f"second/{name}", np.full_like(change, self.tau**2)), change**2)
        server.moments.update({f"first/{name}": np.asarray(first), f"second/{name}": np.asarray(second)})
        return self.learning_rate * first / (np.sqrt(second) + self.tau)

    def _second(self, before: np.ndarray, squares: np.ndarray) -> np.ndarray:
        return before + squares


class FedAdagrad(_Adaptive):
    """Reddi et al., ICLR 2021: the server runs Adagrad."""

    kind: Literal["fedadagrad"] = "fedadagrad"
    beta1: float = key(0.0, "The decay of the first moment.", ge=0, lt=1)


class _Decaying(_Adaptive):
    beta2: float = key(0.99, "The decay of the second moment.", ge=0, lt=1)


class FedAdam(_Decaying):
    """Reddi et al., ICLR 2021: the server runs Adam."""

    kind: Literal["fedadam"] = "fedadam"

    def _second(self, before: np.ndarray, squares: np.ndarray) -> np.ndarray:
        return self.beta2 * before + (1 - self.beta2) * squares


class FedYogi(_Decaying):
    """Reddi et al., ICLR 2021: the server runs Yogi."""

    kind: Literal["fedyogi"] = "fedyogi"

    def _second(self, before: np.ndarray, squares: np.ndarray) -> np.ndarray:
        return before - (1 - self.beta2) * squares * np.sign(before - squares)
