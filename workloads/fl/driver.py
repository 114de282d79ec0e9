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
from fednode.workloads.fl.folding import Fold, check_update
from fednode.workloads.fl.populations import Population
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

        fold, tasks = Fold(), self._training_tasks(state, played.answered, rate)
        async for update in self.population.gather(fleet, tasks, m.Update, partial(check_update, weights)):
            fold.add(update)
        if fold.non_finite and not fold.trained:
            raise _diverged(number, "every update is non-finite")
        if config.network.realtime:
            await fleet.pause(start + played.seconds - state.virtual_time)

        figures: Metrics = {}
        state = state.replace(round=number, virtual_time=start + played.seconds)
        if fold.trained:
            figures["train_loss"] = loss = fold.loss_sum / fold.trained
            moved = fleet.share(config.strategy.update(weights, fold.mean_change()))
            state = state.replace(weights=moved, pace=training.schedule.observe(state.pace, loss))
        if config.evaluation.due(number, self.done(state)):
            figures |= await self._evaluate(state, fleet)
        figures |= {"virtual_time": state.virtual_time, "learning_rate": rate, "samples": fold.trained}
        return state, figures | played.figures(fold.lost) | {"clients_non_finite": fold.non_finite}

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
            if score:
                loss_sum += score.loss_sum
                correct, samples = correct + score.correct, samples + score.samples
        if not math.isfinite(loss_sum):
            raise _diverged(state.round, "the test loss is not finite")
        return {"test_loss": loss_sum / samples, "test_accuracy": correct / samples}


def _check_score(score: m.Score) -> None:
    if not 0 <= score.correct <= score.samples > 0:
        raise ValueError("its counts are impossible")


def _diverged(number: int, symptom: str) -> RunError:
    return RunError(
        f"the run diverged in round {number}: {symptom}; lower training.learning_rate or set training.max_grad_norm"
    )
