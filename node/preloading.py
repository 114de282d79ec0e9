"""What the parent of several nodes loads before it forks, so that they share its pages."""

import gc
import importlib

from fednode.core import numerics
from fednode.core.contract import Workload


def preload(workload: Workload | None) -> None:
    """The workload's task module, whose `warm_up` is called if it has one; or what most workloads need."""
    gc.disable()  # it would spend a fifth of the import looking at modules
    if workload:
        getattr(importlib.import_module(workload.tasks), "warm_up", lambda: None)()
        numerics.describe((*workload.libraries, *workload.lazy_libraries))
    else:
        importlib.import_module("torch")
        importlib.import_module("numba").njit(lambda: None)()  # most of numba loads with its first function
        numerics.describe(("torch", "numba"))
    gc.freeze()  # or each child's collector would write to every shared object
    gc.enable()
