"""The coordinator's side of `fednode stats`."""

import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from fednode.core.arrays import Arrays
from fednode.core.contract import Fleet, Task
from fednode.core.errors import InputError
from fednode.workloads.federation.config import FederatedConfig, Terms
from fednode.workloads.federation.data.files import TABLE_ENDINGS
from fednode.workloads.federation.data.reading import Reading, Vocabulary
from fednode.workloads.federation.figures.counts import Sparse
from fednode.workloads.federation.inventory import take_inventory
from fednode.workloads.federation.messages import Samples, Split
from fednode.workloads.federation.sites.asking import ask
from fednode.workloads.federation.sites.population import agree_on_names
from fednode.workloads.federation.stats import report
from fednode.workloads.federation.stats.messages import CountArgs, SumArgs
from fednode.workloads.federation.stats.summary import Summariser, centres_and_scales
from fednode.workloads.federation.sums import fixed_point
from fednode.workloads.federation.sums.messages import Offer
from fednode.workloads.federation.sums.opening import secure_total

MOST_CLIENTS = 1000
POOLED = ""  # in place of a client's name


@dataclass(frozen=True)
class _Clients:
    config: FederatedConfig
    parts: Mapping[str, list[Samples]]  # by name
    reading: Reading
    vocabulary: Vocabulary

    async def measured(self, function: str, args: SumArgs, fleet: Fleet) -> AsyncIterator[tuple[str, Arrays]]:
        """Each client's arrays, unless a secure sum hides them, and then the pooled ones."""
        private = self.config.private
        tasks = {
            name: Task(function, args.replace(parts=parts), name, client=name if private else None)
            for name, parts in self.parts.items()
        }
        if private and self.config.privacy.secure_sum:
            yield POOLED, (await secure_total(fleet, tasks, len(tasks))).arrays
            return
        pooled: Arrays = {}
        async for name, offer in self._offers(tasks, fleet):
            if not fixed_point.can_add(pooled, offer.words):
                raise InputError(f"the samples of {name} differ in shape from those of {next(iter(tasks))}")
            fixed_point.add_into(pooled, offer.words)
            yield name, fixed_point.decoded(offer.words)
        yield POOLED, fixed_point.decoded(pooled)

    async def _offers(self, tasks: Mapping[str, Task], fleet: Fleet) -> AsyncIterator[tuple[str, Offer]]:
        if self.config.private:
            for entry in sorted((await ask(fleet, tasks, len(tasks), Offer)).items()):
                yield entry
        else:
            names = iter(tasks)
            async for offer in fleet.map(tasks.values(), Offer):
                yield next(names), offer


async def statistics(config: FederatedConfig, fleet: Fleet) -> dict[str, bytes]:
    clients = await (_sites(config, fleet) if config.private else _simulated(config, fleet))
    args = SumArgs(parts=[], reading=clients.reading, vocabulary=clients.vocabulary)
    sums = {name: arrays async for name, arrays in clients.measured("sum_values", args, fleet)}
    means, deviations = centres_and_scales(sums[POOLED]["moments"])
    args = CountArgs(**vars(args), means=means, deviations=deviations)
    cells = {name: Sparse.of(arrays["cells"]) async for name, arrays in clients.measured("count_values", args, fleet)}

    summarise = Summariser(clients.vocabulary, clients.reading, sums[POOLED], cells[POOLED].dense())
    summaries = {name: summarise(sums[name], cells[name].dense()) for name in sums}
    found = {"pooled": summaries.pop(POOLED), "sites": summaries}
    return {"stats.json": json.dumps(found, indent=2).encode() + b"\n", **report.files(found)}


async def _sites(config: FederatedConfig, fleet: Fleet) -> _Clients:
    reading = config.reading.replace(keeps_missing=True)
    terms = Terms(secure_sum=config.privacy.secure_sum, group=config.client_count)
    by_site = await agree_on_names(config, fleet, reading, terms)
    vocabulary = next(iter(by_site.values())).vocabulary
    return _Clients(config, {name: [samples] for name, samples in by_site.items()}, reading, vocabulary)


async def _simulated(config: FederatedConfig, fleet: Fleet) -> _Clients:
    dataset = config.paths().get("training.dataset", "")
    if dataset.lower().endswith(TABLE_ENDINGS) and not config.training.table.text:
        config = config.edited("training.table.fill_missing", True)
    _check_count(config)
    inventory = await take_inventory(config, fleet, {}, survey_labels=False)
    config = inventory.config
    _check_count(config)
    splits: list[Split] = ["train", "test"]
    if config.reading.validation:
        splits.append("validation")
    parts = {}
    for client in range(config.client_count):
        own = [inventory.population.own_part(split, client) for split in splits]
        if own[0]:
            parts[inventory.name_of(client)] = [part.samples for part in own if part]
    return _Clients(config, parts, config.reading, inventory.vocabulary)


def _check_count(config: FederatedConfig) -> None:
    if config.clients.count != "auto" and config.client_count > MOST_CLIENTS:
        raise InputError(f"there are {config.client_count:,} clients, but statistics are for at most {MOST_CLIENTS:,}")
