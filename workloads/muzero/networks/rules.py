"""The one network of a search over the rules: from a true position to its policy and value, as in AlphaZero."""

import numpy as np
import torch
from torch import Tensor

from fednode.workloads.muzero.batches import Batch
from fednode.workloads.muzero.config import WIDTHS
from fednode.workloads.muzero.narde.features import FEATURES, observe
from fednode.workloads.muzero.narde.patterns import PATTERNS, patterns
from fednode.workloads.muzero.networks.losses import policy_losses, value_loss
from fednode.workloads.muzero.networks.weights import Weights, layer_shapes
from fednode.workloads.muzero.tree import OUTPUTS, VALUE


class RulesNetwork(Weights):
    START_SMALL = ("prediction.1",)

    @staticmethod
    def shapes(network: str) -> dict[str, tuple[int, ...]]:
        width = WIDTHS[network]
        return layer_shapes({"prediction.0": (FEATURES + PATTERNS, width), "prediction.1": (width, OUTPUTS)})

    def outputs(self, positions: np.ndarray) -> Tensor:
        """[N, OUTPUTS], of which the logits of the stages mean nothing."""
        return self.layer("prediction.1", self._hidden(positions)).float()

    def values(self, positions: np.ndarray) -> Tensor:
        return self.column("prediction.1", self._hidden(positions), VALUE)

    def losses(self, batch: Batch) -> Tensor:
        outputs = self.outputs(batch.stretches["positions"][0])
        with torch.no_grad():
            later_values = self.values(batch.later)
        return torch.stack([policy_losses(self, outputs, batch).mean(), value_loss(self, outputs, later_values, batch)])

    def _hidden(self, positions: np.ndarray) -> Tensor:
        return self.layer("prediction.0", self.tensor(np.hstack([observe(positions), patterns(positions)]))).relu_()
