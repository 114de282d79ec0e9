"""What one client sends back, where a method needs the clients apart."""

from fednode.core.arrays import Arrays
from fednode.core.values import Blob, Record


class Report(Record):
    client: int
    samples: int  # that it holds
    trained: int  # samples that it trained on, each pass counted
    steps: float  # gradient steps, each counted by how far momentum carried it
    loss: float  # the mean over those samples
    rms_loss: float
    change: Arrays  # of the shared weights and buffers
    packed: Arrays = {}  # noqa: RUF012  # the trainable part of `change`, while it is compressed
    control: Arrays = {}  # noqa: RUF012  # the change of SCAFFOLD's variate
    kept: Blob | None = None  # its state for later rounds


class Reports(Record):
    finite: list[Report]
    non_finite: int  # clients left out
