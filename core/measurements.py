"""A hardware report as data. Reading one needs no torch."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, ValidationError

from fednode.core import documents
from fednode.core.address import host_name
from fednode.core.cache import cache_folder
from fednode.core.errors import InputError

log = logging.getLogger(__name__)

FILE = "hardware.json"
MAX_BYTES = 16 * 2**20


class _Data(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Point(_Data):
    batch: PositiveInt
    seconds: PositiveFloat  # the median call, after warming up
    compile_seconds: float  # what the warm-up calls took beyond that
    peak_memory: int  # bytes above what was in use before


class Curve(_Data):
    operation: str
    device: str
    precision: str
    unit: str
    work: PositiveFloat
    points: list[Point]
    form: str = ""  # which of several ways to do the operation
    skipped: str = ""  # why larger batches are missing

    def rates(self) -> list[float]:
        """Units a second."""
        return [self.work * point.batch / point.seconds for point in self.points]

    def rate_at(self, batch: int) -> float:
        """Interpolated on logarithmic scales, and flat beyond the ends."""
        sizes = [point.batch for point in self.points]
        return float(np.exp(np.interp(np.log(batch), np.log(sizes), np.log(self.rates()))))


class Report(_Data):
    format: Literal[1] = 1
    host: str
    date: str
    machine: dict[str, str]
    curves: list[Curve]


def read_report(path: Path) -> Report:
    """From a report's folder or its JSON file."""
    path = path / FILE if path.is_dir() else path
    try:
        return Report.model_validate_json(documents.read_text(path, MAX_BYTES))
    except ValidationError as error:
        raise InputError(f"{path} is not a hardware report: {error.errors()[0]['msg']}") from None


def stored_path() -> Path:
    """By host, because the machines of a cluster often share a home folder."""
    return cache_folder() / "hardware" / f"{host_name()}.json"


def stored_report() -> Report | None:
    try:
        return read_report(stored_path()) if stored_path().exists() else None
    except InputError as error:
        log.warning("%s", error)
        return None


def crossover(first: Curve, second: Curve) -> int | None:
    """The batch size from which `second` is faster at every larger one measured. None if it does not end ahead."""
    if not (first.points and second.points):
        return None
    found = None
    for batch in sorted({point.batch for point in (*first.points, *second.points)}, reverse=True):
        if second.rate_at(batch) <= first.rate_at(batch):
            break
        found = batch
    return found
