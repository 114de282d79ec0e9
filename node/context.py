"""What a task sees of its node, and the bounded caches behind it."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fednode.core import arrays, cache
from fednode.core.config import Hardware
from fednode.core.contract import Site
from fednode.core.values import Blob
from fednode.node.allowed import Allowed

T = TypeVar("T")

Fetch = Callable[[Blob], Iterable[bytes]]  # raises Disconnected if the coordinator is gone

BLOB_BYTES = 64 * 2**20
BLOBS = 4
OBJECTS = 16


class Recent:
    """A cache of the entries used last. Each is made once, however many threads ask."""

    def __init__(self, entries: int, max_bytes: float = float("inf")) -> None:
        self._entries, self._max_bytes = entries, max_bytes
        self._lock = threading.Lock()
        self._cells: OrderedDict[Hashable, _Cell] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], T], size: int = 0) -> T:
        with self._lock:
            cell = self._cells.setdefault(key, _Cell(size))
            self._cells.move_to_end(key)
            while len(self._cells) > 1 and self._too_full():
                self._cells.popitem(last=False)
        with cell.lock:
            if not cell.value:
                cell.value.append(make())
        value: T = cell.value[0]
        return value

    def clear(self) -> None:
        with self._lock:
            self._cells.clear()

    def _too_full(self) -> bool:
        return len(self._cells) > self._entries or sum(cell.size for cell in self._cells.values()) > self._max_bytes


@dataclass
class _Cell:
    size: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: list[Any] = field(default_factory=list)  # empty until made


@dataclass
class NodeState:
    """What all the tasks of a node share."""

    hardware: Hardware
    device: str
    allowed: Allowed
    site: Site | None
    host: str = "127.0.0.1"
    blobs: Recent = field(default_factory=lambda: Recent(BLOBS, BLOB_BYTES))
    objects: Recent = field(default_factory=lambda: Recent(OBJECTS))


class TaskContext:
    def __init__(self, node: NodeState, slot: Recent, fetch: Fetch) -> None:
        self.hardware, self.device, self.site = node.hardware, node.device, node.site
        self.load, self.module, self.host = node.allowed.load, node.allowed.module, node.host
        self.made: dict[Blob, bytes] = {}
        self.reasons: list[str] = []
        self.fetch_seconds = 0.0
        self._node, self._slot, self._fetch = node, slot, fetch

    def read(self, blob: Blob) -> arrays.Arrays:
        start = time.perf_counter()
        if blob in self.made:
            found = arrays.from_bytes(self.made[blob])
        elif blob.mapped:
            found = self.cached(blob, lambda: arrays.map_file(cache.obtain(blob, lambda: self._fetch(blob))))
        else:
            found = self._node.blobs.get(blob, lambda: arrays.from_bytes(b"".join(self._fetch(blob))), blob.size)
        self.fetch_seconds += time.perf_counter() - start
        return found

    def share(self, shared: arrays.Arrays, *, mapped: bool = False) -> Blob:
        data = arrays.to_bytes(shared)
        blob = Blob.of(data, mapped)
        self.made[blob] = data
        return blob

    def cached(self, key: Hashable, make: Callable[[], T], *, per_slot: bool = False) -> T:
        return (self._slot if per_slot else self._node.objects).get(key, make)

    def inexact(self, reason: str) -> None:
        self.reasons.append(reason)
