"""What a search looks ahead with: the networks' model of the game, or its rules."""

import numpy as np
import torch

from fednode.core.errors import RunError
from fednode.workloads.muzero.narde.features import observe
from fednode.workloads.muzero.narde.position import MOVES, OVER, STAGE, movers, scores
from fednode.workloads.muzero.narde.rules import Rules
from fednode.workloads.muzero.networks.board import BoardNetworks
from fednode.workloads.muzero.networks.latent import LatentNetworks
from fednode.workloads.muzero.networks.rules import RulesNetwork
from fednode.workloads.muzero.tree import STAGES, VALUE

ILLEGAL = np.float32(1e4)  # taken from a logit, which leaves its move a prior of zero
_STAGE_LOGITS = np.eye(3, dtype=np.float32)
_POSITIONS_PER_CALL = 2048  # so that their features stay in the cache


class LearnedModel:
    """The states stay on the device."""

    def __init__(self, networks: LatentNetworks | BoardNetworks) -> None:
        self._networks = networks

    def begin(self, positions: np.ndarray, nodes: int) -> np.ndarray:
        states, outputs = self._networks.initial(self._networks.tensor(observe(positions)))
        self._games = np.arange(len(positions))
        self._states = states.new_empty(nodes, *states.shape)
        self._states[0] = states
        return outputs.cpu().numpy()

    def extend(self, node: int, parents: np.ndarray, actions: np.ndarray) -> np.ndarray:
        rows = self._networks.tensor(parents * len(parents) + self._games)
        before = torch.index_select(self._states.flatten(0, 1), 0, rows)
        self._states[node], outputs = self._networks.recurrent(before, self._networks.tensor(actions))
        return outputs.cpu().numpy()


class RulesModel:
    """Each node is a true position. The network gives only its prior and its value."""

    def __init__(self, network: RulesNetwork, rules: Rules) -> None:
        self._network = network
        self._rules = rules

    def begin(self, positions: np.ndarray, nodes: int) -> np.ndarray:
        self._games = np.arange(len(positions))
        self._positions = np.empty((nodes, *positions.shape), np.int8)
        self._positions[0] = positions
        return self._outputs(positions)

    def extend(self, node: int, parents: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """A descent that met the end of its game names any action, and the tree ignores what that gives."""
        self._positions[node] = self._rules.step(self._positions[parents, self._games], actions)
        return self._outputs(self._positions[node])

    def values(self, positions: np.ndarray) -> np.ndarray:
        """For the player who is moving or has just moved."""
        parts = np.split(positions, range(_POSITIONS_PER_CALL, len(positions), _POSITIONS_PER_CALL))
        values = np.concatenate([self._network.values(part).cpu().numpy() for part in parts])
        check_finite(values)
        _put_scores(values, positions)
        return values

    def _outputs(self, positions: np.ndarray) -> np.ndarray:
        outputs = self._network.outputs(positions).cpu().numpy()
        outputs[:, :MOVES] -= ILLEGAL * ~self._rules.legal(positions)
        outputs[:, STAGES:] = _STAGE_LOGITS[positions[:, STAGE]]
        _put_scores(outputs[:, VALUE], positions)
        return outputs


def check_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise RunError("the run diverged: the networks' outputs are not finite; lower training.learning_rate")


def _put_scores(values: np.ndarray, positions: np.ndarray) -> None:
    over = positions[:, STAGE] == OVER
    if over.any():
        values[over] = scores(positions[over], movers(positions[over]))
