"""The driver's side of an update: one learner alone, several through the coordinator, or several over Gloo."""

from collections.abc import Sequence

import numpy as np

from fednode.core.contract import Fleet, Metrics, Nothing, Shard, Task
from fednode.core.errors import RunError
from fednode.workloads.rl import messages as m
from fednode.workloads.rl.config import Training
from fednode.workloads.rl.optimiser import FIGURES, Descent, Optimiser

MEETING_SECONDS = (3, 15, 75)  # that the ranks wait for each other, in each attempt


def learner_shards(training: Training) -> list[Shard]:
    return [Shard(kind="Learner", index=rank, alone=training.all_reduce == "gloo") for rank in range(training.learners)]


async def learn(fleet: Fleet, training: Training, lessons: Sequence[m.Lesson]) -> tuple[Optimiser, Metrics]:
    """`lessons` has one entry for each learner."""
    shards = learner_shards(training)
    if len(shards) > 1 and training.all_reduce == "coordinator":
        return await _through_coordinator(fleet, training, shards, lessons)

    def check(learned: m.Learned) -> None:
        if found := learned.optimiser:
            for array in (found.weights, found.first, found.second):
                _check(array, lessons[0].optimiser.weights.shape)

    for seconds in MEETING_SECONDS:
        meeting = (
            await fleet.call(Task("host_meeting", Nothing(), shard=shards[0]), m.Meeting) if len(shards) > 1 else None
        )
        # All are submitted before any is awaited, because the ranks wait for each other.
        tickets = [
            fleet.submit(
                Task("learn", m.LearnArgs(lesson=lesson, meeting=meeting, meeting_seconds=seconds), shard=shard)
            )
            for shard, lesson in zip(shards, lessons, strict=True)
        ]
        results = [await fleet.result(ticket, m.Learned, check) for ticket in tickets]
        if results[0].optimiser:
            return results[0].optimiser, results[0].figures
    raise RunError(f"the learners cannot reach each other ({results[0].broken}); try training.all_reduce: coordinator")


async def _through_coordinator(
    fleet: Fleet, training: Training, shards: list[Shard], lessons: Sequence[m.Lesson]
) -> tuple[Optimiser, Metrics]:
    """Gradients are summed in the order of the ranks."""
    descent = Descent(lessons[0].optimiser, training, lessons[0].rate)
    shape = (len(descent.weights) + len(FIGURES),)
    beginning = (Task("begin", lesson, shard=shard) for shard, lesson in zip(shards, lessons, strict=True))
    tallies = np.sum([part.advantages async for part in fleet.map(beginning, m.Tallies)], 0)
    for index, advantages in enumerate(tallies):
        args, total = (
            m.GradientArgs(weights=descent.weights, index=index, advantages=advantages),
            np.zeros(shape, np.float32),
        )
        tasks = (Task("gradient", args, shard=shard) for shard in shards)
        async for gradient in fleet.map(tasks, m.Gradient, lambda found: _check(found.values, shape)):
            total += gradient.values
        if not descent.apply(total):
            break
    return descent.optimiser(), descent.figures()


def _check(array: np.ndarray, shape: tuple[int, ...]) -> None:
    if array.shape != shape or array.dtype != np.float32:
        raise ValueError(f"it is {array.dtype} {list(array.shape)}, but should be float32 {list(shape)}")
