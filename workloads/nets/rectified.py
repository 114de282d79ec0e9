"""An unpadded convolution and its ReLU, with a CPU backward pass that skips every unit that was off.

About half of them are, and more as training goes on.

    B samples, I input and O output channels, a kernel of R rows and S columns
    x [B, H, W, I]    weight [O, R, S, I]    y [B, P, Q, O]

A patch is R runs of S * I values. The kernels take it eight registers at a time.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from torch import Tensor, nn

from fednode.workloads.nets import layers
from fednode.workloads.nets.lanes import WIDTH, load, multiply_add, spread, store
from fednode.workloads.nets.layers import Pass
from fednode.workloads.nets.stages import MAX_WEIGHTS, kernels_apply

Array = np.ndarray

GROUP = 8 * WIDTH  # values of a patch that are summed at a time

_4D = "f4[:, :, :, ::1]"


def has_kernel(layer: nn.Conv2d) -> bool:
    _, inputs, rows, columns = layer.weight.shape
    plain = (layer.padding, layer.dilation, layer.groups) == ((0, 0), (1, 1), 1) and layer.bias is not None
    whole = inputs * columns % WIDTH == 0 and inputs * columns * rows % GROUP == 0
    return plain and whole and layer.weight.numel() <= MAX_WEIGHTS


def rectified(layer: nn.Conv2d, prefix: str, x: Tensor, run: Pass) -> Tensor:
    if run.copies > 1 or not kernels_apply(x):
        return F.relu(layers.convolution(layer, prefix, x, run))
    return _Rectified.apply(x, run.tensors[prefix + "weight"][0], run.tensors[prefix + "bias"][0], layer.stride)


def _channels_last(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.detach().numpy().transpose(0, 2, 3, 1))


class _Rectified(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, int]) -> Tensor:
        y = F.conv2d(x, weight, bias, stride).relu_()
        ctx.save_for_backward(x, weight, y)
        ctx.stride = stride
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = map(_channels_last, ctx.saved_tensors)
        dx = torch.empty(x.shape if ctx.needs_input_grad[0] else (0,) * 4)
        dweight, dbias = torch.zeros(weight.shape), torch.zeros(len(weight))
        _backward(x, weight, *ctx.stride, y, _channels_last(dy), dx.numpy(), dweight.numpy(), dbias.numpy())
        return dx.permute(0, 3, 1, 2) if len(dx) else None, dweight.permute(0, 3, 1, 2), dbias, None


# Without reference counts, whose atomic updates would cost more than a call's arithmetic.
@njit(_nrt=False, forceinline=True)
def _accumulate(
    target: Array,
    at: int,
    spots: Array,
    source: Array,
    offsets: Array,
    places: Array,
    slopes: Array,
    first: int,
    end: int,
) -> None:
    """For k below 8: `target[at + spots[k]] += sum of slopes[e] * source[places[e] + offsets[k]]`, lane by lane."""
    s0, s1 = load(target, at + spots[0]), load(target, at + spots[1])
    s2, s3 = load(target, at + spots[2]), load(target, at + spots[3])
    s4, s5 = load(target, at + spots[4]), load(target, at + spots[5])
    s6, s7 = load(target, at + spots[6]), load(target, at + spots[7])
    for entry in range(first, end):
        slope, place = spread(slopes, entry), places[np.uintp(entry)]
        s0 = multiply_add(slope, load(source, place + offsets[0]), s0)
        s1 = multiply_add(slope, load(source, place + offsets[1]), s1)
        s2 = multiply_add(slope, load(source, place + offsets[2]), s2)
        s3 = multiply_add(slope, load(source, place + offsets[3]), s3)
        s4 = multiply_add(slope, load(source, place + offsets[4]), s4)
        s5 = multiply_add(slope, load(source, place + offsets[5]), s5)
        s6 = multiply_add(slope, load(source, place + offsets[6]), s6)
        s7 = multiply_add(slope, load(source, place + offsets[7]), s7)
    for spot, total in ((spots[0], s0), (spots[1], s1), (spots[2], s2), (spots[3], s3)):
        store(target, at + spot, total)
    for spot, total in ((spots[4], s4), (spots[5], s5), (spots[6], s6), (spots[7], s7)):
        store(target, at + spot, total)


@njit(_nrt=False)
def _gather(y: Array, dy: Array, labels: Array, starts: Array, places: Array, slopes: Array) -> None:
    """For each row of `y`, list the labels and slopes of the columns that were on, without a branch."""
    live = 0
    for row in range(y.shape[0]):
        for column in range(y.shape[1]):
            places[np.uintp(live)], slopes[np.uintp(live)] = labels[column], dy[row, column]
            live += y[row, column] > 0
        starts[row + 1] = live


@njit(f"void({_4D}, {_4D}, i8, i8, {_4D}, {_4D}, {_4D}, {_4D}, f4[::1])", nogil=True, cache=True)
def _backward(
    x: Array, weight: Array, down: int, across: int, y: Array, dy: Array, dx: Array, dweight: Array, dbias: Array
) -> None:
    """An empty `dx` is not computed."""
    outputs, _, columns, inputs = weight.shape
    row, span, patch, pixels = x.shape[2] * inputs, columns * inputs, weight[0].size, y.shape[1] * y.shape[2]
    groups = patch // GROUP
    offsets, corners = np.empty((groups, GROUP // WIDTH), np.int64), np.empty(pixels, np.int64)
    for value in range(0, patch, WIDTH):
        offsets[value // GROUP, value % GROUP // WIDTH] = value // span * row + value % span
    for pixel in range(pixels):
        corners[pixel] = pixel // y.shape[2] * down * row + pixel % y.shape[2] * across * inputs
    packed, flat = np.empty((groups, outputs * GROUP), np.float32), weight.ravel()  # a group's weights lie together
    for output in range(outputs if dx.size else 0):
        for value in range(0, patch, WIDTH):
            store(
                packed, (value // GROUP * outputs + output) * GROUP + value % GROUP, load(flat, output * patch + value)
            )
    side_by_side, weight_rows = (0, 8, 16, 24, 32, 40, 48, 56), np.arange(0, outputs * GROUP, GROUP)
    starts = np.zeros(max(pixels, outputs) + 1, np.int64)
    places, slopes = np.empty(pixels * outputs + 1, np.int64), np.empty(pixels * outputs + 1, np.float32)
    for sample in range(len(x)):
        on, slope = y[sample].reshape(pixels, outputs), dy[sample].reshape(pixels, outputs)
        _gather(on.T, slope.T, corners, starts, places, slopes)
        for pixel in range(pixels):
            for output in range(outputs):
                dbias[output] += slope[pixel, output] * np.float32(on[pixel, output] > 0)
        for group in range(groups):
            image, spots = x[sample], offsets[group]
            for output in range(outputs):
                at = output * patch + group * GROUP
                _accumulate(dweight, at, side_by_side, image, spots, places, slopes, starts[output], starts[output + 1])
        if dx.size:
            dx[sample].fill(0)
            _gather(on, slope, weight_rows, starts, places, slopes)
            for group in range(groups):
                image, spots, weights = dx[sample], offsets[group], packed[group]
                for pixel in range(pixels):
                    _accumulate(
                        image,
                        corners[pixel],
                        spots,
                        weights,
                        side_by_side,
                        places,
                        slopes,
                        starts[pixel],
                        starts[pixel + 1],
                    )
