"""Arrays that a machine computes once and keeps in its cache."""

import inspect
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from fednode.core import arrays, cache, files, seeds


def place(name: str, code: Iterable[ModuleType], settings: str) -> Path:
    """It moves with each release, and when the settings or the source of these modules change."""
    fingerprint = seeds.derive(version("fednode"), settings, *map(inspect.getsource, code))
    return cache.cache_folder() / "games" / f"{name}-{fingerprint}"


def stored(name: str, code: Iterable[ModuleType], settings: str, make: Callable[[], arrays.Arrays]) -> arrays.Arrays:
    path = place(name, code, settings)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write(path, arrays.to_bytes(make()))
    return arrays.map_file(path)
