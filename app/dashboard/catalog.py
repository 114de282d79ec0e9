"""The runs in a folder. A name from a request becomes a path here, and nowhere else."""

import itertools
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from aiohttp import web

from fednode.coordinator import folder
from fednode.coordinator.web.activity import ACTIVITY, PLAN, compact
from fednode.coordinator.web.view import RunView, Summary, summarise
from fednode.core import documents
from fednode.core.errors import InputError
from fednode.core.finished import BASELINES
from fednode.dashboard.checking import is_inside, leaves
from fednode.dashboard.processes import OWN_FILES, REQUEST, STOPPED, RunProcesses, output_of
from fednode.studies.groups import seed_groups

MAX_DEPTH = 3  # of folders, as in STUDY/SWEEP/RUN
MAX_FOLDERS = 5000  # that one listing looks into
KEPT_VIEWS = 64
MAX_FILES = 5000  # that the form may choose from
SILENT_SECONDS = 8  # a live run writes each second
STATISTICS = "stats.json"

_NEW_NAME = re.compile(r"\w[\w.+-]{0,63}", re.ASCII)
_READ = (
    *(folder.RECORD, folder.CONFIG, folder.METRICS, folder.RESULT, BASELINES, folder.CHECKPOINTS, folder.LOCK),
    *(ACTIVITY, PLAN, *OWN_FILES),
)


class RunCatalog:
    def __init__(self, root: Path, processes: RunProcesses) -> None:
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot use {root} as a folder of runs: {error.strerror}") from None
        if (root / folder.RECORD).exists():
            raise InputError(f"{root} is a run; give the folder that holds it")
        self.root = root.resolve()
        self._processes = processes
        self._views = lru_cache(KEPT_VIEWS)(self._open)

    def runs(self) -> list[Summary]:
        """Newest first."""
        found = []
        for path, _ in self._folders():
            with suppress(web.HTTPNotFound, OSError):
                if _is_run(path):
                    found.append(self.summary(self._name(path)))
        return sorted(found, key=lambda summary: (-summary["changed"], summary["name"]))

    def summary(self, name: str) -> Summary:
        return self._with_process_state(name, summarise(self._path(name)))

    def view(self, name: str) -> RunView:
        self._path(name)
        return self._views(name)

    def config(self, name: str) -> Any:
        """As plain values: loading it would import its workload."""
        return documents.read(self._path(name) / (folder.CONFIG if self.has_begun(name) else REQUEST))

    def has_begun(self, name: str) -> bool:
        return (self._path(name) / folder.RECORD).exists()

    def statistics_names(self) -> list[str]:
        """Of the folders that `fednode stats` has written."""
        return sorted(self._name(path) for path, names in self._folders() if STATISTICS in names and path != self.root)

    def statistics(self, name: str) -> bytes:
        path = self.root / name / STATISTICS
        with suppress(OSError, ValueError):
            if _is_plain(name) and is_inside(path, self.root) and path.is_file():
                return path.read_bytes()
        raise web.HTTPNotFound(text="there are no such statistics in this folder")

    def files(self) -> list[str]:
        """Those that are no part of a run, nearest first."""
        found = (self._name(path / name) for path, names in self._folders() for name in sorted(names))
        return list(itertools.islice(found, MAX_FILES))

    def groups(self, names: Sequence[str]) -> list[dict[str, Any]]:
        """The finished runs, grouped so that those in a group differ only in their seeds."""
        grouped = seed_groups([self._path(name) for name in names])
        return [{"label": label, "runs": [self._name(run.path) for run in runs]} for label, runs in grouped]

    def differences(self, names: Sequence[str]) -> list[dict[str, Any]]:
        """Each key that is not the same in all of these runs, with its value in each, or None."""
        configs = [self._settings(name) for name in names]
        rows = {key: [config.get(key) for config in configs] for key in itertools.chain(*configs)}
        return [{"key": key, "values": values} for key, values in rows.items() if len(set(values)) > 1]

    def _settings(self, name: str) -> dict[str, str]:
        """Each dotted key's value as text. Empty for a run that has not begun, or whose config is damaged."""
        try:
            config = documents.read(self._path(name) / folder.CONFIG)
        except InputError:
            return {}
        return {key: value if isinstance(value, str) else compact(value) for key, value in leaves(config)}

    def name_problem(self, name: Any) -> str:
        """What is wrong with this name for a new run. None or an empty one asks for `new_name`."""
        if name is None or name == "":
            return ""
        if not isinstance(name, str) or not _NEW_NAME.fullmatch(name):
            return "a name is up to 64 letters, digits, dots, dashes and underscores"
        path = self.root / name
        never_began = (path / REQUEST).exists() and not (path / folder.RECORD).exists()  # so it may be tried again
        is_taken = path.is_symlink() or (path.exists() and not never_began) or self._processes.is_alive(name)
        return f"{name} exists already" if is_taken else ""

    def new_name(self, stem: str) -> str:
        stem = re.sub(r"\W", "-", stem, flags=re.ASCII)[:40].strip("-") or "run"
        candidates = (f"{stem}-{number}" for number in itertools.count(1))
        return next(name for name in candidates if not self.name_problem(name) and not (self.root / name).exists())

    def _path(self, name: str) -> Path:
        path = self.root / name
        with suppress(OSError, ValueError):
            if _is_plain(name) and all(is_inside(path / entry, self.root) for entry in _READ) and _is_run(path):
                return path
        raise web.HTTPNotFound(text="there is no such run in this folder")

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _folders(self) -> Iterator[tuple[Path, list[str]]]:
        """Each with the names of its files. Runs are not looked into, and links are not followed."""
        waiting = [self.root]
        for path in itertools.islice(waiting, MAX_FOLDERS):
            with suppress(OSError):
                if _is_run(path):
                    yield path, []
                    continue
                with os.scandir(path) as listing:
                    entries = [entry for entry in listing if entry.name[0] != "." and not entry.is_symlink()]
                yield path, [entry.name for entry in entries if entry.is_file()]
                if len(path.relative_to(self.root).parts) < MAX_DEPTH:
                    waiting += [Path(entry) for entry in entries if entry.is_dir()]

    def _open(self, name: str) -> RunView:
        return RunView(self.root / name, lambda summary: self._with_process_state(name, summary))

    def _with_process_state(self, name: str, summary: Summary) -> Summary:
        path = self.root / name
        child = self._processes.find(name)
        alive = self._processes.is_alive(name)
        record_time = _modified(path / folder.RECORD)
        last_write = max(record_time, _modified(path / folder.METRICS), _modified(path / ACTIVITY))
        has_written = bool(record_time) and not (child and last_write < child.started)  # since its last start
        status = summary["status"]
        if child and alive and child.stopping:
            status = "stopping"
        elif alive and not has_written:
            status = "starting"
        elif not has_written:
            status = "interrupted" if (path / STOPPED).exists() else "failed"
        elif status == "running" and time.time() - last_write > SILENT_SECONDS:
            status = "silent"
        summary |= {"name": name, "status": status, "changed": record_time or _modified(path / REQUEST)}
        summary["can_stop"] = alive and status != "finished"
        summary["can_resume"] = not alive and status in ("interrupted", "failed", "silent")
        if status in ("starting", "failed") and (child or not record_time):
            summary["output"] = output_of(path)
        return summary


def _is_run(path: Path) -> bool:
    """Also one that was started from the page, and has not begun."""
    return (path / folder.RECORD).is_file() or (path / REQUEST).is_file()


def _is_plain(name: str) -> bool:
    parts = name.split("/")
    return len(parts) <= MAX_DEPTH and not any(part[:1] in ("", ".") for part in parts)


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
