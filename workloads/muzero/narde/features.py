"""What a network sees of a position: numbers from 0 to 1, from the side of the player who is moving or has just moved.

For each side, along its own path: whether each point has at least 1, 2 and 3 checkers, and its count. Then for
each side its checkers borne off, those not yet home, and its pips. Then the first and second die left, one-hot,
whether a third and a fourth are left, whether 1 and 2 checkers may leave the head, and whether the game is over.
"""

import numpy as np

from fednode.workloads.compiling import njit
from fednode.workloads.muzero.narde.position import (
    ACTIONS,
    CHECKERS,
    DICE,
    FROM_HEAD,
    HOME,
    MOVING,
    OVER,
    PASS,
    POINTS,
    STAGE,
    STEP_DIE,
    STEP_FROM,
    STEP_TO,
)

PER_POINT = 4
_TOTALS = 2 * PER_POINT * POINTS
_DICE = _TOTALS + 2 * 3
FEATURES = _DICE + 2 * 6 + 5

# The most that one step changes each feature by, and the order of the features for the other player.
UNITS = np.ones(FEATURES, np.float32)
UNITS[PER_POINT - 1 : _TOTALS : PER_POINT] = 1 / CHECKERS
UNITS[_TOTALS:_DICE] = 2 * [1 / CHECKERS, 1 / CHECKERS, 6 / (CHECKERS * POINTS)]
OTHER_SIDE = np.r_[np.roll(np.arange(_TOTALS), _TOTALS // 2), np.roll(np.arange(_TOTALS, _DICE), 3), _DICE:FEATURES]

# [ACTIONS, columns]. Steps share columns for their point, die and end; a pass and each roll have their own.
_STEPS = np.hstack([np.eye(POINTS)[STEP_FROM], np.eye(6)[STEP_DIE - 1], np.eye(POINTS + 1)[(STEP_TO + 1).clip(0)]])
ACTION_FEATURES = np.hstack(
    [np.pad(_STEPS, ((0, ACTIONS - PASS), (0, 0))), np.eye(ACTIONS)[:, PASS:]], dtype=np.float32
)

# [ACTIONS, POINTS, 2]: where a step starts, and where it ends.
ACTION_PLANES = np.zeros((ACTIONS, POINTS, 2), np.float32)
ACTION_PLANES[:PASS] = np.stack([STEP_FROM, STEP_TO], 1)[:, None] == np.arange(POINTS)[:, None]


@njit(nogil=True, cache=True)
def observe(positions: np.ndarray) -> np.ndarray:
    features = np.zeros((len(positions), FEATURES), np.float32)
    for index in range(len(positions)):
        row = positions[index]
        out = features[index]
        for side in range(2):
            left = outside = pips = 0
            opposite = (side == 1) == (row[STAGE] == MOVING)
            for point in range(POINTS):
                count = max(0, -row[(point + POINTS // 2) % POINTS] if opposite else row[point])
                at = PER_POINT * (side * POINTS + point)
                out[at] = count > 0
                out[at + 1] = count > 1
                out[at + 2] = count > 2
                out[at + 3] = count / CHECKERS
                left += count
                outside += count * (point >= HOME)
                pips += count * (point + 1)
            at = _TOTALS + 3 * side
            out[at] = 1 - left / CHECKERS
            out[at + 1] = outside / CHECKERS
            out[at + 2] = pips / (CHECKERS * POINTS)
        for slot in range(2):
            if row[DICE + slot]:
                out[_DICE + 6 * slot + row[DICE + slot] - 1] = 1
            out[_DICE + 12 + slot] = row[DICE + 2 + slot] > 0
            out[_DICE + 14 + slot] = row[FROM_HEAD] > slot
        out[_DICE + 16] = row[STAGE] == OVER
    return features
