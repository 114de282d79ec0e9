"""A policy's network behind numpy arrays, whichever way it is computed."""

from functools import cache
from typing import Protocol

import numpy as np
import torch
from numba import njit
from torch import Tensor

from fednode.core.contract import Context
from fednode.workloads.nets.exclusive import exclusively
from fednode.workloads.nets.layers import Pass
from fednode.workloads.nets.network import Network
from fednode.workloads.nets.precision import LossScale, autocast
from fednode.workloads.rl.messages import NATURE_SMALLEST, PolicySpec
from fednode.workloads.rl.mlp import MAX_WIDTH, Mlp
from fednode.workloads.rl.policy import ActorCritic
from fednode.workloads.rl.weights import Shapes, parts


class Net(Protocol):
    @property
    def shares_trunk(self) -> bool:
        """Whether values come almost free with the head."""

    @property
    def part_size(self) -> int:
        """The batch size that it computes fastest."""

    def load(self, weights: np.ndarray) -> None:
        """Also clears the gradient."""

    def head(self, observations: np.ndarray) -> np.ndarray: ...

    def values(self, observations: np.ndarray) -> np.ndarray: ...

    def forward(self, observations: np.ndarray, learning: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The head and the values."""

    def backward(self, d_head: np.ndarray, d_values: np.ndarray) -> None:
        """Add to the gradient, for the last forward pass, which must have been `learning`."""

    def gradient(self) -> np.ndarray:
        """Flat, and valid until the next `load`."""


def _module(spec: PolicySpec) -> ActorCritic:
    with exclusively(0):
        return ActorCritic(spec.model_dump())


@cache
def shapes_of(spec: PolicySpec) -> Shapes:
    return {name: tuple(weight.shape) for name, weight in _module(spec).named_parameters()}


def new_net(spec: PolicySpec, context: Context, recompute: bool = False) -> Net:
    device, precision = context.device, context.hardware.precision
    small = not spec.spaces.is_image and max(*spec.spaces.observation, *spec.hidden, spec.spaces.head) <= MAX_WIDTH
    if small and (device, precision, recompute) == ("cpu", "fp32", False):
        return Mlp(spec, shapes_of(spec))
    *sides, last = spec.spaces.observation
    if spec.network == "nature_cnn":  # its strides never reach the last rows and columns
        sides = [side - (side - NATURE_SMALLEST) % 8 for side in sides]
    network = context.cached(spec, lambda: Network(_module(spec), (last, *sides)))
    return TorchNet(network, shapes_of(spec), sides, device, precision, recompute)


@njit("void(u1[:, :, ::1], f4[:, :, ::1])", nogil=True, cache=True)
def _scale_pixels(pixels: np.ndarray, scaled: np.ndarray) -> None:
    """Crop, convert and scale in one pass. Both are [B, H, W * C]."""
    for image in range(len(scaled)):
        for line in range(scaled.shape[1]):
            for index in range(scaled.shape[2]):
                scaled[image, line, index] = np.float32(pixels[image, line, index]) * np.float32(1 / 255)


class TorchNet:
    shares_trunk = True

    def __init__(
        self, network: Network, shapes: Shapes, sides: list[int], device: str, precision: str, recompute: bool
    ) -> None:
        self.part_size = 128 if device == "cpu" else 8192
        self._network, self._shapes, self._device = network, shapes, device
        self._sides, self._precision, self._recompute = sides, precision, recompute
        self._stacks = {name: stack.requires_grad_() for name, stack in network.allocate(1, device).items()}
        self._scale = LossScale(1, device) if precision == "fp16" else None
        self._output = torch.empty(0)

    def load(self, weights: np.ndarray) -> None:
        for name, part in parts(weights, self._shapes).items():
            self._stacks[name].detach().copy_(torch.from_numpy(part))
            self._stacks[name].grad = None

    def head(self, observations: np.ndarray) -> np.ndarray:
        return self.forward(observations)[0]

    def values(self, observations: np.ndarray) -> np.ndarray:
        return self.forward(observations)[1]

    def forward(self, observations: np.ndarray, learning: bool = False) -> tuple[np.ndarray, np.ndarray]:
        x = self._images(observations) if self._sides else torch.tensor(observations, device=self._device)
        running = self._network.running(
            training=True, seed=0, device=self._device, recompute=self._recompute and learning
        )
        with torch.set_grad_enabled(learning), autocast(self._device, self._precision), running as forward:
            self._output = forward(x[None], Pass(1, self._stacks))[0].float()
        output = self._output.detach().cpu().numpy()
        return output[:, :-1], output[:, -1]

    def backward(self, d_head: np.ndarray, d_values: np.ndarray) -> None:
        slopes = torch.tensor(np.column_stack([d_head, d_values]).astype(np.float32), device=self._device)
        with torch.autograd.set_multithreading_enabled(False):
            self._output.backward(slopes * self._scale.scale if self._scale else slopes)

    def gradient(self) -> np.ndarray:
        found: list[Tensor] = [
            torch.zeros_like(stack) if stack.grad is None else stack.grad for stack in self._stacks.values()
        ]
        if self._scale:
            self._scale.unscale(found)
        return torch.cat([part.flatten() for part in found]).cpu().numpy()

    def _images(self, pixels: np.ndarray) -> Tensor:
        """[B, C, H, W] in 0 to 1, with the channels still last in memory."""
        (height, width), count = self._sides, len(pixels)
        if self._device != "cpu":
            return (torch.from_numpy(pixels).to(self._device)[:, :height, :width] / 255).permute(0, 3, 1, 2)
        scaled = torch.empty(count, height, width, pixels.shape[3])
        _scale_pixels(pixels.reshape(count, pixels.shape[1], -1), scaled.numpy().reshape(count, height, -1))
        return scaled.permute(0, 3, 1, 2)
