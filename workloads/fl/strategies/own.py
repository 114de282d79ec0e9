"""A user's strategy."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from fednode.core.arrays import Arrays
from fednode.core.errors import InputError
from fednode.workloads.fl.own import OwnFunction
from fednode.workloads.fl.reports import Report
from fednode.workloads.fl.strategies.base import Averaging, moved


class Own(OwnFunction, Averaging):
    """`function(weights, reports, state)` returns what to add to the weights, and may keep arrays in `state`."""

    apart: ClassVar[bool] = True

    def apply(self, function: Callable[..., Any], weights: Arrays, reports: list[Report], state: Arrays) -> Arrays:
        steps = function({name: array.copy() for name, array in weights.items()}, reports, state)
        if not isinstance(steps, Mapping):
            raise InputError(f"{self.name} returned a {type(steps).__name__}, not a dict of arrays")
        for name, step in steps.items():
            if name not in weights or np.shape(step) != weights[name].shape:
                raise InputError(f"{self.name} returned {name} of shape {list(np.shape(step))}, which no weight has")
        self.settle(state)
        return moved(weights, dict(steps))
