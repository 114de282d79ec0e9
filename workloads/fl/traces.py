"""A user's table of client traits and online times. docs/simulation.md gives the format."""

import difflib
import hashlib
import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fednode.core.errors import InputError, suggest
from fednode.core.tables import Row, read_table

log = logging.getLogger(__name__)

MAX_BYTES = 64 * 2**20
TRAITS = {  # with what each must be
    "speed": ("above 0", lambda value: value > 0),
    "latency_ms": ("at least 0", lambda value: value >= 0),
    "bandwidth_mbps": ("above 0", lambda value: value > 0),
    "dropout": ("from 0 to 1", lambda value: 0 <= value <= 1),
}
COLUMNS = ("client", *TRAITS, "online_from", "online_until")

Window = tuple[int, float, float]  # client, from, until


class Trace:
    """Empty unless given traits or windows. What it does not say comes from the profiles."""

    def __init__(self, traits: dict[str, dict[int, float]] | None = None, windows: Sequence[Window] = ()) -> None:
        self._traits = {name: dict(sorted(values.items())) for name, values in sorted((traits or {}).items())}
        merged = _merged(windows)
        self.has_windows = bool(merged)
        self.digest = hashlib.sha256(json.dumps([self._traits, merged]).encode()).hexdigest()
        owners, self._from, self._until = np.array(merged, float).reshape(-1, 3).T
        self._period = self._until.max(initial=0)  # after the last window the trace repeats
        self._clients, self._firsts = np.unique(owners.astype(int), return_index=True)
        # A window that reaches the end runs on into its client's first window, if that starts at 0.
        first = self._firsts[np.searchsorted(self._clients, owners)]
        joined = (self._until == self._period) & (self._from[first] == 0)
        self._extra = np.where(joined, np.where(self._from == 0, math.inf, self._until[first]), 0)

    def override(self, trait: str, clients: np.ndarray, values: np.ndarray) -> np.ndarray:
        known = self._traits.get(trait)
        if not known:
            return values
        return np.array([known.get(client, value) for client, value in zip(clients.tolist(), values, strict=True)])

    def presence(
        self, clients: np.ndarray, now: float, wait: np.ndarray, stay: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`wait` and `stay`, replaced for the clients that have windows."""
        if not self.has_windows:
            return wait, stay
        into = now % self._period
        passed = np.where(self._until <= into, self._period, 0)  # such a window comes again in the next period
        own_wait = np.minimum.reduceat(np.maximum(self._from + passed - into, 0), self._firsts)
        own_stay = np.minimum.reduceat(self._until + passed + self._extra - into, self._firsts)
        place = np.searchsorted(self._clients, clients).clip(max=len(self._clients) - 1)
        listed = self._clients[place] == clients
        return np.where(listed, own_wait[place], wait), np.where(listed, own_stay[place], stay)


def _merged(windows: Sequence[Window]) -> list[Window]:
    merged: list[Window] = []
    for client, start, end in sorted(windows):
        if merged and merged[-1][0] == client and start <= merged[-1][2]:
            merged[-1] = client, merged[-1][1], max(end, merged[-1][2])
        else:
            merged.append((client, start, end))
    return merged


def read_trace(path: Path, count: int, names: Sequence[str] = ()) -> Trace:
    """`names` are those of private clients, which the table then uses instead of numbers."""
    header, rows = read_table(path, "client", MAX_BYTES)
    for column in header:
        if column not in COLUMNS:
            if meant := difflib.get_close_matches(column, COLUMNS, n=1):
                raise InputError(f"{path}: {column} is not a column of a trace; did you mean {meant[0]}?")
            log.warning("%s: ignoring the column %s; a trace has %s", path, column, ", ".join(COLUMNS))
    traits: dict[str, dict[int, float]] = {}
    windows = []
    for row in rows:
        client = _client(row, count, names)
        for name in TRAITS.keys() & row.cells.keys():
            value, (wanted, allows) = row.number(name), TRAITS[name]
            if not allows(value):
                raise InputError(f"{row.place}: {name} is {value:g}, but should be {wanted}")
            if traits.setdefault(name, {}).setdefault(client, value) != value:
                raise InputError(f"{row.place}: an earlier line gives this client another {name}")
        if given := {"online_from", "online_until"} & row.cells.keys():
            if len(given) < 2 or not 0 <= row.number("online_from") < row.number("online_until"):
                raise InputError(f"{row.place}: a window needs 0 <= online_from < online_until, in seconds")
            windows.append((client, row.number("online_from"), row.number("online_until")))
    if not (traits or windows):
        raise InputError(f"{path} has a header but no values")
    return Trace(traits, windows)


def _client(row: Row, count: int, names: Sequence[str]) -> int:
    if "client" not in row.cells:
        raise InputError(f"{row.place}: the client is missing")
    if names:
        if row.cells["client"] not in names:
            raise InputError(
                f"{row.place}: no client is called {row.cells['client']}; {suggest(row.cells['client'], names)}"
            )
        return names.index(row.cells["client"])
    number = row.number("client")
    if not (number.is_integer() and 0 <= number < count):
        raise InputError(f"{row.place}: client is {number:g}, but clients are numbered from 0 to {count - 1}")
    return int(number)
