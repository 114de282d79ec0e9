"""Runs, grouped so that those in a group differ only in their seeds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fednode import api
from fednode.coordinator import folder
from fednode.core import experiment
from fednode.core.errors import InputError

log = logging.getLogger(__name__)

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[Rows]  # one for each seed


@dataclass(frozen=True)
class Comparison:
    groups: list[Group]
    unit: str
    headline: list[str]


def gather(paths: Sequence[Path]) -> Comparison:
    """A path is a run, or a folder with runs anywhere below it."""
    records, runs, resolved = [], [], set[str]()
    for path in dict.fromkeys(run.resolve() for given in paths for run in _runs_in(given)):
        run, config = api.load(path), api.stored_config(path)
        if run.status != "finished":
            log.warning("leaving out %s, whose status is %s", path, run.status)
            continue
        records.append(run.record)
        settings = {name: value for name, value, _ in experiment.settings(config) if name != "seed"}
        settings |= {name: digest[:8] for name, digest in run.record["inputs"].items() if name == "trace"}
        resolved |= {name for name, _, default in experiment.settings(config) if default == "auto"}
        runs.append((run, config.seed, settings))
    if not records:
        raise InputError("none of these runs has finished")
    if len(workloads := sorted({record["workload"] for record in records})) > 1:
        raise InputError(f"these are runs of different workloads: {', '.join(workloads)}")
    # What `auto` derived may differ between seeds, so such keys count only if they alone tell two runs apart.
    brief = [{name: value for name, value in settings.items() if name not in resolved} for _, _, settings in runs]
    apart = len({(seed, repr(own)) for _, seed, own in runs}) > len(
        {(run[1], repr(own)) for run, own in zip(runs, brief, strict=True)}
    )
    found: dict[str, tuple[dict[str, Any], dict[int, Rows]]] = {}
    for (run, seed, full), short in zip(runs, brief, strict=True):
        seeds = found.setdefault(repr(full if apart else short), (full if apart else short, {}))[1]
        if seed in seeds:
            log.warning("leaving out %s, which repeats another run", run.path)
        seeds.setdefault(seed, run.metrics)
    labels = _labels([settings for settings, _ in found.values()])
    groups = [Group(label, list(seeds.values())) for label, (_, seeds) in zip(labels, found.values(), strict=True)]
    headline = list(dict.fromkeys(name for record in records for name in record["headline"]))
    return Comparison(groups, records[0]["unit"], headline)


def _runs_in(path: Path) -> list[Path]:
    runs = sorted(record.parent for record in path.rglob(folder.RECORD) if (record.parent / folder.CONFIG).exists())
    if not runs:
        raise InputError(f"{path} is not a run, and holds none")
    return runs


def _labels(settings: list[dict[str, Any]]) -> list[str]:
    """The keys that differ."""
    names = dict.fromkeys(name for own in settings for name in own)
    varied = [name for name in names if len({repr(own[name]) for own in settings if name in own}) > 1]
    return [", ".join(f"{name}={own[name]}" for name in varied if name in own) or "all" for own in settings]
