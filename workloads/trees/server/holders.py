"""Those whom the driver asks: private sites, or groups of simulated clients."""

import logging
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from fednode.core.arrays import Arrays
from fednode.core.contract import Fleet, Shard, Task
from fednode.core.errors import InputError
from fednode.workloads.federation.inventory import ClientInventory
from fednode.workloads.federation.messages import Samples, Split
from fednode.workloads.federation.sums.fixed_point import add_into, can_add
from fednode.workloads.federation.sums.messages import Offer
from fednode.workloads.trees import messages as m
from fednode.workloads.trees.config import TreesConfig

log = logging.getLogger(__name__)

POOLED = ""  # in place of a site's name
ROWS_FOR_A_GROUP = 50_000  # past two groups; with fewer, its histograms take longer to send than to make


class SiteLost(Exception):
    """A site whose rows are in the growing trees has not answered."""


@dataclass(frozen=True)
class Holders:
    inventory: ClientInventory[TreesConfig]

    @property
    def splits(self) -> tuple[Split, ...]:
        return ("train", "validation", "test") if self.inventory.config.evaluation.validation else ("train", "test")

    def group_count(self) -> int:
        """Sums are exact, so simulated clients may be grouped to suit the fleet."""
        config = self.inventory.config
        if config.private:
            return 0
        nodes = config.nodes.count if isinstance(config.nodes.count, int) else 1
        rows = sum(totals.train for totals in self.inventory.totals)
        return min(nodes * max(1, config.hardware.parallel_clients), config.client_count, 2 + rows // ROWS_FOR_A_GROUP)

    async def create_groups(self, fleet: Fleet) -> int:
        """Of neighbouring clients, with about as many rows in each. Returns their number."""
        population = self.inventory.population
        if not (wanted := self.group_count()):
            return 0
        sizes = population.sizes(np.arange(self.inventory.config.client_count))
        clients = np.flatnonzero(sizes)
        middles = (sizes.cumsum() - sizes / 2)[clients] / sizes.sum()
        groups = np.split(clients, np.flatnonzero(np.diff((middles * wanted).astype(int))) + 1)
        held_out = [part.samples for split in self.splits[1:] for part in population.parts(split, by_client=False)]
        shards = {
            _shard(index): m.Held(parts=[population.training_samples(group), *held_out[index :: len(groups)]])
            for index, group in enumerate(groups)
        }
        await fleet.create(shards)
        return len(groups)

    def parts_of(self, client: int, splits: Iterable[Split]) -> list[Samples]:
        found = (self.inventory.population.own_part(split, client) for split in splits)
        return [part.samples for part in found if part]

    def task_at(self, client: int, function: str, args: m.Held) -> Task:
        """Its label is the client's name."""
        return Task(function, args, self.inventory.name_of(client), client=self.inventory.population.holder(client))

    async def total(self, question: m.Question, label: str, groups: int, fleet: Fleet) -> Arrays:
        """Over all holders. Lost sites are waited for."""
        tasks = self._tasks(question, label, groups)
        return (await self.inventory.population.total(fleet, tasks, everyone=True)).arrays

    async def answers(self, question: m.Question, label: str, groups: int, fleet: Fleet) -> dict[str, Arrays]:
        """Of at least a quorum of the sites, by name. Simulated clients and a secure sum give only the total."""
        config = self.inventory.config
        if config.privacy.secure_sum or not config.private:
            return {POOLED: await self.total(question, label, groups, fleet)}
        tasks = self._tasks(question, label, groups)
        return {str(task.client): words async for task, words in self.gathered(tasks, fleet)}

    async def gathered(self, tasks: list[Task], fleet: Fleet) -> AsyncIterator[tuple[Task, Arrays]]:
        """Without the tasks of lost sites."""
        asked = iter(tasks)
        async for offer in self.inventory.population.gather(fleet, tasks, Offer, _check_offer):
            task = next(asked)
            if offer:
                yield task, offer.words

    def _tasks(self, question: m.Question, label: str, groups: int) -> list[Task]:
        if groups:
            return [Task("answer", m.Asked(question=question), label, _shard(index)) for index in range(groups)]
        tasks = []
        for client, name in enumerate(self.inventory.names):
            args = m.AnswerArgs(parts=self.parts_of(client, self.splits), question=question)
            tasks.append(Task("answer", args, label, client=name))
        return tasks


class Round:
    """A tree is grown from the rows of one set of sites: those that answer its first question."""

    def __init__(self, holders: Holders, number: int, groups: int, fleet: Fleet) -> None:
        self._holders = holders
        self._number = number
        self._groups = groups
        self._fleet = fleet
        self._members: list[str] = []

    async def ask(self, question: m.Question, label: str) -> Arrays:
        """Raises `SiteLost`, after which the trees must start again. All sites are asked, so any quorum will do."""
        answers = await self._holders.answers(question, f"round {self._number}, {label}", self._groups, self._fleet)
        self._members = self._members or list(answers)
        if lost := [name for name in self._members if name not in answers]:
            log.warning("growing the trees of round %d again, without %s", self._number, ", ".join(lost))
            remaining = [name for name in self._members if name in answers]
            has_quorum = len(remaining) >= (self._holders.inventory.config.clients.quorum or 0)
            self._members = remaining if has_quorum else list(answers)
            raise SiteLost
        return added({name: answers[name] for name in self._members})


def added(answers: Mapping[str, Arrays]) -> Arrays:
    if len(answers) == 1:
        return next(iter(answers.values()))
    total: Arrays = {}
    for site, arrays in answers.items():
        if not can_add(total, arrays):
            raise InputError(f"the answer of {site} cannot be added to those of the sites before it")
        add_into(total, arrays)
    return total


def _check_offer(task: Task, offer: Offer) -> None:
    if not offer.words or any(array.dtype.kind != "i" for array in offer.words.values()):
        raise ValueError("it is not counts and sums")


def _shard(index: int) -> Shard:
    return Shard(kind="ClientGroup", index=index)
