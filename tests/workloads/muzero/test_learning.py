import math

import numpy as np
import pytest
import torch
from examples import task_context
from narde_positions import position_of

from fednode.workloads.muzero import messages as m
from fednode.workloads.muzero.batches import Batch, Batches
from fednode.workloads.muzero.config import Search, Training
from fednode.workloads.muzero.learner import NetworkTrainer, replay_buffer
from fednode.workloads.muzero.models import LearnedModel
from fednode.workloads.muzero.narde import kernels
from fednode.workloads.muzero.narde import position as p
from fednode.workloads.muzero.narde.features import UNITS, observe
from fednode.workloads.muzero.networks.building import build, networks_of
from fednode.workloads.muzero.playing import self_play
from fednode.workloads.muzero.targets import lambda_returns
from fednode.workloads.nets.threads import threads
from fednode.workloads.nets.training.optimiser import Optimiser


def weights_of(architecture):
    return build(m.BuildArgs(architecture=architecture, network="small", seed=0)).weights


def knowing_nothing(architecture):
    return networks_of(architecture, "small", 0 * weights_of(architecture), "cpu")


def played(architecture, count):
    search = Search(simulations=2)
    acting = m.AgentSpec(architecture=architecture, network="small", weights=weights_of(architecture), search=search)
    return self_play(m.PlayArgs(acting=acting, games=count, td_lambda=1, seed=0), task_context())


@pytest.fixture(scope="module")
def games():
    return played("latent", 3)


def batch_of(games, rows, **changes):
    """Its first target is 1 less the later position's value, and its second is -2."""
    stretches = {name: column[rows] for name, column in games} | changes
    return Batch(stretches, games.positions[rows[0]], np.float32([-1, 0]), np.float32([1, -2]))


def test_td_lambda_by_hand():
    """Player 0 moves twice, and then player 1 rolls, moves and wins a mars. Another game's end follows."""
    stages = np.int8([p.MOVING, p.MOVING, p.ROLLING, p.MOVING, p.OVER, p.OVER])
    movers, values = np.int8([0, 0, 0, 1, 1, 0]), np.array([0.3, 0.5, 0, 1, 2, 1])
    assert lambda_returns(stages, movers, values, 0.5).tolist() == [-0.5, -1.5, -1.5, 2, 2, 1]
    assert lambda_returns(stages, movers, values, 1.0).tolist() == [-2, -2, -2, 2, 2, 1]


@pytest.mark.parametrize("architecture", ["latent", "board", "rules"])
def test_self_play_records_whole_legal_games(architecture):
    games = played(architecture, 3)
    stages = games.positions[:, p.STAGE]
    ends, within, moving = np.flatnonzero(stages == p.OVER), np.flatnonzero(stages != p.OVER), stages == p.MOVING
    assert len(ends) == 3 and ends[-1] == len(stages) - 1
    following = kernels.step(games.positions[within], games.actions[within].astype(np.int64))
    np.testing.assert_array_equal(following, games.positions[within + 1])
    assert kernels.legal(games.positions[moving])[np.arange(moving.sum()), games.actions[moving]].all()
    np.testing.assert_allclose(games.shares.sum(1), moving, atol=0.01)
    last = games.positions[ends[np.searchsorted(ends, np.arange(len(stages)))]]
    np.testing.assert_array_equal(games.values, p.scores(last, p.movers(games.positions)))


def test_the_losses_of_networks_that_know_nothing(games):
    """The second stretch reaches the end of a game after two rows, and its third row must not count."""
    end = np.flatnonzero(games.positions[:, p.STAGE] == p.OVER)[0]
    rows = np.array([[0, end - 1], [1, end], [2, end + 1]])
    found = knowing_nothing("latent").losses(batch_of(games, rows, values=np.float32([[1, 2], [0, -1], [3, 100]])))
    assert found.tolist() == pytest.approx([3 / 5 * math.log(145), 15 / 5, math.log(3), 0], abs=0.01)


@pytest.mark.parametrize("architecture", ["board", "rules"])
def test_a_value_learns_from_the_later_positions_value_or_the_score(games, architecture):
    networks = knowing_nothing(architecture)
    networks.parts["prediction.1.bias"][p.MOVES] = 0.25  # every position's value
    policy, value, *_ = networks.losses(batch_of(games, np.array([[0, 1], [1, 2]])))
    assert policy == pytest.approx(math.log(145) / 2, abs=0.01)  # nobody moves before the first roll
    assert value == pytest.approx((0.5**2 + 2.25**2) / 2)


def test_an_untrained_board_model_is_wrong_by_what_the_step_changes():
    """24-18 takes one from the head's count, sets two features of 18, moves six pips, and changes four of the turn."""
    before = position_of({24: 15, 12: -15}, 6, 5)
    after = kernels.step(before, np.array([p.step_action(24, 6)]))
    nothing = np.zeros((2, 1, p.MOST_MOVES), np.uint8)
    actions = np.uint8([[p.step_action(24, 6)], [0]])
    stretches = {"positions": np.stack([before, after]), "actions": actions, "moves": nothing, "shares": nothing}
    batch = Batch(stretches, before, np.float32([0]), np.float32([0]))
    assert knowing_nothing("board").losses(batch)[3] == pytest.approx(1 + 2 + 1 + 4)


def test_in_the_board_model_a_roll_swaps_the_sides(games):
    row = np.flatnonzero(games.positions[:, p.STAGE] == p.ROLLING)[30]
    before, after = torch.from_numpy(observe(games.positions[row : row + 2]))
    found = knowing_nothing("board").advance(before[None], torch.tensor([int(games.actions[row])]))
    assert not before[:198].equal(after[:198]) and found[0, :198].equal(after[:198])  # the rest are the dice


@pytest.mark.slow
def test_the_board_model_learns_where_checkers_go_in_games_that_it_has_not_seen(games):
    training = Training(dynamics="board", unroll=1)
    start = Optimiser.at(weights_of("board"))
    trainer = NetworkTrainer(m.LearnerArgs(training=training, architecture="board"), start, 0.01, "cpu", "fp32")
    batches = Batches(dict(played("rules", 20)), 2, 0.8, seed=0)
    with threads(1):
        for _ in range(1000):
            trainer.step(batches.draw(64))

    rows = np.flatnonzero(games.positions[:, p.STAGE] == p.MOVING)
    networks = networks_of("board", "small", trainer.adam.weights, "cpu")
    found = networks.advance(torch.from_numpy(observe(games.positions[rows])), torch.tensor(games.actions[rows]).long())
    errors = np.abs(found.numpy() - observe(games.positions[rows + 1])) / UNITS
    assert (errors[:, :96].max(1) < 0.5).mean() > 0.9


def numbered(games):
    """A ring that has overflowed, whose `values` number the rows as they came."""
    replay, rows = replay_buffer(len(games.values) - 50), len(games.values)
    replay.append(**dict(games) | {"values": np.arange(rows)})
    return replay.filled()


def test_a_stretch_is_consecutive_rows_across_the_buffers_seam(games):
    last = len(games.values) - 1
    values = Batches(numbered(games), 5, 0.5, seed=0).draw(20_000).stretches["values"]
    assert set(np.diff(values, axis=0).flat) == {1, 50 - last} and (values.min(), values.max()) == (50, last)


@pytest.mark.parametrize("td_lambda", [0, 0.8, 1])
def test_the_mean_target_is_the_lambda_return(games, td_lambda):
    def value_of(positions):
        """Arbitrary, for the player who is moving or has just moved, but right at the end."""
        over = positions[:, p.STAGE] == p.OVER
        return np.where(over, p.scores(positions, p.movers(positions)), np.sin(positions[:, :24] @ np.arange(24.0)))

    sides = 1 - 2 * p.movers(games.positions)
    values = sides * value_of(games.positions)
    returns = values.copy()
    for row in np.flatnonzero(games.positions[:, p.STAGE] != p.OVER)[::-1]:
        returns[row] = (1 - td_lambda) * values[row + 1] + td_lambda * returns[row + 1]

    batch = Batches(numbered(games), 1, td_lambda, seed=0).draw(300_000)
    rows = batch.stretches["values"][0].astype(int)
    targets = batch.scores + batch.signs * value_of(batch.later)
    means = np.bincount(rows, targets)[50:] / np.bincount(rows)[50:]
    np.testing.assert_allclose(means, (sides * returns)[50:], atol=0.3 if 0 < td_lambda < 1 else 1e-6)
    assert np.abs(means - (sides * returns)[50:]).mean() < 0.05


def test_the_model_extends_each_games_own_node(games):
    networks, positions = networks_of("latent", "small", weights_of("latent"), "cpu"), games.positions[[1, 50]]
    model = LearnedModel(networks)
    model.begin(positions, 3)
    model.extend(1, np.array([0, 0]), np.array([5, 6]))
    found = model.extend(2, np.array([1, 0]), np.array([7, 8]))
    for game, actions in enumerate(([5, 7], [8])):
        latent = networks.represent(torch.from_numpy(observe(positions[game : game + 1])))
        for action in actions:
            latent = networks.advance(latent, torch.tensor([action]))
        np.testing.assert_allclose(found[game], networks.predict(latent)[0], atol=1e-5)
