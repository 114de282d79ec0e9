"""A whole workload: the nodes throw darts at a square, and the share within the circle estimates pi."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fednode.core.config import Config
from fednode.core.contract import Context, Fleet, Plan, Task, Workload
from fednode.core.schema import Scope, key
from fednode.core.seeds import generator
from fednode.core.values import Record

__all__ = ["throw"]  # what a node may be asked to run


class DartsConfig(Config):
    steps: int = key(10, "The length of the run.", Scope.LENGTH, gt=0)
    tasks: int = key(8, "Tasks in a step.", gt=0)
    darts: int = key(100_000, "Darts in a task.", gt=0)


class Throw(Record):
    path: tuple[int, int, int]  # seed, step, task
    darts: int


class Hits(Record):
    count: int


class State(Record):
    step: int
    totals: np.ndarray  # hits, darts; the digest of a step covers the state's arrays


def throw(args: Throw, context: Context) -> Hits:
    points = generator(*args.path).random((args.darts, 2))
    return Hits(count=int((np.square(points).sum(1) < 1).sum()))


@dataclass(frozen=True)
class Darts:
    plan: Plan
    config: DartsConfig

    async def init(self, fleet: Fleet) -> State:
        return State(step=0, totals=np.zeros(2, np.int64))

    async def step(self, state: State, fleet: Fleet) -> tuple[State, dict[str, float]]:
        config = self.config
        throws = (Throw(path=(config.seed, state.step, task), darts=config.darts) for task in range(config.tasks))
        hits = sum([one.count async for one in fleet.map((Task("throw", args) for args in throws), Hits)])
        darts = config.tasks * config.darts
        totals = state.totals + np.array([hits, darts])
        return State(step=state.step + 1, totals=totals), {"darts": darts, "pi": float(4 * totals[0] / totals[1])}

    def done(self, state: State) -> bool:
        return state.step >= self.config.steps

    async def finish(self, state: State, fleet: Fleet) -> dict[str, np.ndarray]:
        return {"totals": state.totals}


async def prepare(config: DartsConfig, fleet: Fleet, recalled: Mapping[str, Any]) -> Darts:
    return Darts(Plan(config, config.steps, unit="step", work="darts", headline=("pi",)), config)


WORKLOAD = Workload(DartsConfig, State, prepare, tasks="darts", libraries=())
