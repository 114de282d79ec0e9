"""Everything before the first round: data, clients, the model's profile and the `auto` choices."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fednode.core import seeds
from fednode.core.contract import Fleet, Memory, Plan, Task
from fednode.core.errors import InputError
from fednode.core.modules import is_reference
from fednode.workloads.fl import grouping
from fednode.workloads.fl import messages as m
from fednode.workloads.fl.config import FLConfig, Synthetic, Training
from fednode.workloads.fl.data import datasets, layout
from fednode.workloads.fl.driver import FederatedDriver
from fednode.workloads.fl.populations import Partitioned, Population, Synthesised
from fednode.workloads.fl.sites import find_sites
from fednode.workloads.fl.traces import Trace, read_trace
from fednode.workloads.fl.world import World
from fednode.workloads.nets.settings import Descent

log = logging.getLogger(__name__)

EVALUATION_BYTES = {"cpu": 4 * 2**20, "cuda": 2**28, "mps": 2**28}  # of activations in one batch


async def prepare(config: FLConfig, fleet: Fleet, recalled: Mapping[str, Any]) -> FederatedDriver:
    training, device = config.training, config.hardware.device
    inputs: dict[str, Any] = {}
    names: list[str] = []
    population: Population
    if config.private:
        population = await find_sites(config, fleet, recalled.get("sites"))
        parts, names, shared = list(population.totals.values()), list(population.totals), 0
        inputs["sites"] = {name: totals.model_dump() for name, totals in population.totals.items()}
    else:
        population, totals, shared = await _simulated_clients(config, fleet)
        parts, inputs["data set"] = [totals], totals.digest
    trace = read_trace(Path(config.clients.trace), config.client_count, names) if config.clients.trace else Trace()
    model = _model_spec(training, parts)
    inputs |= {
        "trace": trace.digest,
        "model input": model.model_dump(include={"shape", "classes", "mean", "std"}),
    }

    profile = await fleet.call(Task("probe", m.BuildArgs(model=model, seed=config.seed), "the model"), m.Profile)
    _check_model(training, profile)
    synthetic = isinstance(training.dataset, Synthetic)  # then all clients are alike, and may be many
    largest = int(population.sizes(np.arange(1 if synthetic else config.client_count)).max())
    batch = min(training.batch_size, largest)
    fuse, micro_batch = await _group_and_micro_batch(config, fleet, model, profile, batch)
    horizon = training.rounds if training.horizon == "auto" else training.horizon

    resolved = training.model_copy(update={"fuse": fuse, "micro_batch": micro_batch, "horizon": horizon})
    config = config.edited("training", resolved)
    group = 1 if profile.unfused_because else min(fuse, config.per_round)
    on_host = grouping.client_bytes(profile, min(batch, micro_batch)) * group if device == "cpu" else 0
    made = 4 * math.prod(model.shape) * largest * group if synthetic else 0
    memory = Memory(
        shared=shared,
        driver=10 * profile.weight_bytes,
        per_task=on_host + made + 5 * profile.weight_bytes,
        tasks=-(-config.per_round // group),
        advice="lower training.batch_size, training.micro_batch or training.fuse",
    )
    plan = Plan(
        config,
        training.rounds,
        "round",
        "samples",
        ("test_accuracy", "test_loss", "train_loss"),
        memory,
        inputs,
    )
    evaluation_batch = max(1, EVALUATION_BYTES[device] // profile.activation_bytes)
    local = _local(training, micro_batch)
    return FederatedDriver(
        plan, config, population, World(config, trace), model, local, group, horizon, evaluation_batch
    )


async def _simulated_clients(config: FLConfig, fleet: Fleet) -> tuple[Population, m.Totals, int]:
    """With the data set's totals, and its size in bytes."""
    dataset, count = config.training.dataset, config.client_count
    if isinstance(dataset, Synthetic):
        train, test = count * dataset.samples_per_client, dataset.test_samples
        totals = m.Totals(
            shape=dataset.shape,
            classes=dataset.classes,
            train=train,
            test=test,
            sums=(),
            squares=(),
            digest="",
        )
        return Synthesised(dataset, config.seed), totals, 0
    if is_reference(dataset):  # a user's function may need torch, so a node calls it
        blob = (await fleet.call(Task("load", m.LoadArgs(reference=dataset), dataset), m.Loaded)).data
        arrays = await fleet.read(blob)
    else:
        arrays = datasets.load(dataset, config.training.data_dir)
        blob = fleet.share(arrays, mapped=True)
    totals = layout.totals(arrays, blob.digest)
    if count > totals.train:
        raise InputError(f"clients.count is {count:,}, but {dataset} has only {totals.train:,} training samples")
    owners = config.clients.partition.owners(arrays["y_train"], count, seeds.generator(config.seed, "partition"))
    return Partitioned(blob, owners, count, totals.test), totals, blob.size


def _model_spec(training: Training, parts: Sequence[m.Totals]) -> m.ModelSpec:
    shape = parts[0].shape
    if (training.random_crop or training.random_flip) and len(shape) != 3:
        raise InputError(f"training.random_crop and random_flip need images, but a sample has the shape {list(shape)}")
    mean, std = layout.statistics(parts) if training.normalize and parts[0].sums else ((), ())
    classes = max(2, *(part.classes for part in parts))
    return m.ModelSpec(
        architecture=training.model_architecture,
        norm=training.norm,
        shape=shape,
        classes=classes,
        mean=mean,
        std=std,
    )


def _check_model(training: Training, profile: m.Profile) -> None:
    name = training.model_architecture
    if profile.has_batch_norm and training.batch_size == 1:
        raise InputError(f"training.batch_size is 1, but {name} has batch norm, which needs two samples")
    if profile.unfused_because:
        if training.activation_checkpointing:
            raise InputError(
                f"training.activation_checkpointing needs a model that fuses, but {profile.unfused_because}"
            )
        log.info("%s trains unfused, one client at a time, because %s", name, profile.unfused_because)


async def _group_and_micro_batch(
    config: FLConfig, fleet: Fleet, model: m.ModelSpec, profile: m.Profile, batch: int
) -> tuple[int, int]:
    training, device = config.training, config.hardware.device
    micro_batch = training.batch_size if training.micro_batch == "auto" else training.micro_batch
    group = 1 if profile.unfused_because and training.fuse == "auto" else training.fuse
    if group == "auto":
        group = grouping.auto_group(profile, config.per_round, min(batch, micro_batch), device)

    async def fits(clients: int, part: int) -> bool:
        clients = 1 if profile.unfused_because else min(clients, config.per_round)
        args = m.TrialArgs(model=model, local=_local(training, part).replace(batch_size=batch), clients=clients)
        return (await fleet.call(Task("trial", args, f"{clients} clients"), m.Trial)).fits

    # A host that runs out of memory kills the process, so there the run's estimate stands in for a trial.
    return (group, micro_batch) if device == "cpu" else await grouping.shrunk_to_fit(training, group, micro_batch, fits)


def _local(training: Training, micro_batch: int) -> m.Local:
    shared = training.model_dump(include={"momentum", "weight_decay", "max_grad_norm", "activation_checkpointing"})
    return m.Local(
        descent=Descent(micro_batch=micro_batch, **shared),
        batch_size=training.batch_size,
        epochs=training.local_epochs,
        steps=training.local_steps,
        random_crop=training.random_crop,
        random_flip=training.random_flip,
    )
