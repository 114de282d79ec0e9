import numpy as np
import pytest
from narde_positions import ENDGAMES, ExactModel, crowded_boards, position_of, rolled

from fednode.workloads.muzero.config import Search
from fednode.workloads.muzero.narde import kernels
from fednode.workloads.muzero.narde.position import step_action
from fednode.workloads.muzero.search import halving, search


def found_in(positions, rng=None, **settings):
    return search(ExactModel(), positions, kernels.legal(positions), Search.model_construct(**settings), rng)


@pytest.mark.parametrize(("counts", "dice", "best", "value"), ENDGAMES)
def test_search_finds_the_best_move_of_an_endgame(counts, dice, best, value):
    found, moves = found_in(position_of(counts, *dice), simulations=20_000), [step_action(*step) for step in best]
    assert found.chosen[0] in moves and found.shares[np.isin(found.moves, moves)].sum() > 0.99
    assert found.values[0] == pytest.approx(value, abs=0.1)


@pytest.mark.slow
def test_the_dice_are_weighed_by_their_odds():
    """Only the opponent's doubles, 6 rolls of 21 but 6 throws of 36, refute a model that expects to win."""
    position = position_of({2: 1, 1: 2, 13: -3}, 2, 1)
    found = search(ExactModel(hope=1), position, kernels.legal(position), Search.model_construct(simulations=20_000))
    assert found.values[0] == pytest.approx(5 / 6 - 1 / 6, abs=0.02)


def test_a_game_is_searched_alike_alone_and_among_others():
    rng = np.random.default_rng(0)
    positions = rolled(crowded_boards(rng, 30), rng)
    together, legal = found_in(positions, simulations=40), kernels.legal(positions)
    assert legal[np.arange(30), together.chosen].all()
    for game in range(30):
        alone = found_in(positions[game : game + 1], simulations=40)
        assert (alone.chosen[0], alone.values[0]) == (together.chosen[game], together.values[game])
        assert together.moves[game, : legal[game].sum()].tolist() == np.flatnonzero(legal[game]).tolist()
        assert together.shares[game, : legal[game].sum()].sum() == pytest.approx(1)


def test_with_noise_equal_moves_are_played_equally_often():
    positions = position_of({24: 5, 20: 5, 16: 5, 12: -15}, 2, 1).repeat(3000, 0)
    found = found_in(positions, np.random.default_rng(0), simulations=4, candidates=4)
    np.testing.assert_allclose(np.unique(found.chosen, return_counts=True)[1], [500] * 6, atol=70)


def test_halving_gives_each_phase_its_share():
    assert halving(4, 16)[:, 4].tolist() == [0] * 4 + [1] * 4 + [2, 2, 3, 3, 4, 4, 5, 5]
    assert halving(8, 16)[:, 8].tolist() == [0] * 8 + [1] * 4 + [2, 2, 3, 3]
    assert halving(8, 4)[:, 1].tolist() == [0, 1, 2, 3]
