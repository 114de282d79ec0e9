"""The steps of self-play: iterate, fold, and measure the average strategy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fednode.core import seeds
from fednode.core.arrays import Arrays
from fednode.core.contract import Fleet, Memory, Metrics, Nothing, Plan, Shard, Task
from fednode.core.errors import InputError
from fednode.core.values import Blob, Record
from fednode.workloads.cfr import messages as m
from fednode.workloads.cfr.config import CFRConfig

STEP_WORK = 10**8  # entries that a full-width step touches, about a tenth of a second
STEP_SAMPLES = 500_000
LEAST_STEPS = 10  # so that a short run has a curve too

# Samplers do not see each other's regrets, so they are brought together as the run grows.
FIRST_BATCH, BATCH_GROWTH = 100, 0.125


class State(Record):
    step: int
    iteration: int
    sums: np.ndarray  # of the strategies played, by sequence
    regrets: np.ndarray  # of a sampling solver; a full-width one's live in its shards
    baselines: np.ndarray
    on_target: bool


@dataclass(frozen=True)
class CFRDriver:
    plan: Plan
    config: CFRConfig
    game: Blob
    sequences: int
    histories: int
    per_step: int

    @property
    def _shards(self) -> list[Shard]:
        return [Shard(kind="Solver", index=index) for index in range(self.config.training.shards)]

    async def init(self, fleet: Fleet) -> State:
        training = self.config.training
        if not training.samples:
            settings = {"game": self.game, "algorithm": training.algorithm, "shards": training.shards}
            await fleet.create(
                {shard: m.SolverArgs.model_validate(settings | {"index": shard.index}) for shard in self._shards}
            )
        regrets, baselines = (
            np.zeros(self.sequences * training.samples),
            np.zeros(self.histories * (training.baseline > 0)),
        )
        return State(
            step=0, iteration=0, sums=np.zeros(self.sequences), regrets=regrets, baselines=baselines, on_target=False
        )

    async def step(self, state: State, fleet: Fleet) -> tuple[State, Metrics]:
        training = self.config.training
        count = min(self.per_step - state.iteration % self.per_step, training.iterations - state.iteration)
        state = await (self._sample if training.samples else self._sweep)(state, count, fleet)
        state = state.replace(step=state.step + 1)
        figures: Metrics = {"iteration": state.iteration, "iterations": count}
        if self.config.evaluation.due(state.step, self.done(state)):
            judged = await fleet.call(Task("judge", m.JudgeArgs(game=self.game, sums=state.sums)), m.Judged)
            figures |= judged.model_dump()
            target = training.target_exploitability
            state = state.replace(on_target=target is not None and judged.exploitability <= target)
        return state, figures

    def done(self, state: State) -> bool:
        return state.on_target or state.iteration >= self.config.training.iterations

    async def finish(self, state: State, fleet: Fleet) -> Arrays:
        """With the game's sequence form, so that using the result never compiles the game again."""
        average = await fleet.call(Task("average", m.JudgeArgs(game=self.game, sums=state.sums)), m.Strategy)
        game = await fleet.read(self.game)
        return {"strategy": average.probabilities, **{name: game[name] for name in ("sets", "names", "pairs", "worth")}}

    async def _sweep(self, state: State, count: int, fleet: Fleet) -> State:
        shards, sums = self._shards, np.zeros(self.sequences)
        last = [Task("iterate", m.Iterations(done=state.iteration, count=count), shard=shards[0])]
        if len(shards) > 1:  # then each player's pass takes a round trip
            values, end = None, 2 * (state.iteration + count)
            for passes in range(2 * state.iteration, end + 1):
                turn = m.Turn(passes=passes, trunk_values=values, go_on=passes < end)
                parts = fleet.map((Task("turn", turn, shard=shard) for shard in shards), m.Values)
                values = np.sum([part.values async for part in parts], 0)
            last = [Task("sums", Nothing(), shard=shard) for shard in shards]
        async for part in fleet.map(last, m.Sums):
            sums[part.sequences] = part.values
        return state.replace(iteration=state.iteration + count, sums=sums)

    async def _sample(self, state: State, count: int, fleet: Fleet) -> State:
        training, end = self.config.training, state.iteration + count
        while state.iteration < end:
            batch = min(end - state.iteration, max(FIRST_BATCH, int(BATCH_GROWTH * state.iteration)))
            args = m.SampleArgs(
                game=self.game,
                training=training,
                regrets=state.regrets,
                baselines=state.baselines,
                iterations=0,
                seed=0,
            )
            tasks = (
                Task(
                    "sample",
                    args.replace(
                        iterations=(batch + index) // training.samplers,
                        seed=seeds.derive(self.config.seed, "sample", state.iteration, index),
                    ),
                )
                for index in range(training.samplers)
            )
            regrets, sums, baselines = np.zeros_like(state.regrets), state.sums.copy(), np.zeros_like(state.baselines)
            async for part in fleet.map(tasks, m.Sampled, self._check):
                sums += part.sums
                regrets += part.regrets / training.samplers  # each corrects the same errors, so a sum would overshoot
                baselines += part.baselines / training.samplers
            state = state.replace(iteration=state.iteration + batch, regrets=regrets, sums=sums, baselines=baselines)
        return state

    def _check(self, part: m.Sampled) -> None:
        if {part.regrets.shape, part.sums.shape} != {(self.sequences,)}:
            raise ValueError(f"it does not cover {self.sequences} sequences")


async def prepare(config: CFRConfig, fleet: Fleet, recalled: Mapping[str, Any]) -> CFRDriver:
    training = config.training
    if config.hardware.device != "cpu":
        raise InputError(f"hardware.device is {config.hardware.device}, but {training.algorithm} runs on the CPU")
    blob = (await fleet.call(Task("compile_tree", m.CompileArgs(game=config.game), config.game.kind), m.Compiled)).game
    game = await fleet.read(blob)
    if not len(game["sets"]):
        raise InputError("the game has no decision in it")
    sequences, parts = int(game["sets"][-1, 2]), max(1, int(game["pairs"][:, 2].max()) + 1)
    if training.shards > parts:
        raise InputError(
            f"training.shards is {training.shards}, but the game's public chance events split it into {parts}"
        )
    per_step = training.iterations_per_step
    if per_step == "auto":
        most = STEP_SAMPLES if training.samples else STEP_WORK // (len(game["worth"]) + 4 * sequences)
        per_step = max(1, min(most, training.iterations // LEAST_STEPS))
    plan = Plan(
        config.edited("training.iterations_per_step", per_step),
        steps=-(-training.iterations // per_step),
        unit="step",
        work="iterations",
        headline=("exploitability", "game_value"),
        memory=Memory(
            shared=blob.size, driver=50 * sequences, per_task=2 * blob.size // training.shards, tasks=training.shards
        ),
        inputs={"game": blob.digest},
        log_log={"exploitability": "iteration"},
    )
    return CFRDriver(plan, config, blob, sequences, len(game["turn"]), per_step)
