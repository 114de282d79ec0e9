"""An update's gradient steps on a flat vector. It runs wherever the summed gradient is: a learner or the driver."""

import math

import numpy as np

from fednode.core.values import Record
from fednode.workloads.rl.config import Training

FIGURES = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")
EPSILON = 1e-5
KL_MARGIN = 1.5


class Optimiser(Record):
    weights: np.ndarray
    first: np.ndarray  # moments of the gradient
    second: np.ndarray
    steps: int

    @classmethod
    def at(cls, weights: np.ndarray) -> "Optimiser":
        return cls(weights=weights, first=np.zeros_like(weights), second=np.zeros_like(weights), steps=0)


class Descent:
    """The arithmetic of torch's Adam and RMSprop."""

    def __init__(self, start: Optimiser, training: Training, rate: float) -> None:
        self.weights, self._first, self._second = start.weights.copy(), start.first.copy(), start.second.copy()
        self._steps, self._training, self._rate = start.steps, training, rate
        self._figures: list[np.ndarray] = []

    def apply(self, summed: np.ndarray) -> bool:
        """Take a step along a gradient that is followed by its `FIGURES`. False means that the update is over."""
        training, gradient, figures = self._training, summed[: len(self.weights)], summed[len(self.weights) :]
        self._figures.append(figures.copy())
        if training.target_kl and figures[FIGURES.index("approx_kl")] > KL_MARGIN * training.target_kl:
            return False
        squares = np.square(gradient)
        shrink = min(1.0, (training.max_grad_norm or math.inf) / (math.sqrt(squares.sum()) + 1e-6))
        self._steps += 1
        if training.optimizer == "rmsprop":
            self._second += 0.01 * (shrink**2 * squares - self._second)
            self.weights -= self._rate * shrink * gradient / (np.sqrt(self._second) + EPSILON)
        else:
            self._first += 0.1 * (shrink * gradient - self._first)
            self._second += 0.001 * (shrink**2 * squares - self._second)
            spread = np.sqrt(self._second) / math.sqrt(1 - 0.999**self._steps) + EPSILON
            self.weights -= self._rate / (1 - 0.9**self._steps) * self._first / spread
        return True

    def optimiser(self) -> Optimiser:
        return Optimiser(weights=self.weights, first=self._first, second=self._second, steps=self._steps)

    def figures(self) -> dict[str, float]:
        """Means over the gradient steps."""
        return dict(zip(FIGURES, np.mean(self._figures, 0).tolist(), strict=True)) if self._figures else {}
