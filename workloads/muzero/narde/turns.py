"""Whole turns, for programs that think in boards rather than in steps."""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from fednode.core.errors import InputError
from fednode.workloads.muzero.narde.position import CHECKERS, MOVES, MOVING, POINTS, STAGE, before_roll, roll_action
from fednode.workloads.muzero.narde.rules import Rules


class Turns(NamedTuple):
    """Each distinct way to finish the turn from each of some positions: T in all."""

    origins: np.ndarray  # [T]: the index of the position
    first_moves: np.ndarray  # [T]: a move that begins it
    ends: np.ndarray  # [T, WIDTH]: before the opponent's roll, or over


def whole_turns(rules: Rules, positions: np.ndarray) -> Turns:
    origins, first_moves = _legal_moves(rules, positions)
    positions = rules.step(positions[origins], first_moves)
    finished = []
    while len(positions):
        going = positions[:, STAGE] == MOVING
        finished.append((origins[~going], first_moves[~going], positions[~going]))
        rows, moves = _legal_moves(rules, positions)
        after = rules.step(positions[rows], moves)
        origins, first_moves, positions = _distinct(origins[rows], first_moves[rows], after)
    return _distinct(*map(np.concatenate, zip(*finished, strict=True)))


def _legal_moves(rules: Rules, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and moves. It is several times quicker than `nonzero` in two dimensions."""
    return np.divmod(np.flatnonzero(rules.legal(positions)), MOVES)


def _distinct(origins: np.ndarray, first_moves: np.ndarray, positions: np.ndarray) -> Turns:
    """Steps in another order often lead to the same position. The result is sorted by origin."""
    keys = np.hstack([origins.astype(">u4")[:, None].view(np.int8), positions])
    _, rows = np.unique(keys.view(f"V{keys.shape[1]}"), return_index=True)
    return Turns(origins[rows], first_moves[rows], positions[rows])


def legal_boards(board: Sequence[int], dice: Sequence[int]) -> list[list[int]]:
    """Every distinct board that the turn can end in, sorted. A forced pass gives the board unchanged.

    A board is 24 counts from the mover's side: the index is the point less 1, and the mover's counts are positive.
    """
    _check(board, dice)
    rules = Rules()
    position = rules.step(before_roll(np.array([board])), np.array([roll_action(*map(int, dice))]))
    return sorted(rules.rotate(whole_turns(rules, position).ends[:, :POINTS]).tolist())


def _check(board: Sequence[int], dice: Sequence[int]) -> None:
    if len(board) != POINTS or not all(isinstance(count, Integral) for count in board):
        raise InputError(f"a board is {POINTS} whole numbers, one for each point")
    for side, sign in (("mover", 1), ("opponent", -1)):
        checkers = sum(max(0, sign * int(count)) for count in board)
        if not 1 <= checkers <= CHECKERS:
            raise InputError(f"the {side} has {checkers} checkers, but a side has 1 to {CHECKERS} while a game lasts")
    if len(dice) != 2 or not all(isinstance(die, Integral) and 1 <= die <= 6 for die in dice):
        raise InputError("the dice are two whole numbers from 1 to 6")
