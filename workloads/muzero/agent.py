"""A player that searches, in its networks' model of the game or in the rules."""

import numpy as np

from fednode.workloads.muzero.messages import AgentSpec
from fednode.workloads.muzero.models import LearnedModel, RulesModel, check_finite
from fednode.workloads.muzero.narde.rules import Rules
from fednode.workloads.muzero.networks.building import networks_of
from fednode.workloads.muzero.networks.rules import RulesNetwork
from fednode.workloads.muzero.search import SearchResult, search
from fednode.workloads.muzero.turn_search import best_moves


class Agent:
    """A `Player`. Call it while `inferring`."""

    def __init__(self, acting: AgentSpec, rules: Rules, device: str) -> None:
        self._acting = acting
        self._rules = rules
        networks = networks_of(acting.architecture, acting.network, acting.weights, device)
        self._model = RulesModel(networks, rules) if isinstance(networks, RulesNetwork) else LearnedModel(networks)

    def search(self, positions: np.ndarray, legal: np.ndarray, rng: np.random.Generator | None = None) -> SearchResult:
        result = search(self._model, positions, legal, self._acting.search, rng)
        check_finite(result.values)
        return result

    def __call__(self, positions: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        moves = legal.argmax(1)
        unforced = np.flatnonzero(legal.sum(1) > 1)
        if not len(unforced):
            return moves
        if isinstance(self._model, RulesModel):
            moves[unforced] = best_moves(self._rules, self._model.values, positions[unforced], self._acting.plies)
        else:
            moves[unforced] = self.search(positions[unforced], legal[unforced]).chosen
        return moves
