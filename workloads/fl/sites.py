"""Clients whose data stays on their own nodes."""

import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fednode.core.contract import Check, Fleet, Lost, Nothing, R, Task
from fednode.core.errors import InputError
from fednode.core.values import Blob
from fednode.workloads.fl.config import FLConfig
from fednode.workloads.fl.messages import Held, KeepArgs, Samples, Split, Totals

log = logging.getLogger(__name__)

REDIAL_SECONDS = 2.5  # within which every waiting node finds a restarted coordinator


@dataclass(frozen=True)
class Sites:
    config: FLConfig
    totals: dict[str, Totals]  # in order of name, which is the order of client numbers and of folding

    def sizes(self, clients: np.ndarray) -> np.ndarray:
        return np.array([totals.train for totals in self.totals.values()])[clients]

    def holder(self, client: int) -> str:
        return list(self.totals)[client]

    def training_samples(self, clients: np.ndarray) -> Samples:
        name = self.holder(int(clients[0]))
        return _held(self.config, "train", self.totals[name])

    def test_parts(self) -> Iterator[tuple[str, Samples]]:
        return ((name, _held(self.config, "test", totals)) for name, totals in self.totals.items())

    async def gather(
        self, fleet: Fleet, tasks: Iterable[Task], returns: type[R], check: Check[R]
    ) -> AsyncIterator[R | None]:
        asked = {str(task.client): task for task in tasks}
        quorum = min(self.config.clients.quorum or len(asked), len(asked))
        answers = await _ask(fleet, asked, quorum, returns, check)
        for name in sorted(asked):
            if name not in answers:
                log.warning("going on without %s in %s (%s)", name, asked[name].function, asked[name].label)
                fleet.inexact(f"the client {name} was lost, and rounds went on without it")
            yield answers.get(name)

    async def hand_over(self, fleet: Fleet, weights: Blob) -> None:
        asked = {name: Task("keep", KeepArgs(weights=weights), client=name) for name in self.totals}
        answers = await _ask(fleet, asked, self.config.clients.quorum or len(asked), Nothing)
        for name in sorted(asked.keys() - answers.keys()):
            log.warning("%s is not connected, and did not receive the final model", name)


async def find_sites(config: FLConfig, fleet: Fleet, recalled: Mapping[str, Any] | None) -> Sites:
    """A resumed run knows its sites already, and needs only a quorum of them."""
    if recalled:
        present = await fleet.clients(config.clients.quorum or len(recalled), list(recalled))
        if len(present) < len(recalled):
            await fleet.pause(REDIAL_SECONDS)
        return Sites(config, {name: Totals.model_validate(totals) for name, totals in sorted(recalled.items())})
    names = await fleet.clients(config.client_count)
    if len(names) > config.client_count:
        raise InputError(f"clients.count is {config.client_count}, but {len(names)} have joined: {', '.join(names)}")
    asked = {name: Task("describe", _held(config, "train"), client=name) for name in names}
    totals = dict(sorted((await _ask(fleet, asked, len(names), Totals)).items()))
    for name in names[1:]:
        if totals[name].shape != totals[names[0]].shape:
            first, other = list(totals[names[0]].shape), list(totals[name].shape)
            raise InputError(f"the samples of {names[0]} have the shape {first}, but those of {name} have {other}")
    return Sites(config, totals)


async def _ask(
    fleet: Fleet, tasks: Mapping[str, Task], quorum: int, returns: type[R], check: Check[R] | None = None
) -> dict[str, R]:
    """Short of a quorum, wait for clients to return and ask them again: their answers will be the same."""
    answers: dict[str, R] = {}
    missing, able = list(tasks), set(tasks)
    while True:
        results = [result async for result in fleet.try_map((tasks[name] for name in missing), returns, check)]
        for name, result in zip(missing, results, strict=True):
            if not isinstance(result, Lost):
                answers[name] = result
            elif result.error:  # it would fail again
                able.remove(name)
                if len(able) < quorum:
                    raise result.error
                log.warning("%s", result.error)
        if len(answers) >= quorum:
            return answers
        missing = await fleet.clients(quorum - len(answers), sorted(able - answers.keys()))


def _held(config: FLConfig, split: Split, known: Totals | None = None) -> Held:
    return Held(split=split, seed=config.seed, holdout=config.clients.holdout, known=known)
