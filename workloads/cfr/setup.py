"""From a config to a driver: compile the game, choose the method, and plan the run."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from fednode.core.arithmetic import ceil_div
from fednode.core.contract import Fleet, Meaning, Memory, Plan, Task
from fednode.core.errors import InputError
from fednode.workloads.cfr.config import CFRConfig
from fednode.workloads.cfr.driver import CFRDriver, Setup
from fednode.workloads.cfr.holdem import grids
from fednode.workloads.cfr.holdem.config import Holdem, Postflop, PushFold
from fednode.workloads.cfr.holdem.game.sizes import Offer
from fednode.workloads.cfr.holdem.spots.method import set_up_spot
from fednode.workloads.cfr.holdem.whole.method import set_up_whole_game
from fednode.workloads.cfr.messages import CompileArgs, CompiledGame
from fednode.workloads.cfr.nfsp.method import Nfsp, nfsp_memory
from fednode.workloads.cfr.tabular.compiling import PAIR_PART, SET_END
from fednode.workloads.cfr.tabular.methods import FullWidth, Sampling, Walking

log = logging.getLogger(__name__)

# The most in one step, which then takes about a tenth of a second to a second.
STEP_WORK = 10**8  # entries of the payoff matrix and of the tables that full-width passes visit
STEP_SAMPLES = 2_000_000
STEP_WALKS = 5000
STEP_UPDATES = 16
LEAST_STEPS = 10  # so that a short run has a curve too
FALLING = ("exploitability", "exploitability_of_pot", "average_regret")  # are plotted on logarithmic axes


async def prepare(config: CFRConfig, fleet: Fleet, recalled: Mapping[str, Any]) -> CFRDriver:
    training = config.training
    if config.hardware.device != "cpu" and not training.neural:
        raise InputError(f"hardware.device is {config.hardware.device}, but {training.algorithm} runs on the CPU")
    training.check_nodes(config.nodes)
    if isinstance(config.game, Postflop | Holdem):
        _warn_of_raises_in_pots(config.game)
    if isinstance(config.game, Postflop):
        setup = set_up_spot(config, config.game)
    elif isinstance(config.game, Holdem):
        setup = await set_up_whole_game(config, config.game, fleet)
    elif training.compile:
        setup = await _set_up_compiled(config, fleet)
    else:
        setup = Setup(Walking(config), STEP_WALKS, headline=("information_sets",))
    per_step = training.iterations_per_step
    if per_step == "auto":
        per_step = max(1, min(setup.per_step, training.iterations // LEAST_STEPS))
    plan = Plan(
        config.edited("training.iterations_per_step", per_step).edited("training.shards", setup.shards),
        steps=ceil_div(training.iterations, per_step),
        unit="step",
        work="iterations",
        headline=setup.headline,
        memory=setup.memory,
        inputs=setup.inputs,
        log_log={name: "iteration" for name in setup.headline if name in FALLING},
        meanings=_meanings(config),
        early_end="the target exploitability is met",
    )
    return CFRDriver(plan, config, setup.method, per_step, setup.grids)


def _meanings(config: CFRConfig) -> dict[str, Meaning]:
    """A game that is not poker has payoffs without a unit."""
    units = {"kuhn": "chips", "leduc": "chips", "postflop": "chips", "holdem": "chips", "push_fold": "big blinds"}
    unit = units.get(config.game.kind, "")
    beyond = " beyond half the pot" if isinstance(config.game, Postflop) else ""
    return {
        "exploitability": Meaning("What a best response would gain in a game, as the mean of both players.", unit),
        "exploitability_of_pot": Meaning("The exploitability as a share of the starting pot.", "%"),
        "game_value": Meaning(f"What the first player expects to win in a game{beyond}.", unit),
        "rake": Meaning("What the house expects to take in a game.", unit),
        "average_regret": Meaning("The information sets' largest positive regrets, summed, for each iteration."),
        "information_sets": Meaning("The information sets that sampling has reached."),
        # Those of `fednode eval`:
        "value_first": Meaning("What the strategy expects to win in a game as the first player.", unit),
        "value_second": Meaning("What the strategy expects to win in a game as the second player.", unit),
        "value": Meaning("What the strategy expects to win in a game, as the mean of both seats.", unit),
        "mean_value": Meaning("What the strategy won in a game, as the mean of the games played.", unit),
    }


def _warn_of_raises_in_pots(game: Postflop | Holdem) -> None:
    """Other solvers would take such a number for a multiple of the bet."""
    offers = game.sizes().offers.values() if isinstance(game, Postflop) else [Offer((), game.raise_sizes, ())]
    for size in sorted({size for offer in offers for size in offer.raises if isinstance(size, float) and size >= 2}):
        log.warning("game.raise_sizes has %g, a raise of %g pots; for %g times the bet, write %gx", *[size] * 4)


async def _set_up_compiled(config: CFRConfig, fleet: Fleet) -> Setup:
    training = config.training
    task = Task("compile_tree", CompileArgs(game=config.game), config.game.kind)
    blob = (await fleet.call(task, CompiledGame)).game
    game = await fleet.read(blob)
    if not len(game["sets"]):
        raise InputError("the game has no decision in it")
    shards = 1 if training.shards == "auto" else training.shards
    parts = max(1, int(game["pairs"][:, PAIR_PART].max()) + 1)
    if shards > parts:
        raise InputError(f"training.shards is {shards}, but the game's public chance events split it into {parts}")

    sequences = int(game["sets"][-1, SET_END])
    histories = len(game["turn"])
    inputs = {"game": blob.digest}
    memory = Memory(
        shared=blob.size,
        driver=50 * sequences,
        per_task=2 * blob.size // shards,
        tasks=training.samplers if training.samples else shards,
    )
    if training.neural:
        per_step = STEP_UPDATES * training.episodes_per_update
        return Setup(Nfsp(config, blob, sequences, histories), per_step, nfsp_memory(training, game, memory), inputs)
    picture = partial(grids.of_push_or_fold, game) if isinstance(config.game, PushFold) else None
    if training.samples:
        return Setup(Sampling(config, blob, sequences, histories), STEP_SAMPLES, memory, inputs, grids=picture)
    per_step = STEP_WORK // (len(game["worth"]) + 4 * sequences)
    method = FullWidth(config, blob, sequences, histories, shards)
    return Setup(method, per_step, memory, inputs, shards=shards, grids=picture)
