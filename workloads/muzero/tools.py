"""`fednode eval` and `fednode play` for a trained agent."""

import math
from contextlib import suppress

import numpy as np

from fednode.core.errors import InputError
from fednode.core.finished import Finished
from fednode.workloads.muzero import terminal
from fednode.workloads.muzero.agent import Agent
from fednode.workloads.muzero.config import MuZeroConfig
from fednode.workloads.muzero.driver import OPPONENTS, contestant, matches
from fednode.workloads.muzero.messages import AgentSpec
from fednode.workloads.muzero.narde.rules import Rules
from fednode.workloads.muzero.networks.building import ARCHITECTURES
from fednode.workloads.muzero.networks.weights import inferring
from fednode.workloads.muzero.playing import match
from fednode.workloads.nets.training.flat import flatten

ROLLOUT_SIMULATIONS = 8


def _acting(run: Finished) -> AgentSpec:
    if not isinstance(run.config, MuZeroConfig):
        raise InputError(f"{run.path} is a run of the workload {run.config.workload}, which does not play Narde")
    shapes = ARCHITECTURES[run.config.architecture].shapes(run.config.training.network)
    return contestant(run.config, flatten(run.result, shapes))


def evaluate(run: Finished, episodes: int | None = None, against: Finished | None = None) -> dict[str, float]:
    config = run.config.edited("evaluation.episodes", episodes) if episodes else run.config
    assert isinstance(config, MuZeroConfig)
    opponents: dict[str, str | AgentSpec] = {"run": _acting(against)} if against else {name: name for name in OPPONENTS}
    figures: dict[str, float] = {"episodes": config.evaluation.episodes}
    for name, opponent in opponents.items():
        parts = matches(config, _acting(run).weights, opponent)
        points = [score for args in parts for score in match(args, run.context).values]
        wins = sum(score > 0 for score in points) / len(points)
        low, high = wilson_interval(wins, len(points))
        measured = {"wins": wins, "interval_low": low, "interval_high": high, "points": sum(points) / len(points)}
        figures |= {f"{figure}_against_{name}": value for figure, value in measured.items()}
    return figures


def wilson_interval(share: float, games: int) -> tuple[float, float]:
    """At 95 %. Unlike an interval from the deviation, it keeps a width when every game is won."""
    correction = 1.96**2 / games
    half = math.sqrt(correction * share * (1 - share) + correction**2 / 4)
    centre = share + correction / 2
    return (centre - half) / (1 + correction), (centre + half) / (1 + correction)


def play(run: Finished) -> None:
    """Games in the terminal, until the input ends."""
    acting = _acting(run)
    rules = Rules()
    agent = Agent(acting, rules, run.context.device)
    shallow = acting.search.model_copy(update={"simulations": min(acting.search.simulations, ROLLOUT_SIMULATIONS)})
    quick = Agent(acting.replace(search=shallow, plies=1), rules, run.context.device)
    with inferring(run.context), suppress(EOFError):
        terminal.play_games(rules, agent, quick, np.random.default_rng())
