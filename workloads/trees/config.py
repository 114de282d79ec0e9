"""The config of boosted trees."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import GetJsonSchemaHandler, model_validator
from pydantic_core import CoreSchema

from fednode.core.config import Evaluation
from fednode.core.schema import Count, Factor, KeyProblem, Name, OneOrMany, Scope, Section, canonical, key
from fednode.workloads.federation.config import (
    DATASETS,
    ClientSettings,
    DataSettings,
    DataSource,
    FederatedConfig,
    Links,
    PerClient,
    Synthetic,
    Terms,
)
from fednode.workloads.federation.data.reading import Reading
from fednode.workloads.federation.figures.baselines import MOST_CLIENTS

MAX_DEPTH = 30
MAX_BIN = 2**14
DEFAULT_VALIDATION = 0.1  # of a run that stops early
TABLES_ONLY = "trees learn from a table, or from arrays of [rows, columns]"

_OF_NETWORKS = {
    "": "strategy aggregation compression",
    "training": "model_architecture norm loss trainer initial_weights freeze personal optimizer normalize random_crop "
    "random_flip local_epochs local_steps batch_size micro_batch momentum weight_decay max_grad_norm schedule horizon "
    "fuse activation_checkpointing",
    "clients": "selection faults state",
    "evaluation": "function per_client target_accuracy",
    "privacy": "clip noise_multiplier per_record delta entropy secure_range",
}
_OF_SIMULATED_TIME = (
    "watts",
    "devices",
    "speed_range",
    "availability",
    "availability_period",
    "dropout",
    "deadline",
    "over_selection",
    "trace",
)

# Inherited keys and choices that are refused, or taken only at their defaults. A form leaves them out.
_INAPPLICABLE = (
    *("network", "hardware.device", "hardware.precision", "clients.per_round"),
    *(f"clients.{name}" for name in _OF_SIMULATED_TIME),
    *("training.samples", "training.image_size", "training.table.text", "training.table.max_length"),
    "training.dataset=per_client",
    *(f"training.task={task}" for task in ("multi_label", "segmentation", "language_model")),
)


class Growth(Section):
    """The keys of `training` that shape a tree. They have XGBoost's names and defaults."""

    max_depth: Count = key(6, "The most splits from a tree's root to a leaf.", le=MAX_DEPTH)
    learning_rate: float = key(0.3, "Each leaf's value is scaled by this. Also spelled eta.", gt=0, le=1)
    reg_lambda: Factor = key(1.0, "The L2 penalty on the leaves' values. Also spelled lambda.", ge=0)
    reg_alpha: Factor = key(0.0, "The L1 penalty on the leaves' values. Also spelled alpha.", ge=0)
    gamma: float = key(0.0, "The least gain of a split. Also spelled min_split_loss.", ge=0)
    min_child_weight: float = key(1.0, "The least sum of hessians on each side of a split.", ge=0)
    colsample_bytree: float = key(1.0, "The share of the inputs that each tree may use.", gt=0, le=1)
    scale_pos_weight: float = key(1.0, "With two classes: the weight of the second's rows.", ge=1e-6, le=1e6)
    max_bin: int = key(256, "The most bins of a column, with that of its missing values.", ge=2, le=MAX_BIN)


class Training(Growth, DataSettings):
    """The data, and how the trees grow."""

    spellings: ClassVar[Mapping[str, str]] = {
        "n_estimators": "rounds",
        "num_boost_round": "rounds",
        "eta": "learning_rate",
        "lambda": "reg_lambda",
        "alpha": "reg_alpha",
        "min_split_loss": "gamma",
    }

    dataset: DataSource = key(
        Synthetic(),
        "The path of a table or of arrays; module:function, which returns arrays; private; or synthetic.",
        examples=["synthetic", "private"],
    )
    rounds: Count = key(100, "Each adds a tree, or one for each of over two classes.", Scope.LENGTH)
    early_stopping_rounds: Count | None = key(None, "Stop after this many rounds without a lower validation loss.")

    @property
    def growth(self) -> Growth:
        return Growth(**self.model_dump(include=set(Growth.model_fields)))


class TreeEvaluation(Evaluation):
    """When the trees are tested, and by which figures."""

    metrics: Annotated[tuple[Annotated[Literal["f1", "auc", "mae", "r2"], Name], ...], OneOrMany] = key(
        (), "Further figures: f1 and auc, or for a regression mae and r2."
    )
    baselines: Annotated[tuple[Annotated[Literal["local"], Name], ...], OneOrMany] = key(
        (), "local: each client also trains alone, and every model is tested at every client."
    )
    validation: float = key(
        0.0, "The share of training rows held out to find the best round; with early stopping, 0.1.", ge=0, lt=1
    )
    patience: Count | None = key(None, "As training.early_stopping_rounds, but counted in evaluations.")


class TreesConfig(FederatedConfig):
    """Gradient-boosted trees."""

    evaluation: TreeEvaluation = TreeEvaluation()
    training: Training = Training()

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(core) | {"inapplicable": list(_INAPPLICABLE)}

    @model_validator(mode="before")
    @classmethod
    def _refuse_keys_of_networks(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        sections = {"": given} | {canonical(name): value for name, value in given.items()}
        for section, names in _OF_NETWORKS.items():
            written = sections.get(section)
            for name in map(canonical, written if isinstance(written, Mapping) else ()):
                if name in names.split():
                    path = f"{section}.{name}".lstrip(".")
                    raise KeyProblem(path, "belongs to neural networks (workload: fl), and does not apply to trees")
        return given

    def complete(self) -> None:
        self._check_data()
        super().complete()
        self._check_fleet()
        self._check_evaluation()
        if self.patience and not self.evaluation.validation:
            vars(self)["evaluation"] = self.evaluation.model_copy(update={"validation": DEFAULT_VALIDATION})

    def _check_data(self) -> None:
        training = self.training
        dataset = training.dataset
        if dataset in DATASETS and not self.private:
            raise KeyProblem("training.dataset", f"is {dataset}, which holds images; {TABLES_ONLY}")
        if isinstance(dataset, PerClient):
            raise KeyProblem("training.dataset", f"is per_client, which gives torch Datasets; {TABLES_ONLY}")
        if isinstance(dataset, Synthetic) and len(dataset.shape) > 1:
            raise KeyProblem("training.dataset.shape", f"is {list(dataset.shape)}; {TABLES_ONLY}")
        if training.task not in ("classification", "regression"):
            raise KeyProblem("training.task", f"is {training.task}, but trees do classification and regression")
        if training.table.text:
            raise KeyProblem("training.table.text", "needs a neural network (workload: fl); trees read no free text")
        for name in ("samples", "image_size"):
            if getattr(training, name) != DataSettings.model_fields[name].default:
                raise KeyProblem(f"training.{name}", f"does not apply; {TABLES_ONLY}")
        if training.task == "regression" and training.scale_pos_weight != 1:
            raise KeyProblem("training.scale_pos_weight", "is for two classes, but training.task is regression")

    def _check_fleet(self) -> None:
        clients = self.clients
        if clients.per_round != clients.count:
            raise KeyProblem("clients.per_round", "does not apply: every client takes part in every tree")
        for name in _OF_SIMULATED_TIME:
            if getattr(clients, name) != ClientSettings.model_fields[name].default:
                raise KeyProblem(f"clients.{name}", "does not apply: trees have no simulated time or devices")
        if self.network != Links():
            raise KeyProblem("network", "does not apply: trees have no simulated links")
        if self.hardware.device not in ("cpu", "auto"):
            raise KeyProblem("hardware.device", f"is {self.hardware.device}, but trees grow on the CPU")
        if self.hardware.precision != "fp32":
            raise KeyProblem("hardware.precision", "belongs to neural networks, and does not apply to trees")

    def _check_evaluation(self) -> None:
        settings = self.evaluation
        task = self.training.task
        suitable = ("mae", "r2") if task == "regression" else ("f1", "auc")
        for name in settings.metrics:
            if name not in suitable:
                raise KeyProblem("evaluation.metrics", f"has {name}, but a {task} has {' and '.join(suitable)}")
        if settings.patience and self.training.early_stopping_rounds:
            raise KeyProblem("evaluation.patience", "and training.early_stopping_rounds are both set; keep one")
        if not settings.every and (settings.patience or self.training.early_stopping_rounds):
            raise KeyProblem("evaluation.every", "is 0, but early stopping needs evaluations along the way")
        if settings.baselines and self.privacy.secure_sum:
            raise KeyProblem("evaluation.baselines", "would show each site's own trees, which privacy.secure_sum hides")
        if settings.baselines and self.clients.count != "auto" and self.client_count > MOST_CLIENTS:
            raise KeyProblem("evaluation.baselines", f"takes {MOST_CLIENTS} clients, not {self.client_count:,}")

    @property
    def patience(self) -> int | None:
        """In rounds."""
        evaluations = self.evaluation.patience
        return evaluations * self.evaluation.every if evaluations else self.training.early_stopping_rounds

    @property
    def reading(self) -> Reading:
        return super().reading.replace(keeps_missing=True, validation=self.evaluation.validation)

    @property
    def terms(self) -> Terms:
        return super().terms.replace(has_single_rows=True)

    def gpus_needed(self) -> int:
        return 0
