"""MuZero's representation, dynamics and prediction networks (Schrittwieser et al., 2020), over a latent state.

The dynamics takes rolls as it takes moves. In place of a reward the prediction gives the stage of the game, so a
search learns from it who acts next. A latent state is standardised, which keeps long unrolls bounded. A step adds
much the same to the features wherever it is made, so linear paths skip the hidden layers, and leave them the rest.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fednode.workloads.muzero.batches import Batch
from fednode.workloads.muzero.config import SIZES
from fednode.workloads.muzero.narde.features import ACTION_FEATURES, FEATURES, observe
from fednode.workloads.muzero.narde.position import WIDTH
from fednode.workloads.muzero.networks.losses import policy_losses, stage_losses, within_games
from fednode.workloads.muzero.networks.weights import Weights, layer_shapes
from fednode.workloads.muzero.tree import OUTPUTS, VALUE

VALUE_GAP = 10  # a search reads latent states through their values, so a gap there weighs more than the rest


class LatentNetworks(Weights):
    START_SMALL = ("representation.1", "dynamics.2", "dynamics.skip", "prediction.1")

    @staticmethod
    def shapes(network: str) -> dict[str, tuple[int, ...]]:
        hidden, latent = SIZES[network]
        layers = {
            "representation.0": (FEATURES, hidden),
            "representation.1": (hidden, latent),
            "dynamics.0": (latent, hidden),
            "dynamics.1": (hidden, hidden),
            "dynamics.2": (hidden, latent),
            "prediction.0": (latent, hidden),
            "prediction.1": (hidden, OUTPUTS),
        }
        return {
            "representation.skip": (FEATURES, latent),
            "dynamics.actions": (ACTION_FEATURES.shape[1], hidden),
            "dynamics.skip": (ACTION_FEATURES.shape[1], latent),
            **layer_shapes(layers),
        }

    def represent(self, features: Tensor) -> Tensor:
        deep = self.layer("representation.1", self.layer("representation.0", features).relu_())
        return self._standardised(torch.addmm(deep, features, self.parts["representation.skip"]))

    def advance(self, latents: Tensor, actions: Tensor) -> Tensor:
        inner, direct = (functional.embedding(actions, table) for table in self._action_tables)
        hidden = self.layer("dynamics.1", self.layer("dynamics.0", latents).add_(inner).relu_()).relu_()
        return self._standardised(latents + self.layer("dynamics.2", hidden).add_(direct))

    def predict(self, latents: Tensor) -> Tensor:
        """[N, OUTPUTS], laid out as `tree` reads them."""
        return self.layer("prediction.1", self.layer("prediction.0", latents).relu_()).float()

    def initial(self, features: Tensor) -> tuple[Tensor, Tensor]:
        latents = self.represent(features)
        return latents, self.predict(latents)

    def recurrent(self, latents: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        following = self.advance(latents, actions)
        return following, self.predict(following)

    def losses(self, batch: Batch) -> Tensor:
        """Each stretch is unrolled from its first position, and every value learns its recorded return.

        The consistency loss, after EfficientZero (Ye et al., 2021), teaches the dynamics from every position, where
        values alone would show it little of a move's effect through the noise of the dice.
        """
        within = within_games(batch)
        length, count = within.shape
        features = self.tensor(observe(batch.stretches["positions"].reshape(-1, WIDTH)))
        actions = self.tensor(batch.stretches["actions"].astype(np.int64))

        unrolled = [self.represent(features[:count])]
        for index in range(length - 1):
            unrolled.append(self.advance(unrolled[-1], actions[index]))
        with torch.no_grad():
            observed = torch.cat([unrolled[0], self.represent(features[count:])])
            observed_values = self.predict(observed)[:, VALUE]
        latents = torch.cat(unrolled)
        outputs = self.predict(latents)

        terms = (
            policy_losses(self, outputs, batch),
            (outputs[:, VALUE] - self.tensor(batch.stretches["values"].ravel())).square(),
            stage_losses(self, outputs, batch),
            (latents - observed).square().mean(1) + VALUE_GAP * (outputs[:, VALUE] - observed_values).square(),
        )
        return (torch.stack(terms) * self.tensor((within / within.sum()).ravel())).sum(1)

    @cached_property
    def _action_tables(self) -> list[Tensor]:
        return [self.tensor(ACTION_FEATURES) @ self.parts[name] for name in ("dynamics.actions", "dynamics.skip")]

    def _standardised(self, latents: Tensor) -> Tensor:
        return functional.layer_norm(latents.float(), latents.shape[1:])
