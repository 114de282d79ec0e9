"""The terms that the architectures' losses have in common."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from fednode.workloads.muzero.batches import Batch
from fednode.workloads.muzero.narde.position import OVER, STAGE
from fednode.workloads.muzero.networks.weights import Weights
from fednode.workloads.muzero.tree import STAGES, VALUE


def policy_losses(networks: Weights, outputs: Tensor, batch: Batch) -> Tensor:
    """Cross-entropies with the search's policy, and 0 where nobody moves. `outputs` is for the batch's first rows."""
    moves, shares = (
        networks.tensor(batch.stretches[name]).flatten(0, 1)[: len(outputs)] for name in ("moves", "shares")
    )
    return -(outputs[:, :VALUE].log_softmax(1).gather(1, moves.long()) * shares).sum(1)


def stage_losses(networks: Weights, outputs: Tensor, batch: Batch) -> Tensor:
    stages = batch.stretches["positions"][..., STAGE].ravel()[: len(outputs)]
    return functional.cross_entropy(outputs[:, STAGES:], networks.tensor(stages.astype(np.int64)), reduction="none")


def value_loss(networks: Weights, outputs: Tensor, later_values: Tensor, batch: Batch) -> Tensor:
    targets = networks.tensor(batch.scores) + networks.tensor(batch.signs) * later_values
    return functional.mse_loss(outputs[:, VALUE], targets)


def within_games(batch: Batch) -> np.ndarray:
    """[length, B]: 1 until a stretch has reached the end of its game, and then 0."""
    ends = batch.stretches["positions"][..., STAGE] == OVER
    return (np.cumsum(ends, 0) - ends == 0).astype(np.float32)
