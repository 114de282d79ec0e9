"""The arguments and results of the tasks. The driver imports this, so it needs no torch."""

from typing import Literal

import numpy as np

from fednode.core.arrays import Arrays
from fednode.core.values import Blob, Record
from fednode.workloads.fl.config import Synthetic
from fednode.workloads.nets.settings import Descent

Split = Literal["train", "test"]


class ModelSpec(Record):
    """The model, and how raw samples become its input."""

    architecture: str
    norm: str
    shape: tuple[int, ...]  # of one sample; images are [C, H, W]
    classes: int
    mean: tuple[float, ...]  # per channel; empty if samples go in as they are
    std: tuple[float, ...]


class Totals(Record):
    """What is known of a data set without any of its samples."""

    shape: tuple[int, ...]
    classes: int
    train: int
    test: int
    sums: tuple[float, ...]  # per channel, over the training images
    squares: tuple[float, ...]
    digest: str


class Dealt(Record):
    """Samples of the shared data set, for several holders."""

    data: Blob
    split: Split
    indices: np.ndarray  # all holders' samples, one holder after another
    sizes: list[int]


class Generated(Record):
    recipe: Synthetic
    seed: int
    split: Split
    holders: list[int]
    sizes: list[int]


class Held(Record):
    """The private data of the node that runs the task."""

    split: Split
    seed: int
    holdout: float
    known: Totals | None = None  # what it was when the run began


Samples = Dealt | Generated | Held


class LoadArgs(Record):
    reference: str


class Loaded(Record):
    data: Blob


class BuildArgs(Record):
    model: ModelSpec
    seed: int


class Profile(Record):
    weight_bytes: int
    activation_bytes: int  # per sample
    has_batch_norm: bool
    unfused_because: str


class Built(Record):
    weights: Blob


class Local(Record):
    """How a client trains."""

    descent: Descent
    batch_size: int
    epochs: int
    steps: int | None
    random_crop: int
    random_flip: bool


class TrialArgs(Record):
    model: ModelSpec
    local: Local
    clients: int


class Trial(Record):
    fits: bool


class Assignment(Record):
    """What a group of clients is to do in a round."""

    model: ModelSpec
    local: Local
    rate: float
    seed: int
    round: int
    clients: list[int]  # largest first


class TrainArgs(Assignment):
    weights: Blob
    samples: Samples


class Update(Record):
    """What a group of clients learned."""

    change: Arrays  # of the weights: the mean over the group's finite updates, weighted by samples held
    weight: int  # those clients' samples
    loss_sum: float  # over the samples that those clients trained on
    trained: int  # how many samples that was
    non_finite: int  # clients left out


class EvaluateArgs(Record):
    model: ModelSpec
    weights: Blob
    batch_size: int
    samples: Samples


class Score(Record):
    loss_sum: float
    correct: int
    samples: int


class KeepArgs(Record):
    weights: Blob
