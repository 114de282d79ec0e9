"""A learned model whose state is the board's features, so that every feature has an exact target in every step.

A model's error in a move's value must be far below the differences between moves. So the dynamics learns apart from
the values, whose targets are noisy, and one small network serves all of the mover's points, as a convolution does in
MuZero's board games: it sees a point's features and whether the step starts or ends there. A second network gives
the totals and the dice. Only this is built in: a roll swaps the sides, and no action moves the other side's checkers.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fednode.workloads.muzero.batches import Batch
from fednode.workloads.muzero.config import WIDTHS
from fednode.workloads.muzero.narde.features import (
    ACTION_FEATURES,
    ACTION_PLANES,
    FEATURES,
    OTHER_SIDE,
    PER_POINT,
    UNITS,
    observe,
)
from fednode.workloads.muzero.narde.position import MOVES, POINTS, WIDTH
from fednode.workloads.muzero.networks.losses import policy_losses, stage_losses, value_loss, within_games
from fednode.workloads.muzero.networks.weights import Weights, layer_shapes
from fednode.workloads.muzero.tree import OUTPUTS, VALUE

_SIDE = POINTS * PER_POINT
_REST = FEATURES - 2 * _SIDE  # the totals and the dice


class BoardNetworks(Weights):
    START_SMALL = ("points.1", "rest.1", "prediction.1")

    @staticmethod
    def shapes(network: str) -> dict[str, tuple[int, ...]]:
        width = WIDTHS[network]
        layers = {
            "points.0": (PER_POINT, width // 4),
            "points.1": (width // 4, PER_POINT),
            "rest.0": (_REST, width),
            "rest.1": (width, _REST),
            "prediction.0": (FEATURES, width),
            "prediction.1": (width, OUTPUTS),
        }
        actions = {"points.actions": (2, width // 4), "rest.actions": (ACTION_FEATURES.shape[1], width)}
        return actions | layer_shapes(layers)

    def advance(self, features: Tensor, actions: Tensor) -> Tensor:
        other_side, units, planes, rest_table = self._tables
        features = torch.where(actions[:, None] >= MOVES, features.index_select(1, other_side), features)
        own, opposing, rest = features.split([_SIDE, _SIDE, _REST], 1)

        points = (own / units[:_SIDE]).view(-1, PER_POINT)
        marks = functional.embedding(actions, planes).view(-1, 2)
        hidden = torch.addmm(self.layer("points.0", points), marks, self.parts["points.actions"]).relu_()
        own = own + self.layer("points.1", hidden).view(-1, _SIDE) * units[:_SIDE]

        hidden = self.layer("rest.0", rest).add_(functional.embedding(actions, rest_table)).relu_()
        rest = rest + self.layer("rest.1", hidden) * units[-_REST:]
        return torch.cat([own, opposing, rest], 1)

    def predict(self, features: Tensor) -> Tensor:
        """[N, OUTPUTS], laid out as `tree` reads them."""
        return self.layer("prediction.1", self.layer("prediction.0", features).relu_()).float()

    def initial(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return features, self.predict(features)

    def recurrent(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        return self.initial(self.advance(features, actions))

    def losses(self, batch: Batch) -> Tensor:
        """The prediction learns from the first position of each stretch, and the dynamics from the others."""
        within = within_games(batch)[1:]
        positions = batch.stretches["positions"]
        observed = self.tensor(observe(positions.reshape(-1, WIDTH))).unflatten(0, positions.shape[:2])
        outputs = self.predict(observed[0])
        with torch.no_grad():
            hidden = self.layer("prediction.0", self.tensor(observe(batch.later))).relu_()
            later_values = self.column("prediction.1", hidden, VALUE)

        unrolled = [observed[0]]
        for actions in self.tensor(batch.stretches["actions"][:-1].astype(np.int64)):
            unrolled.append(self.advance(unrolled[-1], actions))
        errors = ((torch.stack(unrolled[1:]) - observed[1:]) / self.tensor(UNITS)).square().sum(2)
        return torch.stack(
            [
                policy_losses(self, outputs, batch).mean(),
                value_loss(self, outputs, later_values, batch),
                stage_losses(self, outputs, batch).mean(),
                (errors * self.tensor(within)).mean(),
            ]
        )

    @cached_property
    def _tables(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        rest_table = self.tensor(ACTION_FEATURES) @ self.parts["rest.actions"]
        return self.tensor(OTHER_SIDE), self.tensor(UNITS), self.tensor(ACTION_PLANES).flatten(1), rest_table
