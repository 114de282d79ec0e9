"""What the architectures share: one flat vector of weights, read by name. A weight is [inputs, outputs]."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from fednode.core.contract import Context
from fednode.workloads.nets.threads import threads
from fednode.workloads.nets.training.flat import Shapes
from fednode.workloads.nets.training.precision import autocast


def layer_shapes(layers: Shapes) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[1:]}
    return shapes


class Weights:
    """A tensor is used as it is, and an array is copied."""

    def __init__(self, shapes: Shapes, weights: np.ndarray | Tensor, device: str) -> None:
        self.device = device
        vector = weights if isinstance(weights, Tensor) else torch.tensor(weights, device=device)
        flat = vector.split([math.prod(shape) for shape in shapes.values()])
        self.parts = {name: part.view(shape) for (name, shape), part in zip(shapes.items(), flat, strict=True)}

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def layer(self, name: str, inputs: Tensor) -> Tensor:
        return torch.addmm(self.parts[f"{name}.bias"], inputs, self.parts[f"{name}.weight"])

    def column(self, name: str, inputs: Tensor, index: int) -> Tensor:
        """One output of a layer, without the work of the others."""
        weight = self.parts[f"{name}.weight"][:, index].contiguous()
        return (inputs @ weight + self.parts[f"{name}.bias"][index]).float()


@contextmanager
def inferring(context: Context) -> Iterator[None]:
    with (
        threads(context.hardware.threads),
        autocast(context.device, context.hardware.precision),
        torch.inference_mode(),
    ):
        yield
