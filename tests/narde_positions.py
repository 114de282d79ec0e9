"""Narde positions for tests."""

import numpy as np
from plain_narde import OPPOSING_PATH, walled

from fednode.workloads.muzero.narde import kernels
from fednode.workloads.muzero.narde import position as p
from fednode.workloads.muzero.narde.players import at_random


def board_of(counts):
    return np.array([counts.get(point, 0) for point in range(1, 25)], np.int8)


def position_of(counts, *dice):
    return kernels.step(p.before_roll(np.array([board_of(counts)])), np.array([p.roll_action(*dice)]))


def crowded_boards(rng, count, legal=True):
    """The mover holds most of six points in a row, or is nearly home, and the opponent is mostly behind that."""
    boards, path = [], np.array(OPPOSING_PATH) - 1
    while len(boards) < count:
        start, board = rng.integers(1, 19), np.zeros(24, np.int8)
        if rng.random() < 0.2:
            own, behind = rng.integers(8, size=rng.integers(1, 6)), path
        else:
            wall = rng.choice(path[start : start + 6], rng.integers(4, 7), replace=False)
            nearby = (path[start] + rng.integers(-3, 9, rng.integers(4))) % 24
            own, behind = [*wall, *nearby, *rng.choice(wall, rng.integers(4)), *[23] * rng.integers(3)], path[:start]
        np.add.at(board, own, 1)
        opposing = np.array([*rng.choice(behind, rng.integers(1, 15)), *rng.integers(24, size=int(rng.random() < 0.2))])
        np.add.at(board, opposing[board[opposing] == 0], -1)
        if board.min() < 0 and not (legal and walled(tuple(board))):
            boards.append(board)
    return np.array(boards)


def rolled(boards, rng):
    return kernels.step(p.before_roll(boards), p.throw(rng, len(boards)))


def walks(positions, rng):
    """These, and the rest of one random turn from each."""
    seen = []
    while len(positions):
        seen.append(positions)
        after = kernels.step(positions, at_random(positions, kernels.legal(positions), rng))
        positions = after[after[:, p.STAGE] == p.MOVING]
    return np.concatenate(seen)


class ExactModel:
    """The true rules in place of networks.

    It knows the score of a game that is over, and gives player 0 `hope` before.
    """

    def __init__(self, hope=0):
        self.hope = hope

    def begin(self, positions, nodes):
        self.positions = np.zeros((nodes, *positions.shape), np.int8)
        self.positions[0] = positions
        return self._outputs(positions)

    def extend(self, node, parents, actions):
        before = self.positions[parents, np.arange(len(parents))]
        self.positions[node] = kernels.step(before, actions)
        return self._outputs(self.positions[node])

    def _outputs(self, positions):
        logits, movers = np.where(kernels.legal(positions), 0, -1000), p.movers(positions)
        values = np.where(positions[:, p.STAGE] == p.OVER, p.scores(positions, movers), self.hope * (1 - 2 * movers))
        return np.column_stack([logits, values, np.eye(3)[positions[:, p.STAGE]]])


# Counts, dice, the best first steps as (point, die), and the value. Points 13 to 18 are the opponent's home.
ENDGAMES = [
    # The 1 first would leave a checker, and the opponent is off with any roll.
    ({6: 1, 1: 1, 13: -1}, (6, 1), [(6, 6), (1, 1)], 1),
    # Only the 2 from 2 and the 5 from 5 win now.
    ({5: 1, 2: 1, 13: -1, 14: -1}, (5, 2), [(5, 5), (2, 2)], 1),
    # Lost, but 7-6 brings the last checker home, and the 6 then bears one off and saves the mars.
    ({7: 1, 6: 13, 5: 1, 13: -1}, (6, 1), [(7, 1), (7, 6)], -1),
    # Bearing off two leaves one on 6, which 27 rolls in 36 bear off, unless the opponent throws a double first.
    ({6: 1, 2: 1, 1: 1, 13: -3}, (2, 1), [(2, 2), (1, 1)], 2 * (5 / 6 * 27 / 36) - 1),
    # Here it is best to leave a checker on 5, for which 31 rolls will do.
    ({6: 1, 5: 1, 1: 1, 13: -3}, (6, 1), [(6, 6), (1, 1)], 2 * (5 / 6 * 31 / 36) - 1),
]
