"""The config of federated learning."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, NonNegativeFloat, PositiveFloat, model_validator

from fednode.core.config import Config, locate
from fednode.core.errors import suggest
from fednode.core.modules import is_reference
from fednode.core.operations import Typical
from fednode.core.schema import Count, CountOrAuto, KeyProblem, Name, Scope, Section, canonical, choice, key
from fednode.workloads.fl.partitions import Iid, Partition
from fednode.workloads.fl.selection import Random, Selection
from fednode.workloads.fl.strategies import FedAvg, Strategy
from fednode.workloads.nets.settings import NetTraining

MODELS = ("simple_cnn", "light_cnn", "lenet", "mlp", "resnet18", "mobilenet_v2")
DATASETS = ("fashion_mnist", "mnist", "cifar10", "cifar100", "fashion_mnist_sample", "synthetic", "private")
MAX_CLIENTS = 10**8
MAX_PER_ROUND = 10**6
MAX_LOCAL_PASSES = 10**6  # epochs or steps


def _built_in(name: str, known: tuple[str, ...]) -> str | None:
    """`CIFAR-10` and `ResNet_18` are names too."""
    return {option.replace("_", ""): option for option in known}.get(canonical(name).replace("_", ""))


def _model(name: str) -> str:
    if found := _built_in(name, MODELS) or (is_reference(name) and name):
        return found
    raise ValueError(f"cannot be {name}, which is not module:function; {suggest(canonical(name), MODELS)}")


class Synthetic(Section):
    """Gaussian clusters, one per class. Each client's samples are made from the seed when they are needed."""

    kind: Literal["synthetic"] = "synthetic"
    shape: tuple[Count, ...] = key((32,), "Of one sample.", min_length=1, max_length=3)
    classes: int = key(10, "How many labels there are.", ge=2, le=10_000)
    samples_per_client: Count = key(20, "Training samples that each client holds.", le=10**7)
    test_samples: Count = key(1000, "The size of the test set.", le=10**7)


def _dataset(given: Any) -> Any:
    if isinstance(given, str) and _built_in(given, DATASETS) != "synthetic":
        if found := _built_in(given, DATASETS) or ((is_reference(given) or set(given) & set("./")) and given):
            return found
        raise ValueError(
            f"cannot be {given}, which is no path or module:function; {suggest(canonical(given), DATASETS)}"
        )
    if not isinstance(given, str | Mapping | Synthetic):
        raise ValueError(f"is {given!r:.40}, but should be a name, a path or module:function")
    return choice(Synthetic).func(given)  # type: ignore[call-arg]


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"is {list(bounds)}, but the lower bound comes first")
    return bounds


def _pair(given: Any) -> Any:
    if isinstance(given, bool) or not isinstance(given, int | float | list | tuple):
        raise ValueError(f"is {given!r:.40}, but should be a number or [LOW, HIGH]")
    if isinstance(given, list | tuple) and len(given) != 2:
        raise ValueError(f"has {len(given)} entries, but should be a number or [LOW, HIGH]")
    return (given, given) if isinstance(given, int | float) else given


Range = Annotated[tuple[NonNegativeFloat, NonNegativeFloat], BeforeValidator(_pair), AfterValidator(_ordered)]
PositiveRange = Annotated[tuple[PositiveFloat, PositiveFloat], BeforeValidator(_pair), AfterValidator(_ordered)]


class Training(NetTraining):
    spellings: ClassVar[Mapping[str, str]] = {"epochs": "rounds"}

    model_architecture: Annotated[str, AfterValidator(_model)] = key("simple_cnn", "A name, or module:function.")
    norm: Annotated[Literal["batch", "group"], Name] = key("batch", "The normalisation of resnet18 and mobilenet_v2.")
    dataset: Annotated[str | Synthetic, BeforeValidator(_dataset)] = key(
        "fashion_mnist", "A name, the path of an .npz file, or module:function."
    )
    data_dir: str | None = key(None, "A folder that already holds the data set's original files.", Scope.FLEET)
    normalize: bool = key(True, "Standardise each channel of images by the training set's statistics.")
    random_crop: int = key(0, "Pad training images by this many pixels and crop them back at random.", ge=0, le=256)
    random_flip: bool = key(False, "Mirror half of the training images.")
    rounds: Count = key(10, "The length of the run.", Scope.LENGTH)
    local_epochs: Count = key(1, "Passes over a client's samples in a round.", le=MAX_LOCAL_PASSES)
    local_steps: Count | None = key(None, "A fixed number of batches instead of epochs.", le=MAX_LOCAL_PASSES)
    batch_size: Count = key(64, "Samples in a client's gradient step.", le=2**31)
    learning_rate: float = key(0.01, "Of the clients' SGD.", ge=0)
    momentum: float = key(0.0, "Of the clients' SGD; it starts from zero each round.", ge=0, lt=1)
    weight_decay: float = key(0.0, "The L2 penalty's factor.", ge=0)
    fuse: CountOrAuto = key("auto", "The most clients trained as one network, in one task.")

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.local_steps and self.local_epochs != 1:
            raise KeyProblem("local_steps", "and training.local_epochs are both set; keep one")
        return self


class Clients(Section):
    count: Count | None = key(None, "Default: the file's nodes.count, else 10.", le=MAX_CLIENTS)
    per_round: Count | None = key(None, "Clients whose updates a round wants. Default: all.")
    partition: Partition = key(Iid(), "How samples are dealt out: iid, dirichlet or labels.")
    selection: Selection = key(Random(), "How a round's clients are chosen.")
    quorum: Count | None = key(None, "With private data: how many must answer. Default: all.", Scope.FLEET)
    holdout: float = key(0.2, "The share of a private file kept for testing if it has no test part.", gt=0, lt=1)
    devices: Annotated[Literal["instant", "servers", "laptops", "phones", "mixed"], Name] = key(
        "instant", "A profile of the clients' training speeds."
    )
    speed_range: PositiveRange | None = key(None, "Samples a second; replaces the profile's range.")
    availability: float = key(1.0, "The share of each period for which a client is online.", gt=0, le=1)
    availability_period: float = key(86400.0, "That period, in virtual seconds.", gt=0)
    dropout: float = key(0.0, "The chance that a selected client fails to answer.", ge=0, le=1)
    deadline: float | None = key(None, "Virtual seconds after which a round closes.", gt=0)
    over_selection: float = key(1.0, "Invite this many times per_round, and keep the first to answer.", ge=1, le=100)
    trace: str | None = key(None, "A table of clients' traits and online times.", Scope.FLEET)


class Network(Section):
    profile: Annotated[Literal["perfect", "good", "average", "poor", "mobile"], Name] = key(
        "good", "The clients' latency, bandwidth and packet loss."
    )
    latency_range: Range | None = key(None, "Milliseconds, one way; replaces the profile's range.")
    bandwidth_range: PositiveRange | None = key(None, "Mbit/s; replaces the profile's range.")
    packet_loss: float | None = key(None, "The share of packets lost; replaces the profile's.", ge=0, le=0.99)
    realtime: bool = key(False, "Also wait each round's virtual time out.", Scope.FLEET)


class FLConfig(Config):
    training: Training = Training()
    clients: Clients = Clients()
    strategy: Strategy = key(FedAvg(), "How updates become the next model.")
    network: Network = Network()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Fill in the clients now, while `nodes.count` is still the file's."""
        clients, training = self.clients, self.training
        count = clients.count or (10 if self.nodes.count == "auto" else self.nodes.count)
        per_round = clients.per_round or count
        if per_round > count:
            raise KeyProblem("clients.per_round", f"is {per_round}, but clients.count is {count}")
        if math.ceil(per_round * clients.over_selection) > MAX_PER_ROUND:
            raise KeyProblem("clients.per_round", f"is {per_round:,}; a round can invite at most {MAX_PER_ROUND:,}")
        if clients.quorum and not self.private:
            raise KeyProblem("clients.quorum", "is for training.dataset: private; simulated clients are never lost")
        if (clients.quorum or 0) > per_round:
            raise KeyProblem("clients.quorum", f"is {clients.quorum}, but a round has {per_round} clients")
        if clients.partition != Iid() and (self.private or isinstance(training.dataset, Synthetic)):
            raise KeyProblem("clients.partition", "does not apply: private and synthetic data are not dealt out")
        if self.private and training.fuse not in ("auto", 1):
            raise KeyProblem("training.fuse", "must be 1 with private data, where each client is its own node")
        fuse = 1 if training.fuse == "auto" and (self.private or clients.count is None) else training.fuse
        vars(self)["training"] = training.model_copy(update={"fuse": fuse})
        vars(self)["clients"] = clients.model_copy(update={"count": count, "per_round": per_round})
        return self

    @property
    def private(self) -> bool:
        return self.training.dataset == "private"

    @property
    def client_count(self) -> int:
        assert self.clients.count is not None
        return self.clients.count

    @property
    def per_round(self) -> int:
        assert self.clients.per_round is not None
        return self.clients.per_round

    def references(self) -> list[str]:
        named = (self.training.model_architecture, self.training.dataset)
        return [name for name in named if isinstance(name, str) and is_reference(name)]

    def typical(self) -> Typical:
        return Typical(f"{self.training.model_architecture} training step", self.training.batch_size, self.per_round)

    def turns_away(self, client: str) -> str:
        if self.private:
            return "" if client else "training.dataset is private: each node needs --data and --client"
        return super().turns_away(client) and f"{client} holds private data, but training.dataset is not private"

    def located(self, folder: Path) -> Self:
        config, dataset = super().located(folder), self.training.dataset
        is_path = isinstance(dataset, str) and dataset not in DATASETS and not is_reference(dataset)
        paths = {
            "training.dataset": dataset if is_path else None,
            "training.data_dir": self.training.data_dir,
            "clients.trace": self.clients.trace,
        }
        for name, path in paths.items():
            if isinstance(path, str):
                config = config.edited(name, locate(path, folder))
        return config
