"""An update's gradient steps, with their figures and the stop at `target_kl`."""

import numpy as np

from fednode.workloads.nets.optimiser import Optimiser, Stepper
from fednode.workloads.rl.config import Training

FIGURES = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")
KL_MARGIN = 1.5


class GradientSteps(Stepper):
    def __init__(self, start: Optimiser, training: Training, rate: float) -> None:
        super().__init__(start, rate, training.max_grad_norm, training.optimizer)
        self._target_kl, self._figures = training.target_kl, list[np.ndarray]()

    def apply(self, summed: np.ndarray) -> bool:
        """Take a step along a gradient that is followed by its `FIGURES`. False means that the update is over."""
        gradient, figures = summed[: len(self.weights)], summed[len(self.weights) :]
        self._figures.append(figures.copy())
        if self._target_kl and figures[FIGURES.index("approx_kl")] > KL_MARGIN * self._target_kl:
            return False
        self.step(gradient)
        return True

    def figures(self) -> dict[str, float]:
        """Means over the gradient steps."""
        return dict(zip(FIGURES, np.mean(self._figures, 0).tolist(), strict=True)) if self._figures else {}
