"""What a workload's tools get of a run.

`Workload.tools` names a module with any of `evaluate`, `export`, `predict` and `play`. Each takes a `Finished`,
and as keyword arguments those flags of its command that it understands. If the module also has `result_of(run)`,
which makes the result from `run.state()`, they work on unfinished runs too, and with `--best`. For `eval --listen`
it needs `async evaluate_on_fleet(run, fleet)`; that fleet holds the blobs of `run.state()`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from fednode.core.arrays import Arrays
from fednode.core.config import Config
from fednode.core.contract import Context

BASELINES = "baselines.csv"  # in a run folder: a workload writes it, and the dashboard shows it

# Student's t at 97.5 %, for 1 to 4 degrees of freedom.
_T_QUANTILES = (12.706, 4.303, 3.182, 2.776)


@dataclass(frozen=True)
class Finished:
    path: Path
    config: Config
    inputs: Mapping[str, Any]  # `Plan.inputs`
    result: Arrays
    context: Context  # of this process, on the CPU; it reads the checkpoint's blobs too
    state: Callable[[], Any]  # the driver's, from the latest checkpoint; None if there is none
    best: bool  # whether `result` is the best so far, and not the latest


@dataclass(frozen=True)
class SavedModel:
    """NAME.safetensors and NAME.json, away from their run. `predict` takes one in place of a `Finished`."""

    path: Path  # of the JSON file
    description: Mapping[str, Any]
    result: Arrays
    context: Context


def mean_with_interval(name: str, values: Sequence[float]) -> dict[str, float]:
    """The mean, and the ends of its 95 % confidence interval if there are at least two values."""
    mean = fmean(values)
    degrees = len(values) - 1
    if degrees == 0:
        return {f"mean_{name}": mean}
    if degrees <= len(_T_QUANTILES):
        t = _T_QUANTILES[degrees - 1]
    else:
        t = 1.96 + 2.372 / degrees + 2.823 / degrees**2 + 2.556 / degrees**3
    half = t * stdev(values) / math.sqrt(len(values))
    return {f"mean_{name}": mean, "interval_low": mean - half, "interval_high": mean + half}
