"""What `fednode bench hardware` can time. A workload adds its own through `Workload.operations`."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Operation:
    name: str
    prepare: Callable[[str, str, int], Callable[[], object]]  # from device, precision and batch size to the call
    unit: str = "samples"
    work: float = 1.0  # units done for each item of the batch
    in_each_precision: bool = True
    on_cpu: bool = True
    on_gpu: bool = True
    lengthy: bool = False  # a quick report leaves it out, unless it is asked for by name
    form: str = ""  # tells apart operations of one name, which the report compares


@dataclass(frozen=True)
class Typical:
    """The operation on which a config will spend its time, for choosing a device."""

    operation: str
    batch: int
    copies: int  # independent batches, which CPU cores share out and a GPU takes together
