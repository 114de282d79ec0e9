"""The run folder: its lock, run.json and config.yaml. Each write leaves it in a state that resumes."""

import fcntl
import io
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from ruamel.yaml import YAML

from fednode.core import experiment, files
from fednode.core.config import Config
from fednode.core.errors import InputError
from fednode.core.loading import load_config

FORMAT = 1

CONFIG = "config.yaml"
RECORD = "run.json"
METRICS = "metrics.jsonl"
RESULT = "result.safetensors"
CURVES = "curves.png"
CHECKPOINTS = "checkpoints"
BLOBS = "checkpoints/blobs"
TENSORBOARD = "tensorboard"
PRIVATE = "private"  # only its owner can read it
JOURNAL = "journal"  # within that, with a folder for each step since the last checkpoint
LOCK = ".lock"

_NEEDED_TO_RESUME = {
    "status": str,
    "step": int,
    "steps": int,
    "inexact_reasons": list,
    "numerics": dict,
    "inputs": dict,
}

RESERVE_BYTES = 256 * 1024  # held in the lock file, so that a full disk can still be recorded


def new_id(name: str) -> str:
    """What nodes know a run by. It begins with the folder's name, so that people at a site can tell runs apart."""
    stem = re.sub(r"[^\w.=+-]+", "-", name, flags=re.ASCII).lstrip(".=+-")[:80] or "run"
    return f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


def read_record(path: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads((path / RECORD).read_bytes())
        newer = record["format"] > FORMAT
    except OSError:
        raise InputError(f"{path} is not a run folder: it has no readable {RECORD}") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path / RECORD} is damaged, or not fednode's") from None
    if newer:
        raise InputError(f"{path} has format {record['format']}; upgrade fednode to open it")
    return record


def read_config(path: Path, overrides: Sequence[str] = ()) -> Config:
    """From config.yaml, which is refused if an edit has made it another experiment."""
    record = read_record(path)
    config = _moved(load_config(path / CONFIG), path, record)
    recorded = _recorded_config(path, record)
    edit = experiment.first_edit(recorded, config) if recorded else ""
    if edit:
        raise InputError(
            f"{path / CONFIG} has been edited: {edit}. Undo that; to try the new setting, run a copy of the file"
        )
    return _moved(load_config(path / CONFIG, overrides), path, record) if overrides else config


def _recorded_config(path: Path, record: dict[str, Any]) -> Config | None:
    """The config of the run's last start. The first release recorded none."""
    if "config" not in record:
        return None
    try:
        return _moved(load_config(dict(record["config"])), path, record)
    except (InputError, TypeError, ValueError) as error:
        raise InputError(f"{path / RECORD} is damaged ({error})") from None


def _moved(config: Config, path: Path, record: dict[str, Any]) -> Config:
    return config.moved(Path(record["folder"]), path.resolve()) if record.get("folder") else config


class RunFolder:
    """Held by one coordinator at a time. Nothing visible is written before `begin`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record: dict[str, Any] = {}
        self.stored: Config | None = None
        self._made = [folder for folder in (path, *path.parents) if not folder.exists()]
        try:
            self._lock = self._acquire()
        except OSError as error:
            raise InputError(f"cannot use {path} as a run folder: {error.strerror}") from None
        try:
            if (path / RECORD).exists():
                self.record = read_record(path)
                self._check_record()
                self.stored = read_config(path)
        except InputError:
            self._lock.close()
            raise
        self.id = str(self.record.get("id") or new_id(path.resolve().name))

    def _check_record(self) -> None:
        for name, kind in _NEEDED_TO_RESUME.items():
            if not isinstance(self.record.get(name), kind):
                raise InputError(f"{self.path / RECORD} is damaged: its entry {name} is missing or of the wrong type")

    def has_finished(self, config: Config) -> bool:
        """Whether the run has finished at this config's length."""
        if self.stored is None or self.record["status"] != "finished":
            return False
        return not experiment.lengthened(_recorded_config(self.path, self.record) or self.stored, config)

    def _acquire(self) -> BinaryIO:
        self.path.mkdir(parents=True, exist_ok=True)
        names = {entry.name for entry in self.path.iterdir()}
        if RECORD in names:
            read_record(self.path)
        elif any(not _may_precede_a_run(name, LOCK in names) for name in names):
            raise InputError(f"{self.path} holds files that are not a run; choose another --out")
        lock = (self.path / LOCK).open("ab", buffering=0)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            raise InputError(f"another coordinator is using {self.path}") from None
        return lock

    def begin(self, config: Config, **entries: Any) -> None:
        for leftover in self.path.rglob(f"*{files.PARTIAL}"):
            leftover.unlink()
        self._lock.truncate(0)
        self._lock.write(bytes(RESERVE_BYTES))
        writer = YAML(typ="safe", pure=True)
        text = io.BytesIO()
        writer.default_flow_style = False
        writer.representer.sort_base_mapping_type_on_output = False
        entries["config"] = config.model_dump(mode="json")
        writer.dump(entries["config"], text)
        if self.stored and "config" not in self.record:  # or after a kill, the new length would pass for the old
            self.update(config=self.stored.model_dump(mode="json"))
        files.write(self.path / CONFIG, text.getvalue())
        if config.paths() or config.module_path:
            entries["folder"] = str(self.path.resolve())
        self.update(format=FORMAT, id=self.id, workload=config.workload, **entries)

    def update(self, **entries: Any) -> None:
        record = self.record | entries
        if record != self.record:
            files.write(self.path / RECORD, json.dumps(record, indent=2).encode() + b"\n")
            self.record = record

    def release_reserve(self) -> None:
        self._lock.truncate(0)

    def close(self) -> None:
        """A run that never began leaves nothing behind."""
        self.release_reserve()
        if not os.path.lexists(self.path / RECORD):
            for name in (CHECKPOINTS, PRIVATE):
                shutil.rmtree(self.path / name, ignore_errors=True)
            for name in (CONFIG, LOCK):
                (self.path / name).unlink(missing_ok=True)
            with suppress(OSError):
                for made in self._made:
                    made.rmdir()
        self._lock.close()


def _may_precede_a_run(name: str, locked: bool) -> bool:
    """A coordinator that was killed before it wrote run.json leaves its lock, and perhaps a little more."""
    left_over = name in (CONFIG, CHECKPOINTS, PRIVATE) or name.endswith(files.PARTIAL)
    return name[0] == "." or name == "lost+found" or (locked and left_over)
