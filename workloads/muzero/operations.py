"""Narde's rules, and MuZero's networks and searches, for the hardware report. Inputs come from random games."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch

from fednode.core import seeds
from fednode.core.operations import Operation
from fednode.workloads.muzero.agent import Agent
from fednode.workloads.muzero.batches import Batches
from fednode.workloads.muzero.config import SIZES, TREE_SIZES, Search, Training, search_operation
from fednode.workloads.muzero.learner import NetworkTrainer, replay_buffer
from fednode.workloads.muzero.messages import AgentSpec, BuildArgs, LearnerArgs
from fednode.workloads.muzero.narde.features import observe
from fednode.workloads.muzero.narde.players import at_random, play_on
from fednode.workloads.muzero.narde.position import POINTS, openings
from fednode.workloads.muzero.narde.rules import KERNEL, NAMES, TORCH, Rules
from fednode.workloads.muzero.networks.building import build
from fednode.workloads.muzero.networks.latent import LatentNetworks
from fednode.workloads.nets.training.optimiser import Optimiser
from fednode.workloads.nets.training.precision import autocast

Call = Callable[[], object]

GAMES = 40


@cache
def _played() -> np.ndarray:
    seen = []

    def watched(positions: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        seen.append(positions)
        return at_random(positions, legal, rng)

    play_on(Rules(), openings(np.zeros(GAMES, int)), (watched, watched), seeds.generator("games"))
    return np.concatenate(seen)


def typical_positions(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With their legal moves, and one of those for each."""
    rng = seeds.generator("positions")
    positions = rng.choice(_played(), count)
    legal = Rules().legal(positions)
    return positions, legal, at_random(positions, legal, rng)


@cache
def _weights(network: str) -> np.ndarray:
    return build(BuildArgs(architecture="latent", network=network, seed=0)).weights


def _networks(network: str, device: str) -> LatentNetworks:
    return LatentNetworks(LatentNetworks.shapes(network), _weights(network), device)


def _rule(name: str, form: str, device: str, precision: str, batch: int) -> Call:
    """From numpy arrays to numpy arrays, as self-play calls it, so a GPU's time includes the transfers."""
    positions, _, moves = typical_positions(batch)
    boards = positions[:, :POINTS].copy()
    inputs = {"legal": [positions], "step": [positions, moves], "rotate": [boards], "blocked": [boards]}
    return partial(getattr(Rules(device, form=form), name), *inputs[name])


def _episodes(form: str, device: str, precision: str, batch: int) -> Call:
    rules = Rules(device, form=form)
    starts = openings(np.zeros(batch, int))
    return lambda: play_on(rules, starts, (at_random, at_random), seeds.generator("games"))


def _inferring(call: Call, device: str, precision: str) -> Call:
    def inside() -> object:
        with torch.inference_mode(), autocast(device, precision):
            return call()

    return inside


def _initial(network: str, device: str, precision: str, batch: int) -> Call:
    networks = _networks(network, device)
    return _inferring(
        partial(networks.initial, networks.tensor(observe(typical_positions(batch)[0]))), device, precision
    )


def _recurrent(network: str, device: str, precision: str, batch: int) -> Call:
    networks = _networks(network, device)
    positions, _, moves = typical_positions(batch)
    latents = networks.represent(networks.tensor(observe(positions)))
    return _inferring(partial(networks.recurrent, latents, networks.tensor(moves)), device, precision)


def _gradient_step(network: str, device: str, precision: str, batch: int) -> Call:
    training = Training.model_validate({"network": network})
    last = play_on(Rules(), openings(np.zeros(1, int)), (at_random, at_random), seeds.generator("games"))
    positions = np.concatenate([_played(), last])
    replay = replay_buffer(len(positions))
    blanks = replay.sample(seeds.generator("blanks"), (len(positions),))
    replay.append(**(blanks | {"positions": positions}))
    start = Optimiser.at(_weights(network))
    trainer = NetworkTrainer(LearnerArgs(training=training), start, training.learning_rate, device, precision)
    batches = Batches(replay.filled(), training.stretch_length("latent"), training.td_lambda, seed=0)
    return partial(trainer.step, batches.draw(batch))


def _search(network: str, simulations: int, device: str, precision: str, batch: int) -> Call:
    acting = AgentSpec(
        architecture="latent", network=network, weights=_weights(network), search=Search(simulations=simulations)
    )
    agent = Agent(acting, Rules(), device)
    return _inferring(partial(agent.search, *typical_positions(batch)[:2]), device, precision)


_GAME: dict[str, tuple[Callable[..., Call], str]] = {
    **{title: (partial(_rule, name), "positions") for name, title in NAMES.items()},
    "narde episodes": (_episodes, "games"),
}
_NETWORKS = {"initial inference": _initial, "recurrent inference": _recurrent, "gradient step": _gradient_step}

OPERATIONS = [
    *(
        Operation(
            title,
            partial(prepare, form),
            unit,
            in_each_precision=False,
            on_gpu=form == TORCH,
            lengthy=unit == "games",
            form=form,
        )
        for title, (prepare, unit) in _GAME.items()
        for form in (KERNEL, TORCH)
    ),
    *(
        Operation(f"muzero {network} {title}", partial(prepare, network))
        for network in SIZES
        for title, prepare in _NETWORKS.items()
    ),
    *(
        Operation(
            search_operation(network, size),
            partial(_search, network, size),
            "simulations",
            size,
            lengthy=size > TREE_SIZES[0],
        )
        for network in SIZES
        for size in TREE_SIZES
    ),
]
