import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from narde_positions import position_of

from fednode.core.errors import InputError
from fednode.workloads.muzero.narde import ENV_ID
from fednode.workloads.muzero.narde.features import observe
from fednode.workloads.muzero.narde.position import step_action
from fednode.workloads.muzero.narde.text import drawn, written


def episode(seed, **kwargs):
    env = gymnasium.make(ENV_ID, **kwargs)
    env.action_space.seed(seed)
    (observation, info), seen, rewards, ended = env.reset(seed=seed), [], [], False
    while not ended:
        observation, reward, ended, truncated, info = env.step(env.action_space.sample(info["action_mask"]))
        assert observation in env.observation_space and not truncated
        seen.append(observation.tobytes())
        rewards.append(reward)
    return seen, rewards


@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_passes():
    check_env(gymnasium.make(ENV_ID, render_mode="ansi").unwrapped)


@pytest.mark.slow
def test_a_seed_fixes_the_game_and_only_its_end_is_rewarded():
    seen, rewards = episode(1)
    assert episode(1) == (seen, rewards) != episode(2)
    assert len(rewards) > 60 and not any(rewards[:-1]) and abs(rewards[-1]) in (1, 2)


def test_an_illegal_move_forfeits_the_game():
    env = gymnasium.make(ENV_ID)
    _, info = env.reset(seed=0)
    assert env.step(info["action_mask"].argmin())[1:3] == (-2, True)
    env.reset()
    with pytest.raises(ValueError, match="from 0 to 144"):
        env.step(145)
    with pytest.raises(InputError, match="random or heuristic"):
        gymnasium.make(ENV_ID, opponent="expert")


@pytest.mark.parametrize(("opponent", "low", "high"), [("random", 0.35, 0.65), ("heuristic", 0, 0.2)])
def test_the_vector_form_plays_on_after_each_game(opponent, low, high):
    envs, scores, rng = gymnasium.make_vec(ENV_ID, 100, opponent=opponent), [], np.random.default_rng(0)
    (_, info), before = envs.reset(seed=0), np.zeros(100, bool)
    while len(scores) < 200:
        actions = (rng.random((100, 145)) * info["action_mask"]).argmax(1)
        observations, rewards, ended, _, info = envs.step(actions)
        assert observations in envs.observation_space and ((rewards != 0) == ended).all()
        assert (observations[before, 95] == 1).all()  # all 15 on the head again
        scores, before = scores + rewards[ended].tolist(), ended
    assert low < np.mean(np.array(scores) > 0) < high


def test_the_observation_holds_the_board_and_the_dice():
    features = observe(position_of({24: 13, 3: 1, 12: -12, 13: -2}, 2, 5))[0]
    own, opposing = {8: 1, 11: 1 / 15, 92: 1, 93: 1, 94: 1, 95: 13 / 15}, {96: 1, 97: 1, 99: 2 / 15}
    opposing |= {188: 1, 189: 1, 190: 1, 191: 12 / 15}
    totals = {192: 1 / 15, 193: 13 / 15, 194: 315 / 360, 195: 1 / 15, 196: 12 / 15, 197: 290 / 360}
    dice = {198 + 4: 1, 204 + 1: 1, 212: 1}
    assert {at: features[at] for at in features.nonzero()[0]} == pytest.approx(own | opposing | totals | dice)


def test_a_position_and_its_moves_as_text():
    assert drawn(position_of({24: 13, 3: 1, 12: -12, 13: -2}, 2, 5)[0]).splitlines() == [
        "  13  14  15  16  17  18 |  19  20  21  22  23  24",
        "  2O   .   .   .   .   . |   .   .   .   .   . 13X",
        " 12O   .   .   .   .   . |   .   .   .  1X   .   .",
        "  12  11  10   9   8   7 |   6   5   4   3   2   1",
        "Borne off: X 1, O 1. X plays 5 2.",
    ]
    assert [written(step_action(24, 6)), written(step_action(3, 5))] == ["24-18", "3-off"]
    assert written(step_action(15, 6), opposing=True) == "3-21"
