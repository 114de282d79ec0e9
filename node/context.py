"""What a task sees of its node, and the bounded caches behind it."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from fednode.core import arrays, cache
from fednode.core.config import Hardware
from fednode.core.contract import Site
from fednode.core.lazy import AnyArray, AnyArrays
from fednode.core.values import Blob
from fednode.node.allowed import AllowedModules

T = TypeVar("T")

Fetch = Callable[[Blob], Iterable[bytes]]  # raises Disconnected if the coordinator is gone

BLOB_BYTES = 64 * 2**20
BLOBS = 4
OBJECTS = 16


class LruCache:
    """A cache of the entries used last. Each is made once, however many threads ask."""

    def __init__(self, entries: int, max_bytes: float = float("inf")) -> None:
        self._max_entries = entries
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._by_key: OrderedDict[Hashable, _CacheEntry] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], T], size: int = 0) -> T:
        with self._lock:
            entry = self._by_key.setdefault(key, _CacheEntry(size))
            self._by_key.move_to_end(key)
            while len(self._by_key) > 1 and self._too_full():
                self._by_key.popitem(last=False)
        with entry.lock:
            if not entry.value:
                entry.value.append(make())
        value: T = entry.value[0]
        return value

    def clear(self) -> None:
        with self._lock:
            self._by_key.clear()

    def _too_full(self) -> bool:
        return (
            len(self._by_key) > self._max_entries
            or sum(entry.size for entry in self._by_key.values()) > self._max_bytes
        )


@dataclass
class _CacheEntry:
    size: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: list[Any] = field(default_factory=list)  # empty until made


@dataclass
class NodeState:
    """What all the tasks of a node share."""

    hardware: Hardware
    device: str
    allowed: AllowedModules
    site: Site | None
    host: str = "127.0.0.1"
    blobs: LruCache = field(default_factory=lambda: LruCache(BLOBS, BLOB_BYTES))
    by_role: dict[str, LruCache] = field(default_factory=dict)
    objects: LruCache = field(default_factory=lambda: LruCache(OBJECTS))


class TaskContext:
    def __init__(self, node: NodeState, slot: LruCache, fetch: Fetch, beside_gpu: bool = False) -> None:
        self.hardware = node.hardware.beside_gpu() if beside_gpu else node.hardware
        self.device = "cpu" if beside_gpu else node.device
        self.site = node.site
        self.host = node.host
        self.load = node.allowed.load
        self.module = node.allowed.module
        self.new_blobs: dict[Blob, bytes] = {}
        self.inexact_reasons: list[str] = []
        self.fetch_seconds = 0.0
        self._node = node
        self._slot_cache = slot
        self._fetch = fetch

    def read(self, blob: Blob, role: str = "") -> arrays.Arrays:
        start = time.perf_counter()
        if blob in self.new_blobs:
            found = arrays.from_bytes(self.new_blobs[blob])
        elif blob.mapped:
            found = self.cached(blob, lambda: arrays.map_file(self._file_of(blob)))
        else:
            held = self._node.by_role.setdefault(role, LruCache(1)) if role else self._node.blobs
            found = held.get(blob, lambda: arrays.from_bytes(b"".join(self._fetch(blob))), blob.size)
        self.fetch_seconds += time.perf_counter() - start
        return found

    def read_lazily(self, blob: Blob) -> AnyArrays:
        start = time.perf_counter()
        found = self.cached(("lazily", blob), lambda: arrays.open_file(self._file_of(blob)))
        self.fetch_seconds += time.perf_counter() - start
        return found

    def map_privately(self, blob: Blob) -> arrays.Arrays:
        start = time.perf_counter()
        path = self._file_of(blob)
        self.fetch_seconds += time.perf_counter() - start
        return arrays.map_file(path, copy_on_write=True)

    def share(self, shared: Mapping[str, AnyArray], *, mapped: bool = False) -> Blob:
        data = arrays.to_bytes(shared)
        blob = Blob.of(data, mapped)
        self.new_blobs[blob] = data
        return blob

    def cached(self, key: Hashable, make: Callable[[], T], *, per_slot: bool = False) -> T:
        return (self._slot_cache if per_slot else self._node.objects).get((self.device, key), make)

    def inexact(self, reason: str) -> None:
        self.inexact_reasons.append(reason)

    def _file_of(self, blob: Blob) -> Path:
        """In the machine's cache. What this context has shared itself is nowhere else yet."""
        return cache.obtain(blob, lambda: [self.new_blobs[blob]] if blob in self.new_blobs else self._fetch(blob))
