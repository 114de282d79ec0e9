"""An architecture by its name, and its first weights."""

import numpy as np
from torch import Tensor

from fednode.core import seeds
from fednode.core.contract import Context
from fednode.workloads.muzero.config import Architecture
from fednode.workloads.muzero.messages import BuildArgs
from fednode.workloads.muzero.networks.board import BoardNetworks
from fednode.workloads.muzero.networks.latent import LatentNetworks
from fednode.workloads.muzero.networks.rules import RulesNetwork
from fednode.workloads.nets.training.flat import InitialWeights

Networks = LatentNetworks | BoardNetworks | RulesNetwork

ARCHITECTURES: dict[Architecture, type[Networks]] = {
    "latent": LatentNetworks,
    "board": BoardNetworks,
    "rules": RulesNetwork,
}


def networks_of(architecture: Architecture, network: str, weights: np.ndarray | Tensor, device: str) -> Networks:
    kind = ARCHITECTURES[architecture]
    return kind(kind.shapes(network), weights, device)


def build(args: BuildArgs, context: Context | None = None) -> InitialWeights:
    rng = seeds.generator(args.seed, "weights")
    kind = ARCHITECTURES[args.architecture]
    shapes = kind.shapes(args.network)
    parts = [rng.normal(0, _deviation(name, shape[0], kind.START_SMALL), shape) for name, shape in shapes.items()]
    return InitialWeights(weights=np.concatenate(parts, None).astype(np.float32), shapes=shapes)


def _deviation(name: str, inputs: int, start_small: tuple[str, ...]) -> float:
    if name.endswith("bias"):
        return 0.0
    deviation = 0.3 if name.endswith("actions") else inputs**-0.5
    return 0.1 * deviation if name.startswith(start_small) else deviation
