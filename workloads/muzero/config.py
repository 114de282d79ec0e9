"""The config of MuZero self-play."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from fednode.core.config import Config, Evaluation
from fednode.core.operations import Typical
from fednode.core.schema import Count, CountOrAuto, Factor, KeyProblem, Name, Scope, Section, key
from fednode.workloads.nets.training.schedules import Constant, Schedule

SIZES = {"small": (128, 64), "large": (512, 256)}  # the widths of a latent model's hidden layers, and of its state
WIDTHS = {"small": 64, "large": 256}  # of the hidden layers of the other architectures
TREE_SIZES = (16, 64, 256)  # the simulations for which the hardware report times a search
MAX_SIMULATIONS = 4096
CANDIDATES = 4  # the best turns by one ply, whose replies a second ply searches


def search_operation(network: str, simulations: int) -> str:
    return f"muzero {network} search of {simulations}"


Architecture = Literal["latent", "board", "rules"]  # the modules of `networks`


class Search(Section):
    model: Annotated[Literal["learned", "rules"], Name] = key(
        "learned", "What a search looks ahead with: a learned model as in MuZero, or the rules as in AlphaZero."
    )
    simulations: Count = key(8, "The nodes that a search adds to its tree.", le=MAX_SIMULATIONS)
    candidates: Count = key(8, "The most moves at the root among which the simulations are shared.", le=30)
    value_scale: float = key(1.0, "How far the values that a search finds outweigh the prior.", gt=0, le=1000)
    prior_power: float = key(0.8, "The root's prior is raised to this; below 1 it never hardens.", ge=0, le=1)


class Training(Section):
    network: Annotated[Literal["small", "large"], Name] = key(
        "small", "large has four times as many units in each layer as small."
    )
    dynamics: Annotated[Literal["latent", "board"], Name] = key(
        "latent", "What a learned model predicts: a latent state, or the board's features, which plays far better."
    )
    steps: Count = key(
        100, "The length of the run. Each step plays games while it learns from earlier ones.", Scope.LENGTH
    )
    games_per_step: Count = key(256, "Games of self-play in a step.", le=2**16)
    samplers: Count = key(2, "The tasks among which a step's games are divided.")
    gradient_steps: Count = key(100, "Gradient steps in a step.", le=10**5)
    batch_size: Count = key(256, "Stretches of play in a gradient step.", le=2**16)
    unroll: Count = key(4, "The actions and rolls in a stretch, for a learned model.", le=64)
    replay_size: Count = key(300_000, "The latest positions that are kept; a game has about 300.", ge=1000, le=10**9)
    td_lambda: float = key(
        0.98, "How far a value's target trusts the rest of the game over the next estimate.", ge=0, le=1
    )
    policy_weight: Factor = key(1.0, "The weight of the losses of the policy and the stage, beside the value's.", ge=0)
    consistency: Factor = key(1.0, "The weight of the loss between predicted and observed states.", ge=0)
    learning_rate: Factor = key(1e-3, "Of Adam.", ge=0)
    max_grad_norm: float | None = key(5.0, "Gradients are scaled down to this norm.", gt=0)
    schedule: Schedule = key(Constant(), "How the learning rate changes: constant, linear, cosine, step or plateau.")
    horizon: CountOrAuto = key("auto", "The steps that a schedule spans; auto is the run's first length.")

    @property
    def loss_weights(self) -> dict[str, float]:
        """In the order in which the networks return their losses. With the rules there are only the first two."""
        return {
            "policy_loss": self.policy_weight,
            "value_loss": 1.0,
            "stage_loss": self.policy_weight,
            "consistency_loss": self.consistency,
        }

    def stretch_length(self, architecture: Architecture) -> int:
        """In positions. With the rules there is no model to unroll."""
        return 1 if architecture == "rules" else self.unroll + 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.samplers > self.games_per_step:
            raise KeyProblem("samplers", f"is {self.samplers}, but games_per_step is {self.games_per_step}")
        return self


class Matches(Evaluation):
    every: int = key(10, "Steps between evaluations; 0 evaluates at the end only.", ge=0)
    episodes: Count = key(200, "Games against each opponent.", le=10**6)
    simulations: CountOrAuto = key("auto", "Of the agent's searches; auto is search.simulations.")
    plies: Count = key(1, "With the rules: 1 compares whole turns, and 2 also the replies to all 21 rolls.", le=2)

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.simulations != "auto" and self.simulations > MAX_SIMULATIONS:
            raise KeyProblem("simulations", f"is {self.simulations}; the limit is {MAX_SIMULATIONS}")
        return self


class MuZeroConfig(Config):
    training: Training = key(Training(), "The networks, self-play and learning.")
    search: Search = key(Search(), "The tree search that chooses each move.")
    evaluation: Matches = key(Matches(), "Games against the random and the heuristic player.")

    @model_validator(mode="after")
    def _matches_suit_the_model(self) -> Self:
        if self.search.model == "learned" and self.evaluation.plies > 1:
            raise KeyProblem("evaluation.plies", "needs search.model: rules; set evaluation.simulations instead")
        if self.search.model == "rules" and self.evaluation.simulations != "auto":
            raise KeyProblem("evaluation.simulations", "needs search.model: learned; set evaluation.plies instead")
        return self

    @property
    def architecture(self) -> Architecture:
        return "rules" if self.search.model == "rules" else self.training.dynamics

    @property
    def evaluation_search(self) -> Search:
        simulations = self.evaluation.simulations
        return self.search if simulations == "auto" else self.search.model_copy(update={"simulations": simulations})

    def typical(self) -> Typical:
        """Searches run on the CPU whatever the device."""
        return Typical(f"muzero {self.training.network} gradient step", self.training.batch_size, 1)
