"""The entry point."""

from fednode.core.contract import SelfTest, Workload
from fednode.workloads.muzero.config import MuZeroConfig
from fednode.workloads.muzero.driver import State, prepare


def _selftest(name: str, model: str, dynamics: str, figures: tuple[str, ...]) -> SelfTest:
    training = {"steps": 2, "games_per_step": 8, "gradient_steps": 20, "batch_size": 64, "replay_size": 4000}
    config = {
        "training": training | {"dynamics": dynamics},
        "search": {"model": model, "simulations": 2},
        "evaluation": {"every": 0, "episodes": 2},
    }
    return SelfTest(name, config, figures)


SELFTESTS = (
    _selftest("Narde", "learned", "latent", ("policy_loss", "stage_loss")),
    _selftest("Narde, board", "learned", "board", ("policy_loss", "stage_loss")),
    _selftest("Narde, rules", "rules", "latent", ("policy_loss",)),
)

WORKLOAD = Workload(
    MuZeroConfig,
    State,
    prepare,
    tasks="fednode.workloads.muzero.tasks",
    libraries=("torch", "numba"),
    operations="fednode.workloads.muzero.operations",
    tools="fednode.workloads.muzero.tools",
    gpu_shards=("Learner",),
    selftests=SELFTESTS,
)
