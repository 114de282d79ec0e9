"""TD(lambda) on fednode's features of Narde, with one hidden layer. It takes the best true successor of each step."""

import numpy as np
import torch
from torch import nn

from fednode.workloads.muzero.narde import kernels
from fednode.workloads.muzero.narde.features import FEATURES, observe
from fednode.workloads.muzero.narde.position import OVER, ROLLING, STAGE, movers, openings, scores, throw
from fednode.workloads.muzero.targets import lambda_returns

# The best of about twenty settings that were tried.
GAMES, GRADIENT_STEPS, BATCH, LEARNING_RATE, LAMBDA = 256, 60, 1024, 5e-3, 0.9


class TDLearner:
    def __init__(self, seed: int) -> None:
        torch.manual_seed(seed)
        self._rng = np.random.default_rng(seed)
        self._network = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, 1), nn.Flatten(0))

    def __call__(self, positions: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._move_values(positions, legal).argmax(1)

    def train(self, steps: int) -> None:
        adam = torch.optim.Adam(self._network.parameters(), fused=True)
        for step in range(steps):
            positions, returns = self._self_play()
            adam.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            for rows in self._rng.integers(len(returns), size=(GRADIENT_STEPS, BATCH)):
                values = self._network(torch.from_numpy(observe(positions[rows])))
                adam.zero_grad()
                nn.functional.mse_loss(values, torch.from_numpy(returns[rows])).backward()
                adam.step()

    @torch.no_grad()
    def _move_values(self, positions: np.ndarray, legal: np.ndarray) -> np.ndarray:
        rows, moves = legal.nonzero()
        after = kernels.step(positions[rows], moves)
        estimates = self._network(torch.from_numpy(observe(after))).numpy()
        values = np.full(legal.shape, -np.inf)
        values[rows, moves] = np.where(after[:, STAGE] == OVER, scores(after, movers(after)), estimates)
        return values

    def _self_play(self) -> tuple[np.ndarray, np.ndarray]:
        games, positions, seen = np.arange(GAMES), openings(np.zeros(GAMES, int)), []
        while len(games):
            rolling = positions[:, STAGE] == ROLLING
            seen.append((games[rolling], positions[rolling], np.zeros(rolling.sum())))
            positions[rolling] = kernels.step(positions[rolling], throw(self._rng, rolling.sum()))
            values = self._move_values(positions, kernels.legal(positions))
            seen.append((games, positions, values.max(1)))
            positions = kernels.step(positions, values.argmax(1))
            over = positions[:, STAGE] == OVER
            seen.append((games[over], positions[over], values.max(1)[over]))
            games, positions = games[~over], positions[~over]
        games, positions, values = map(np.concatenate, zip(*seen, strict=True))
        order = games.argsort(kind="stable")
        positions = positions[order]
        return positions, lambda_returns(positions[:, STAGE], movers(positions), values[order], LAMBDA)
