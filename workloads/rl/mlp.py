"""The MLP policy on the CPU, with its gradient written out: autograd's overhead would cost more than its arithmetic."""

import numpy as np
from numba import njit

from fednode.workloads.rl.messages import PolicySpec
from fednode.workloads.rl.weights import Shapes, parts

Layer = tuple[np.ndarray, np.ndarray]  # weight [out, in] and bias

_F = np.float32
# The fraction as a ratio of polynomials in x squared, highest power first.
_ABOVE = np.array([0, 2 / 8108567775, 1 / 4212243, 8 / 137655, 4 / 805, 10 / 69, 1], _F)
_BELOW = np.array([1 / 316234143225, 1 / 105306075, 2 / 468027, 4 / 6555, 5 / 161, 11 / 23, 1], _F)


@njit(inline="always")
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction to twelve terms, within 1e-6. Unlike libm's, a loop over it vectorises."""
    x = _F(7.5) if x > 7.5 else _F(-7.5) if x < -7.5 else x
    square, above, below = x * x, _F(0), _F(0)
    for power in range(len(_BELOW)):
        above, below = above * square + _ABOVE[power], below * square + _BELOW[power]
    return x * above / below


@njit("void(f4[:, ::1], f4[::1], b1)", nogil=True, cache=True, error_model="numpy", fastmath={"contract"})
def _activate(sums: np.ndarray, bias: np.ndarray, tanh: bool) -> None:
    for row in range(len(sums)):
        for unit in range(len(bias)):
            sums[row, unit] += bias[unit]
    flat = sums.ravel()
    if tanh:
        for index in range(len(flat)):
            flat[index] = _tanh(flat[index])
    else:
        for index in range(len(flat)):
            flat[index] = _F(0) if flat[index] < 0 else flat[index]


@njit("void(f4[:, ::1], f4[:, ::1], f4[::1], b1)", nogil=True, cache=True, fastmath={"contract"})
def _deactivate(slopes: np.ndarray, outputs: np.ndarray, d_bias: np.ndarray, tanh: bool) -> None:
    """Carry the slopes back through the activation, in place, and add them to the bias's."""
    flat, values = slopes.ravel(), outputs.ravel()
    if tanh:
        for index in range(len(flat)):
            flat[index] *= _F(1) - values[index] * values[index]
    else:
        for index in range(len(flat)):
            flat[index] = flat[index] if values[index] > 0 else _F(0)
    for row in range(len(slopes)):
        for unit in range(len(d_bias)):
            d_bias[unit] += slopes[row, unit]


def _layers(flat: np.ndarray, shapes: Shapes, tower: str) -> list[Layer]:
    views = [view for name, view in parts(flat, shapes).items() if name.startswith(tower)]
    return list(zip(views[::2], views[1::2], strict=True))


class Mlp:
    shares_trunk = False
    part_size = 1024

    def __init__(self, spec: PolicySpec, shapes: Shapes) -> None:
        size = sum(int(np.prod(shape)) for shape in shapes.values())
        self._tanh, self._weights, self._gradient = spec.activation == "tanh", np.zeros(size, _F), np.zeros(size, _F)
        self._towers = [_layers(self._weights, shapes, tower) for tower in ("actor", "critic")]
        self._d_towers = [_layers(self._gradient, shapes, tower) for tower in ("actor", "critic")]
        self._inputs: list[list[np.ndarray]] = [[], []]  # of each layer, in the last forward pass

    def load(self, weights: np.ndarray) -> None:
        self._weights[:] = weights
        self._gradient[:] = 0

    def head(self, observations: np.ndarray) -> np.ndarray:
        return self._tower(0, observations)

    def values(self, observations: np.ndarray) -> np.ndarray:
        return self._tower(1, observations)[:, 0]

    def forward(self, observations: np.ndarray, learning: bool = False) -> tuple[np.ndarray, np.ndarray]:
        return self.head(observations), self.values(observations)

    def backward(self, d_head: np.ndarray, d_values: np.ndarray) -> None:
        for layers, d_layers, inputs, slopes in zip(
            self._towers, self._d_towers, self._inputs, (d_head, d_values[:, None]), strict=True
        ):
            d_layers[-1][1][:] += slopes.sum(0)
            for depth in reversed(range(len(layers))):
                d_layers[depth][0][:] += np.dot(slopes.T, inputs[depth])
                if depth:
                    slopes = np.dot(slopes, layers[depth][0])
                    _deactivate(slopes, inputs[depth], d_layers[depth - 1][1], self._tanh)

    def gradient(self) -> np.ndarray:
        return self._gradient

    def _tower(self, index: int, x: np.ndarray) -> np.ndarray:
        *hidden, (weight, bias) = self._towers[index]
        inputs = self._inputs[index] = [x]
        for layer in hidden:
            inputs.append(np.dot(inputs[-1], layer[0].T))
            _activate(inputs[-1], layer[1], self._tanh)
        return np.dot(inputs[-1], weight.T) + bias
