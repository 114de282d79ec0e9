"""A step of MuZero: the nodes play games while the learner trains on earlier ones, and then it gets the new."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import Field

from fednode.core import seeds
from fednode.core.arithmetic import ceil_div
from fednode.core.arrays import Arrays
from fednode.core.contract import Fleet, Meaning, Memory, Metrics, Nothing, Plan, Shard, Task
from fednode.core.errors import RunError
from fednode.core.values import Record
from fednode.workloads.muzero.config import CANDIDATES, SIZES, MuZeroConfig
from fednode.workloads.muzero.messages import (
    AgentSpec,
    BuildArgs,
    Experience,
    Games,
    LearnBatch,
    LearnerArgs,
    MatchArgs,
    PlayArgs,
    Scores,
)
from fednode.workloads.nets.training.data_parallel import LearnResult
from fednode.workloads.nets.training.flat import InitialWeights, unflatten
from fednode.workloads.nets.training.optimiser import Optimiser
from fednode.workloads.nets.training.schedules import ScheduleState

LEARNER = Shard(kind="Learner", index=0)
OPPONENTS = ("random", "heuristic")
GAMES_PER_MATCH = 250  # in one task
BYTES_PER_POSITION = 126
BYTES_PER_BOARD = 860  # its features
BYTES_PER_TURN = 150_000  # while all ways to play a double are listed
POSITIONS_PER_GAME = 320


class State(Record):
    step: int  # how many are done
    optimiser: Optimiser
    schedule: ScheduleState = Field(validation_alias="pace")


@dataclass(frozen=True)
class MuZeroDriver:
    plan: Plan
    config: MuZeroConfig
    initial: InitialWeights
    horizon: int

    async def init(self, fleet: Fleet) -> State:
        await fleet.create({LEARNER: LearnerArgs(training=self.config.training, architecture=self.config.architecture)})
        return State(step=0, optimiser=Optimiser.at(self.initial.weights), schedule=ScheduleState())

    async def step(self, state: State, fleet: Fleet) -> tuple[State, Metrics]:
        training = self.config.training
        figures = Metrics()
        rate = training.learning_rate * training.schedule.factor_at(state.step, self.horizon, state.schedule)
        seed = seeds.derive(self.config.seed, "batches", state.step)
        batch = LearnBatch(optimiser=state.optimiser, rate=rate, seed=seed)
        learning = fleet.submit(Task("learn", batch, shard=LEARNER)) if state.step else None
        played = [games async for games in fleet.map(self._self_play(state), Games, _check_games)]

        if learning:
            learned = await fleet.result(learning, LearnResult, self._check_learned)
            assert learned.optimiser
            if not np.isfinite(learned.optimiser.weights).all():
                raise RunError(f"the run diverged in step {state.step + 1}; lower training.learning_rate")
            figures = learned.figures | {"learning_rate": rate}
            loss = sum(training.loss_weights[name] * value for name, value in learned.figures.items())
            schedule = training.schedule.observe(state.schedule, loss)
            state = state.replace(optimiser=learned.optimiser, schedule=schedule)
        await fleet.call(Task("remember", Experience(parts=played), shard=LEARNER), Nothing)
        state = state.replace(step=state.step + 1)

        figures |= {"games": training.games_per_step, "positions": sum(len(games.actions) for games in played)}
        if self.config.evaluation.due(state.step, self.done(state)):
            figures |= await self._evaluate(state.optimiser.weights, fleet)
        return state, figures

    def done(self, state: State) -> bool:
        return state.step >= self.config.training.steps

    async def finish(self, state: State, fleet: Fleet) -> Arrays:
        return unflatten(state.optimiser.weights, self.initial.shapes)

    async def _evaluate(self, weights: np.ndarray, fleet: Fleet) -> Metrics:
        figures = Metrics()
        for opponent in OPPONENTS:
            tasks = (Task("match", args) for args in matches(self.config, weights, opponent))
            scores = [score async for part in fleet.map(tasks, Scores) for score in part.values]
            figures[f"wins_against_{opponent}"] = fmean(score > 0 for score in scores)
        return figures

    def _self_play(self, state: State) -> list[Task]:
        config = self.config
        training = config.training
        acting = contestant(config, state.optimiser.weights).replace(search=config.search)
        return [
            Task(
                "self_play",
                PlayArgs(
                    acting=acting,
                    games=(training.games_per_step + index) // training.samplers,
                    td_lambda=training.td_lambda,
                    seed=seeds.derive(config.seed, "games", state.step, index),
                ),
                f"step {state.step + 1}, sampler {index}",
            )
            for index in range(training.samplers)
        ]

    def _check_learned(self, learned: LearnResult) -> None:
        if not learned.optimiser or learned.optimiser.weights.shape != self.initial.weights.shape:
            raise ValueError(f"it is not {len(self.initial.weights)} weights")


def _check_games(games: Games) -> None:
    if len({column.shape[:1] for _, column in games}) != 1:
        raise ValueError("its columns differ in length")


def contestant(config: MuZeroConfig, weights: np.ndarray) -> AgentSpec:
    """The agent as it plays matches."""
    return AgentSpec(
        architecture=config.architecture,
        network=config.training.network,
        weights=weights,
        search=config.evaluation_search,
        plies=config.evaluation.plies,
    )


def matches(config: MuZeroConfig, weights: np.ndarray, opponent: str | AgentSpec) -> list[MatchArgs]:
    acting = contestant(config, weights)
    games = config.evaluation.episodes
    return [
        MatchArgs(
            acting=acting, opponent=opponent, first=first, games=min(GAMES_PER_MATCH, games - first), seed=config.seed
        )
        for first in range(0, games, GAMES_PER_MATCH)
    ]


async def prepare(config: MuZeroConfig, fleet: Fleet, recalled: Mapping[str, Any]) -> MuZeroDriver:
    training = config.training
    building = BuildArgs(network=training.network, architecture=config.architecture, seed=config.seed)
    initial = await fleet.call(Task("build", building), InitialWeights)
    horizon = training.steps if training.horizon == "auto" else training.horizon
    config = config.edited("training.horizon", horizon)
    headline = ("wins_against_random", "wins_against_heuristic", "value_loss", "policy_loss")
    meanings = {
        "wins_against_random": Meaning("The share of evaluation games won against random moves.", "%"),
        "wins_against_heuristic": Meaning("The share of evaluation games won against the heuristic player.", "%"),
        "wins_against_run": Meaning("The share of games won against the other run.", "%"),
        "value_loss": Meaning("The error of the network's estimates of who wins."),
        "policy_loss": Meaning("How far the network's moves are from those of the search."),
    }
    plan = Plan(config, training.steps, "step", "games", headline, _memory(config), meanings=meanings)
    return MuZeroDriver(plan, config, initial, horizon)


def _memory(config: MuZeroConfig) -> Memory:
    training = config.training
    hidden, latent = SIZES[training.network]
    played = training.games_per_step * POSITIONS_PER_GAME
    replay = training.replay_size
    nodes = max(
        ceil_div(training.games_per_step, training.samplers) * config.search.simulations,
        min(GAMES_PER_MATCH, config.evaluation.episodes) * config.evaluation_search.simulations,
    )
    state_bytes = {"latent": 4 * latent, "board": BYTES_PER_BOARD, "rules": 0}[config.architecture]
    searching = nodes * (state_bytes + 700) + 5 * BYTES_PER_POSITION * played // training.samplers
    if config.architecture == "rules":
        origins = min(GAMES_PER_MATCH, config.evaluation.episodes) * CANDIDATES ** (config.evaluation.plies - 1)
        searching = max(searching, origins * BYTES_PER_TURN)
    learning = training.batch_size * training.stretch_length(config.architecture) * (32 * hidden + 4000)
    return Memory(
        shared=2 * BYTES_PER_POSITION * replay,  # the buffer, and its snapshot
        driver=2 * BYTES_PER_POSITION * (played + replay),
        per_task=max(searching, learning),
        tasks=training.samplers + 1,
        advice="lower training.replay_size, training.games_per_step or search.simulations",
    )
