"""One run as the dashboard sees it: its folder, and whatever its server knows better."""

import csv
import importlib
import io
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fednode.coordinator import folder
from fednode.coordinator.status import Row
from fednode.coordinator.steplog import read_rows
from fednode.coordinator.web.activity import ACTIVITY, PLAN, Activity, compact
from fednode.coordinator.web.curves import Curves
from fednode.core import registry
from fednode.core.errors import InputError
from fednode.core.finished import BASELINES
from fednode.core.tables import as_text

SPEED_ROWS = 12  # the last of the thinned rows, which give the present speed
CSV_CHUNK_BYTES = 64 * 1024
RECORDED = (  # the entries of run.json that are passed on
    *("id", "status", "error", "workload", "step", "steps", "unit", "work", "elapsed"),
    *("headline", "figures", "meanings", "early_end", "digest", "exact", "inexact_reasons"),
)

Summary = dict[str, Any]


def summarise(run: Path) -> Summary:
    """From run.json, which is as new as the last checkpoint."""
    try:
        record = folder.read_record(run) if (run / folder.RECORD).exists() else {}
    except InputError as error:
        record = {"status": "failed", "error": str(error)}
    summary: Summary = {"name": run.name, "status": "starting", "step": 0, "unit": "step", "figures": {}}
    summary |= {"headline": list(record.get("figures", ()))}
    return _within_steps(summary | {name: record[name] for name in RECORDED if name in record})


def _within_steps(summary: Summary) -> Summary:
    """The planned steps may be an estimate that falls short."""
    with suppress(KeyError, TypeError):
        summary["steps"] = max(summary["steps"], summary["step"])
    return summary


class RunView:
    def __init__(self, path: Path, amend: Callable[[Summary], Summary], activity: Activity | None = None) -> None:
        """`amend` corrects the summary. Without `activity`, that is read from the folder too."""
        self.path = path
        self._amend = amend
        self._activity = activity
        self._curves = Curves(path / folder.METRICS)

    def read(self) -> tuple[dict[str, str], list[str]]:
        """The parts `summary`, `plan` and `activity`, and the thinned rows, all as JSON texts."""
        summary = self._amend(summarise(self.path))  # first, so that a run that has ended has all its rows
        rows = self._curves.rows()
        if latest := self._curves.latest():
            summary = _within_steps(summary | {"step": latest["step"], "elapsed": latest["elapsed"]})
            summary["figures"] = {name: latest[name] for name in summary["headline"] if name in latest}
            summary |= _speed(summary, [json.loads(row) for row in rows[-SPEED_ROWS:]])
        summary["has_baselines"] = summary["status"] == "finished" and (self.path / BASELINES).is_file()
        return {"summary": compact(summary), "plan": self._part(PLAN), "activity": self._part(ACTIVITY)}, rows

    def csv(self) -> Iterator[bytes]:
        """Every row of metrics.jsonl, in chunks."""
        columns: dict[str, None] = {"step": None}
        for row in read_rows(self.path):
            columns |= dict.fromkeys(row)
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(map(as_text, columns))
        for row in read_rows(self.path):
            writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in map(row.get, columns))
            if text.tell() > CSV_CHUNK_BYTES:
                yield _take_bytes(text)
        yield _take_bytes(text)

    def baselines(self) -> list[dict[str, Any]]:
        """The rows of baselines.csv."""
        try:
            with (self.path / BASELINES).open(encoding="utf-8", newline="") as file:
                return [_baseline(row) for row in csv.DictReader(file)]
        except (OSError, ValueError, KeyError, TypeError, csv.Error):
            raise InputError(f"this run has no readable {BASELINES}") from None

    def explore(self, query: Mapping[str, str]) -> Any:
        """The workload's answer to a question about the result."""
        summary = summarise(self.path)
        if summary["status"] != "finished" or not (self.path / folder.RESULT).is_file():
            raise InputError("a run can be explored once it has finished")
        explorer = registry.find(summary["workload"]).explorer
        if not explorer:
            raise InputError(f"the workload {summary['workload']} has no explorer")
        return importlib.import_module(explorer).explore(self.path / folder.RESULT, query)

    def _part(self, name: Path) -> str:
        if self._activity:
            return self._activity.texts.get(name, "null")
        try:
            return compact(json.loads((self.path / name).read_bytes()))
        except (OSError, ValueError):
            return "null"


def _baseline(row: dict[str, str]) -> dict[str, Any]:
    names = {role: row.pop(role).removeprefix("'") for role in ("model", "site")}  # as `as_text` wrote them
    return names | {"figures": {name: float(cell) for name, cell in row.items() if cell and math.isfinite(float(cell))}}


def _speed(summary: Summary, recent: list[Row]) -> Summary:
    start = recent[0] if len(recent) > 1 else {"step": 0, "elapsed": 0}
    steps = recent[-1]["step"] - start["step"]
    seconds = recent[-1]["elapsed"] - start["elapsed"]
    if steps <= 0 or seconds <= 0:
        return {}
    work = sum(row.get(summary.get("work", "")) or 0 for row in recent) / len(recent)
    seconds_left = None
    if summary["status"] == "running":
        steps_left = max(summary.get("steps", 0) - summary["step"], 0)
        seconds_left = round(steps_left * seconds / steps, 1)
    return {"throughput": work * steps / seconds, "seconds_left": seconds_left}


def _take_bytes(text: io.StringIO) -> bytes:
    chunk = text.getvalue().encode(errors="replace")
    text.seek(0)
    text.truncate()
    return chunk
