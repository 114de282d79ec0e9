"""The one form that every data set takes, and the checks on the way there.

A data set is `x_train`, `y_train`, `x_test` and `y_test`. Samples are uint8 or float32, images are
[C, H, W], and labels are integers from 0. No message here quotes a sample, since it may be private.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fednode.core.arrays import Arrays
from fednode.core.errors import ShareableInputError
from fednode.core.schema import canonical
from fednode.workloads.fl.messages import Totals

NAMES = ("x_train", "y_train", "x_test", "y_test")
MAX_CLASSES = 100_000
CHANNELS = (1, 2, 3, 4)
BLOCK_VALUES = 2**18  # summed at a time


def from_function(given: Any, source: str) -> Arrays:
    """A mapping of the four names, or the four arrays in that order."""
    if isinstance(given, list | tuple) and len(given) == len(NAMES):
        given = dict(zip(NAMES, given, strict=True))
    if not isinstance(given, Mapping):
        raise ShareableInputError(f"{source} should return {', '.join(NAMES)}, as a tuple or a dict")
    return standard(given, source)


def standard(given: Mapping[str, Any], source: str, splits: Sequence[str] = ("train", "test")) -> Arrays:
    named = {canonical(name): name for name in given}
    arrays: Arrays = {}
    for split in splits:
        x_name, y_name = f"x_{split}", f"y_{split}"
        for name in (x_name, y_name):
            if name not in named:
                raise ShareableInputError(f"{source} has no {name}; a data set holds {', '.join(NAMES)}")
        x = _samples(np.asarray(given[named[x_name]]), f"{source}: {x_name}")
        y = _labels(np.asarray(given[named[y_name]]), f"{source}: {y_name}")
        if len(x) != len(y):
            raise ShareableInputError(f"{source}: {x_name} has {len(x)} samples, but {y_name} has {len(y)} labels")
        arrays |= {x_name: x, y_name: y}
    if "test" in splits and arrays["x_train"].shape[1:] != arrays["x_test"].shape[1:]:
        train, test = (list(arrays[name].shape[1:]) for name in ("x_train", "x_test"))
        raise ShareableInputError(f"{source}: training samples have the shape {train}, but test samples {test}")
    return arrays


def _samples(x: np.ndarray, place: str) -> np.ndarray:
    if x.dtype.kind not in "buif":
        raise ShareableInputError(f"{place} should hold numbers")
    if x.ndim == 0 or x.size == 0:
        raise ShareableInputError(f"{place} is empty")
    if x.dtype != np.uint8:
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, copy=False)
        if not np.isfinite(x).all():
            raise ShareableInputError(f"{place} holds values that are missing (NaN) or infinite")
    if x.ndim in (1, 3):
        return x[:, None]  # one feature, or one channel
    channels_last = x.ndim == 4 and x.shape[3] in CHANNELS and x.shape[1] not in CHANNELS
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2)) if channels_last else x


def _labels(y: np.ndarray, place: str) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise ShareableInputError(f"{place} has the shape {list(y.shape)}, but should hold one label per sample")
    if y.dtype.kind not in "buif" or not (np.isfinite(y) & (y >= 0) & (y.astype(float) % 1 == 0)).all():
        raise ShareableInputError(f"{place} should hold whole numbers from 0, one for each class")
    if len(y) and int(y.max()) >= MAX_CLASSES:
        raise ShareableInputError(f"{place} has a label past the limit of {MAX_CLASSES:,} classes")
    return y.astype(np.int32)


def totals(arrays: Arrays, digest: str) -> Totals:
    x = arrays["x_train"]
    sums = squares = np.zeros(x.shape[1] if x.ndim == 4 else 0)
    rows = max(1, BLOCK_VALUES // x[0].size)
    for start in range(0, len(x) if x.ndim == 4 else 0, rows):
        block = x[start : start + rows].astype(np.float64)
        sums, squares = sums + block.sum((0, 2, 3)), squares + np.einsum("nchw,nchw->c", block, block)
    return Totals(
        shape=x.shape[1:],
        classes=int(max(arrays["y_train"].max(), arrays["y_test"].max())) + 1,
        train=len(x),
        test=len(arrays["x_test"]),
        sums=tuple(sums.tolist()),
        squares=tuple(squares.tolist()),
        digest=digest,
    )


def statistics(parts: Sequence[Totals]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and standard deviation over all the parts' training images."""
    count = sum(part.train for part in parts) * math.prod(parts[0].shape[1:])
    mean = np.sum([part.sums for part in parts], 0) / count
    variance = np.sum([part.squares for part in parts], 0) / count - mean**2
    return tuple(mean.tolist()), tuple(np.sqrt(np.where(variance > 1e-12 * mean**2, variance, 1)).tolist())
