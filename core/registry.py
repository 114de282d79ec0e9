"""The installed workloads."""

from functools import cache
from importlib.metadata import entry_points

from fednode.core.contract import Workload
from fednode.core.errors import InputError, suggest

GROUP = "fednode.workloads"


@cache
def names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def find(name: str, source: str = "config") -> Workload:
    if name not in names():
        raise InputError(f"{source}: the workload {name} is not installed; {suggest(name, names())}")
    return _load(name)


@cache
def _load(name: str) -> Workload:
    workload: Workload = entry_points(group=GROUP)[name].load()
    return workload
