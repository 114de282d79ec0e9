"""Searches over the true rules: the tree in self-play, and whole turns in matches."""

import numpy as np
import pytest
from narde_positions import ENDGAMES, board_of, crowded_boards, position_of, rolled

from fednode.core.errors import RunError
from fednode.workloads.muzero.config import Search
from fednode.workloads.muzero.messages import BuildArgs
from fednode.workloads.muzero.models import RulesModel
from fednode.workloads.muzero.narde import kernels, legal_boards
from fednode.workloads.muzero.narde import position as p
from fednode.workloads.muzero.narde.patterns import patterns
from fednode.workloads.muzero.narde.rules import Rules
from fednode.workloads.muzero.narde.turns import whole_turns
from fednode.workloads.muzero.networks.building import build, networks_of
from fednode.workloads.muzero.search import search
from fednode.workloads.muzero.turn_search import after_replies, best_moves

WEIGHTS = build(BuildArgs(architecture="rules", network="small", seed=0)).weights


def model_with(weights):
    return RulesModel(networks_of("rules", "small", weights, "cpu"), Rules())


def value_of_boards(model, boards):
    """For the player who has just moved, and sees the boards."""
    ends = p.before_roll(kernels.rotate(np.int8(boards)))
    ends[np.max(boards, 1) <= 0, p.STAGE] = p.OVER
    return model.values(ends)


def finished_turn(model, position, plies):
    while position[0, p.STAGE] == p.MOVING:
        position = kernels.step(position, best_moves(Rules(), model.values, position, plies))
    return position


@pytest.mark.parametrize(("counts", "dice", "best", "value"), ENDGAMES[:3])
def test_the_tree_solves_an_endgame_with_a_network_that_knows_nothing(counts, dice, best, value):
    position = position_of(counts, *dice)
    found = search(model_with(0 * WEIGHTS), position, kernels.legal(position), Search(simulations=4000))
    assert found.chosen[0] in [p.step_action(*step) for step in best]
    assert found.values[0] == pytest.approx(value, abs=0.1)


def test_whole_turns_are_kept_apart_by_their_origin():
    rng = np.random.default_rng(0)
    positions = rolled(crowded_boards(rng, 20), rng)[[*range(20), 3]]
    turns = whole_turns(Rules(), positions)
    for index, position in enumerate(positions):
        boards = kernels.rotate(turns.ends[turns.origins == index, :24])
        assert sorted(boards.tolist()) == legal_boards(position[:24].tolist(), position[24:26].tolist())


def test_step_by_step_the_search_reaches_the_best_board_of_the_turn():
    rng, model = np.random.default_rng(1), model_with(WEIGHTS)
    for position in rolled(crowded_boards(rng, 20), rng):
        best = value_of_boards(model, legal_boards(position[:24].tolist(), position[24:26].tolist())).max()
        assert model.values(finished_turn(model, position[None], 1))[0] == pytest.approx(best, abs=1e-6)


def test_the_second_ply_is_the_mean_of_the_best_replies_to_36_throws():
    model, board = model_with(WEIGHTS), board_of({24: 12, 20: 1, 15: 2, 12: -13, 9: -1, 19: -1})
    throws = [(first, second) for first in range(1, 7) for second in range(1, 7)]
    replies = [value_of_boards(model, legal_boards(board.tolist(), dice)).max() for dice in throws]
    assert after_replies(Rules(), model.values, p.before_roll(board[None]))[0] == pytest.approx(-np.mean(replies))


def test_only_two_plies_see_the_mars_that_the_next_roll_brings():
    """The opponent is off with any roll. The values prefer to keep checkers on the board, and so bear none off."""
    model = model_with(0 * WEIGHTS)

    def values(positions):
        on_board = -positions[:, :24].clip(max=0).sum(1)
        return np.where(positions[:, p.STAGE] == p.OVER, model.values(positions), on_board / 100)

    position = position_of({6: 14, 1: 1, 13: -1}, 2, 1)
    for plies, left in ((1, 15), (2, 14)):
        end = position
        while end[0, p.STAGE] == p.MOVING:
            end = kernels.step(end, best_moves(Rules(), values, end, plies))
        assert -end[0, :24].clip(max=0).sum() == left


def test_values_that_overflow_choose_no_move():
    with pytest.raises(RunError, match="not finite"):
        best_moves(Rules(), model_with(1e30 * WEIGHTS).values, position_of({24: 15, 12: -15}, 6, 5), 1)


def test_the_patterns_of_a_blocked_checker():
    """Two checkers on 10 face opposing points at 9, 8 and 5. The opponent's thirteen on 5 face the head at 24."""
    position = position_of({24: 13, 10: 2, 9: -1, 8: -1, 5: -13}, 2, 1)
    own = [
        2 / 8,
        (169 + 4) / 225,
        3 / 16,
        9 / 64,
        6 / 45,
        18 / 180,
        3 / 6,
        2 / 6,
        0,
        1 / 4,
        0,
        1 / 4,
        0,
        4 / 15,
        0,
        26 / 15,
    ]
    opposing = [
        3 / 8,
        171 / 225,
        1 / 16,
        1 / 64,
        13 / 45,
        13 / 180,
        1 / 6,
        1 / 6,
        0,
        0,
        1 / 4,
        2 / 4,
        0,
        0,
        26 / 15,
        4 / 15,
    ]
    assert patterns(position)[0].tolist() == pytest.approx(own + opposing)
    turned = p.before_roll(kernels.rotate(position[:, :24].copy()))
    assert patterns(turned)[0].tolist() == pytest.approx(own + opposing)
