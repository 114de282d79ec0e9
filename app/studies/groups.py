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
    found: dict[str, tuple[dict[str, Any], dict[int, Rows]]] = {}
    records, resolved = [], set[str]()
    for path in dict.fromkeys(run.resolve() for given in paths for run in _runs_in(given)):
        run, config = api.load(path), api.stored_config(path)
        if run.status != "finished":
            log.warning("leaving out %s, whose status is %s", path, run.status)
            continue
        records.append(run.record)
        settings = {name: value for name, value, _ in experiment.settings(config) if name != "seed"}
        settings |= {name: digest[:8] for name, digest in run.record["inputs"].items() if name == "trace"}
        resolved |= {name for name, _, default in experiment.settings(config) if default == "auto"}
        seeds = found.setdefault(repr(settings), (settings, {}))[1]
        if config.seed in seeds:
            log.warning("leaving out %s, which repeats another run", path)
        seeds.setdefault(config.seed, run.metrics)
    if not records:
        raise InputError("none of these runs has finished")
    if len(workloads := sorted({record["workload"] for record in records})) > 1:
        raise InputError(f"these are runs of different workloads: {', '.join(workloads)}")
    labels = _labels([settings for settings, _ in found.values()], resolved)
    groups = [Group(label, list(seeds.values())) for label, (_, seeds) in zip(labels, found.values(), strict=True)]
    headline = list(dict.fromkeys(name for record in records for name in record["headline"]))
    return Comparison(groups, records[0]["unit"], headline)


def _runs_in(path: Path) -> list[Path]:
    runs = sorted(record.parent for record in path.rglob(folder.RECORD) if (record.parent / folder.CONFIG).exists())
    if not runs:
        raise InputError(f"{path} is not a run, and holds none")
    return runs


def _labels(settings: list[dict[str, Any]], resolved: set[str]) -> list[str]:
    """The keys that differ. Those that `auto` may have derived from others are named only where they must be."""
    names = dict.fromkeys(name for own in settings for name in own)
    varied = [name for name in names if len({repr(own[name]) for own in settings if name in own}) > 1]

    def written(shown: list[str]) -> list[str]:
        return [", ".join(f"{name}={own[name]}" for name in shown if name in own) or "all" for own in settings]

    brief = written([name for name in varied if name not in resolved])
    return brief if len(set(brief)) == len(settings) else written(varied)
