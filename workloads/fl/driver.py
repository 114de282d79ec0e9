"""The rounds of federated learning."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from fednode.core import seeds
from fednode.core.arrays import Arrays
from fednode.core.contract import Fleet, Metrics, Plan, Task
from fednode.core.errors import RunError
from fednode.core.values import Blob, Record
from fednode.workloads.fl import messages as m
from fednode.workloads.fl.config import FLConfig
from fednode.workloads.fl.populations import Population
from fednode.workloads.fl.strategies import WeightedMean
from fednode.workloads.fl.world import World
from fednode.workloads.nets.schedules import Pace


class State(Record):
    round: int  # how many are done
    weights: Blob
    virtual_time: float
    pace: Pace


@dataclass(frozen=True)
class FederatedDriver:
    plan: Plan
    config: FLConfig
    population: Population
    world: World
    model: m.ModelSpec
    local: m.Local
    fuse: int
    horizon: int
    evaluation_batch: int

    async def init(self, fleet: Fleet) -> State:
        build = Task("build", m.BuildArgs(model=self.model, seed=self.config.seed), "initial weights")
        return State(round=0, weights=(await fleet.call(build, m.Built)).weights, virtual_time=0.0, pace=Pace())

    async def step(self, state: State, fleet: Fleet) -> tuple[State, Metrics]:
        config, training, number = self.config, self.config.training, state.round + 1
        weights = await fleet.read(state.weights)
        rate = training.learning_rate * training.schedule.factor_at(state.round, self.horizon, state.pace)

        start, online = self.world.online(state.virtual_time)
        wanted = math.ceil(config.per_round * config.clients.over_selection - 1e-9)
        invited = config.clients.selection.select(online, wanted, seeds.generator(config.seed, "select", number))
        work = self._samples_to_train(self.population.sizes(invited))
        played = self.world.play(number, start, invited, work, sum(array.nbytes for array in weights.values()))

        mean, loss_sum, trained, non_finite = WeightedMean(), 0.0, 0, 0
        tasks = self._training_tasks(state, played.answered, rate)
        async for update in self.population.gather(fleet, tasks, m.Update, partial(_check_update, weights)):
            non_finite += update.non_finite
            if not _is_finite(update):
                non_finite += 1
            elif update.weight:
                mean.add(update.change, update.weight)
                loss_sum, trained = loss_sum + update.loss_sum, trained + update.trained
        if non_finite and not trained:
            raise _diverged(number, "every update is non-finite")

        if config.network.realtime:
            await fleet.pause(start + played.seconds - state.virtual_time)

        figures: Metrics = {}
        state = state.replace(round=number, virtual_time=start + played.seconds)
        if trained:
            figures["train_loss"] = loss_sum / trained
            moved = fleet.share(config.strategy.update(weights, mean.result()))
            state = state.replace(weights=moved, pace=training.schedule.observe(state.pace, loss_sum / trained))
        if config.evaluation.due(number, self.done(state)):
            figures |= await self._evaluate(state, fleet)
        figures |= {"virtual_time": state.virtual_time, "learning_rate": rate, "samples": trained}
        return state, figures | played.figures() | {"clients_non_finite": non_finite}

    def done(self, state: State) -> bool:
        return state.round >= self.config.training.rounds

    async def finish(self, state: State, fleet: Fleet) -> Arrays:
        await self.population.hand_over(fleet, state.weights)
        return await fleet.read(state.weights)

    def _samples_to_train(self, sizes: np.ndarray) -> np.ndarray:
        local = self.local
        return sizes * local.epochs if local.steps is None else np.minimum(sizes, local.batch_size) * local.steps

    def _training_tasks(self, state: State, clients: np.ndarray, rate: float) -> Iterator[Task]:
        """Clients of like size share a task, so that little of it is padding."""
        sizes = self.population.sizes(clients)
        ranked = clients[np.argsort(-sizes, kind="stable")][: np.count_nonzero(sizes)]
        for group in np.array_split(ranked, -(-len(ranked) // self.fuse)) if len(ranked) else ():
            args = m.TrainArgs(
                model=self.model,
                weights=state.weights,
                local=self.local,
                rate=rate,
                seed=self.config.seed,
                round=state.round + 1,
                clients=group.tolist(),
                samples=self.population.training_samples(group),
            )
            holder = self.population.holder(int(group[0]))
            who = (holder or f"client {group[0]}") + (f" and {len(group) - 1} more" if len(group) > 1 else "")
            yield Task("train", args, f"round {args.round}, {who}", client=holder)

    async def _evaluate(self, state: State, fleet: Fleet) -> Metrics:
        tasks = (
            Task(
                "evaluate",
                m.EvaluateArgs(model=self.model, weights=state.weights, batch_size=self.evaluation_batch, samples=part),
                f"round {state.round}, {holder or f'part {index}'}",
                client=holder,
            )
            for index, (holder, part) in enumerate(self.population.test_parts())
        )
        loss_sum, correct, samples = 0.0, 0, 0
        async for score in self.population.gather(fleet, tasks, m.Score, _check_score):
            loss_sum, correct, samples = (
                loss_sum + score.loss_sum,
                correct + score.correct,
                samples + score.samples,
            )
        if not math.isfinite(loss_sum):
            raise _diverged(state.round, "the test loss is not finite")
        return {"test_loss": loss_sum / samples, "test_accuracy": correct / samples}


def _check_update(weights: Arrays, update: m.Update) -> None:
    if min(update.weight, update.trained, update.non_finite) < 0 or bool(update.weight) != bool(update.trained):
        raise ValueError("its counts are impossible")
    expected = {name: array.shape for name, array in weights.items() if array.dtype != bool} if update.weight else {}
    for name in sorted({*expected, *update.change}):
        change = update.change.get(name)
        if change is None or change.shape != expected.get(name) or change.dtype != np.float32:
            found = "missing" if change is None else f"{change.dtype} {list(change.shape)}"
            wanted = f"float32 {list(expected[name])}" if name in expected else "absent"
            raise ValueError(f"{name:.80} is {found}, but should be {wanted}")


def _check_score(score: m.Score) -> None:
    if not 0 <= score.correct <= score.samples > 0:
        raise ValueError("its counts are impossible")


def _is_finite(update: m.Update) -> bool:
    return math.isfinite(update.loss_sum) and all(np.isfinite(change).all() for change in update.change.values())


def _diverged(number: int, symptom: str) -> RunError:
    return RunError(
        f"the run diverged in round {number}: {symptom}; lower training.learning_rate or set training.max_grad_norm"
    )
