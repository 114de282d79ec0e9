"""Features that need the rules: how far each side spreads over the board, and how the other side blocks it.

They are the same wherever on the board a pattern lies, which a network would have to learn point by point.
"""

import numpy as np

from fednode.workloads.compiling import njit
from fednode.workloads.muzero.narde.position import MOVING, POINTS, STAGE

(
    _HELD,  # points
    _STACKED,  # the sum of the squared counts
    _BLOCKED,  # the dice that cannot be played from a point, summed over its points
    _BLOCKED_SQUARED,
    _CHECKERS_BLOCKED,  # the same two, summed over its checkers
    _CHECKERS_BLOCKED_SQUARED,
    _MOST_BLOCKED,
    _LONGEST_WALL,  # of opposing points in a row, ahead of its last checker
    _HELD_BY_QUARTER,  # the first of four
) = range(9)
_CHECKERS_BY_QUARTER = _HELD_BY_QUARTER + 4
_PER_SIDE = _CHECKERS_BY_QUARTER + 4
PATTERNS = 2 * _PER_SIDE

# Each is divided by a size that it seldom passes.
_SIZES = np.empty(_PER_SIDE, np.float32)
_SIZES[[_HELD, _STACKED, _MOST_BLOCKED, _LONGEST_WALL]] = 8, 225, 6, 6
_SIZES[[_BLOCKED, _BLOCKED_SQUARED, _CHECKERS_BLOCKED, _CHECKERS_BLOCKED_SQUARED]] = 16, 64, 45, 180
_SIZES[_HELD_BY_QUARTER:_CHECKERS_BY_QUARTER] = 4
_SIZES[_CHECKERS_BY_QUARTER:] = 7.5
_SCALES = 1 / np.tile(_SIZES, 2)
_BITS_SET = np.array([dice.bit_count() for dice in range(1 << 6)])


@njit(nogil=True, cache=True)
def patterns(positions: np.ndarray) -> np.ndarray:
    """[positions, PATTERNS], with first the side that is moving or has just moved, as in `features`."""
    found = np.zeros((len(positions), PATTERNS), np.float32)
    for index in range(len(positions)):
        row = positions[index]
        for side in range(2):
            opposite = (side == 1) == (row[STAGE] == MOVING)
            at = side * _PER_SIDE
            ahead = 0  # a bit for each of the six points before this one that the other side holds
            wall = longest_wall = 0
            for point in range(POINTS):
                count = -row[(point + POINTS // 2) % POINTS] if opposite else row[point]
                if count > 0:
                    blocked = _BITS_SET[ahead]
                    found[index, at + _HELD] += 1
                    found[index, at + _STACKED] += count * count
                    found[index, at + _BLOCKED] += blocked
                    found[index, at + _BLOCKED_SQUARED] += blocked * blocked
                    found[index, at + _CHECKERS_BLOCKED] += count * blocked
                    found[index, at + _CHECKERS_BLOCKED_SQUARED] += count * blocked * blocked
                    found[index, at + _MOST_BLOCKED] = max(found[index, at + _MOST_BLOCKED], blocked)
                    found[index, at + _LONGEST_WALL] = longest_wall
                    found[index, at + _HELD_BY_QUARTER + point // 6] += 1
                    found[index, at + _CHECKERS_BY_QUARTER + point // 6] += count
                wall = (wall + 1) * (count < 0)
                longest_wall = max(longest_wall, wall)
                ahead = (2 * ahead + (count < 0)) % (1 << 6)
        for column in range(PATTERNS):
            found[index, column] *= _SCALES[column]
    return found
