"""Runs, grouped so that those in a group differ only in their seeds."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fednode.coordinator import folder
from fednode.core import experiment
from fednode.core.errors import InputError
from fednode.core.meanings import Meaning, recorded_meanings
from fednode.finished.results import Run

log = logging.getLogger(__name__)

Rows = list[dict[str, Any]]
Settings = dict[str, Any]  # by dotted key


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[Rows]  # one for each seed
    meanings: dict[str, Meaning]  # a setting may change a unit, as the game or delta does


@dataclass(frozen=True)
class Comparison:
    groups: list[Group]
    unit: str
    headline: list[str]


@dataclass(frozen=True)
class _FinishedRun:
    run: Run
    seed: int
    settings: Settings  # all else that decides the result
    derived: frozenset[str]  # the keys among them that may have been `auto`


def gather(paths: Sequence[Path]) -> Comparison:
    """A path is a run, or a folder with runs anywhere below it."""
    members = list(_finished(paths))
    records = [member.run.record for member in members]
    if not records:
        raise InputError("none of these runs has finished")
    workloads = sorted({record["workload"] for record in records})
    if len(workloads) > 1:
        raise InputError(f"these are runs of different workloads: {', '.join(workloads)}")
    grouped = _grouped(members)
    kept = {run.path for _, runs in grouped for run in runs}
    for member in members:
        if member.run.path not in kept:
            log.warning("leaving out %s, which repeats another run", member.run.path)
    groups = [
        Group(label, list(map(_rows_to_the_end, runs)), recorded_meanings(runs[0].record)) for label, runs in grouped
    ]
    headline = list(dict.fromkeys(name for record in records for name in record["headline"]))
    return Comparison(groups, records[0]["unit"], headline)


def seed_groups(paths: Sequence[Path]) -> list[tuple[str, list[Run]]]:
    """The groups that `gather` makes of these runs, with their labels. What it leaves out or refuses is in none."""
    members = []
    for path in paths:
        with suppress(InputError, KeyError):
            if Run(path).status == "finished":
                members.append(_described(Run(path)))
    return _grouped(members)


def _grouped(members: Sequence[_FinishedRun]) -> list[tuple[str, list[Run]]]:
    """Each setting's label, and its first run of each seed."""
    found: dict[str, tuple[Settings, dict[int, Run]]] = {}
    for member, settings in zip(members, _distinguishing_settings(members), strict=True):
        _, seeds = found.setdefault(repr(settings), (settings, {}))
        seeds.setdefault(member.seed, member.run)
    labels = _labels([settings for settings, _ in found.values()])
    return [(label, list(seeds.values())) for label, (_, seeds) in zip(labels, found.values(), strict=True)]


def _rows_to_the_end(run: Run) -> Rows:
    """The table takes its figures from the last row, so an earlier one must not stand in for it."""
    rows = run.metrics
    if not rows or rows[-1]["step"] != run.record["step"]:
        raise InputError(f"{run.path / folder.METRICS} lacks the run's last step; leave this run out, or repeat it")
    return rows


def _finished(paths: Sequence[Path]) -> Iterator[_FinishedRun]:
    for path in dict.fromkeys(run.resolve() for given in paths for run in _runs_in(given)):
        run = Run(path)
        if run.status == "finished":
            yield _described(run)
        else:
            log.warning("leaving out %s, whose status is %s", path, run.status)


def _described(run: Run) -> _FinishedRun:
    config = folder.read_config(run.path)
    keys = list(experiment.settings(config))
    settings = {name: value for name, value, _ in keys if name != "seed"}
    for name in [name for name, value in settings.items() if value == "own" and f"{name}.name" in settings]:
        settings[name] = settings.pop(f"{name}.name")  # a user's function goes by its name
    inputs = run.record["inputs"]  # a config names these files, but does not say what was in them
    settings |= {name: inputs[name][:8] for name in inputs if name == "trace" or name.startswith("module ")}
    return _FinishedRun(run, config.seed, settings, frozenset(name for name, _, default in keys if default == "auto"))


def _distinguishing_settings(members: Sequence[_FinishedRun]) -> list[Settings]:
    """What `auto` derived may differ between seeds, so such keys count only if they alone tell two runs apart."""
    full = [member.settings for member in members]
    brief = [
        {name: value for name, value in member.settings.items() if name not in member.derived} for member in members
    ]

    def distinct(settings: list[Settings]) -> int:
        return len({(member.seed, repr(run_settings)) for member, run_settings in zip(members, settings, strict=True)})

    return full if distinct(full) > distinct(brief) else brief


def _runs_in(path: Path) -> list[Path]:
    runs = sorted(record.parent for record in path.rglob(folder.RECORD) if (record.parent / folder.CONFIG).exists())
    if not runs:
        raise InputError(f"{path} is not a run, and holds none")
    return runs


def _labels(settings: list[Settings]) -> list[str]:
    """The keys that differ."""
    names = dict.fromkeys(name for run_settings in settings for name in run_settings)
    varied = [
        name
        for name in names
        if len({repr(run_settings[name]) for run_settings in settings if name in run_settings}) > 1
    ]
    return [
        ", ".join(f"{name}={run_settings[name]}" for name in varied if name in run_settings) or "all"
        for run_settings in settings
    ]
