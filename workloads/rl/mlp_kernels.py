"""CPU kernels for a small MLP, which take a batch through all layers in blocks that stay in the first cache.

L layers, B samples padded to a multiple of 4, every layer padded with zeros to one width W, a multiple of 16
sizes [L + 1]: the true widths        weights [L, W, W], as [in, out]        biases [L, W]
activations [L + 1, B, W]: each layer's input, and the output
"""

import numpy as np
from numba import njit

from fednode.workloads.nets.lanes import WIDTH, load, multiply_add, spread, store

Array = np.ndarray

ROWS, COLUMNS = 4, 2 * WIDTH  # of the tile of sums that a product keeps in registers
BLOCK = 32  # samples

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


@njit(inline="always")
def _add_product(
    left: Array, row_step: int, inner_step: int, right: Array, out: Array, rows: int, inner: int, columns: int
) -> None:
    """`out[rows, columns] += left[rows, inner] @ right[inner, columns]`. Swapping `left`'s steps transposes it."""
    width = out.shape[1]
    for column in range(0, columns, COLUMNS):
        for row in range(0, rows, ROWS):
            at = row * width + column
            a0, a1, b0, b1 = load(out, at), load(out, at + WIDTH), load(out, at + width), load(out, at + width + WIDTH)
            on = at + 2 * width
            c0, c1, d0, d1 = load(out, on), load(out, on + WIDTH), load(out, on + width), load(out, on + width + WIDTH)
            for k in range(inner):
                first, second = load(right, k * width + column), load(right, k * width + column + WIDTH)
                entry = row * row_step + k * inner_step
                a, b = spread(left, entry), spread(left, entry + row_step)
                c, d = spread(left, entry + 2 * row_step), spread(left, entry + 3 * row_step)
                a0, a1 = multiply_add(a, first, a0), multiply_add(a, second, a1)
                b0, b1 = multiply_add(b, first, b0), multiply_add(b, second, b1)
                c0, c1 = multiply_add(c, first, c0), multiply_add(c, second, c1)
                d0, d1 = multiply_add(d, first, d0), multiply_add(d, second, d1)
            for offset, value in ((at, a0), (at + width, b0), (on, c0), (on + width, d0)):
                store(out, offset, value)
            for offset, value in ((at, a1), (at + width, b1), (on, c1), (on + width, d1)):
                store(out, offset + WIDTH, value)


@njit(
    "f4[:, ::1](f4[:, ::1], i8[::1], f4[:, :, ::1], f4[:, ::1], b1, f4[:, :, ::1])",
    nogil=True,
    cache=True,
    error_model="numpy",
    fastmath={"contract"},
)
def forward(x: Array, sizes: Array, weights: Array, biases: Array, tanh: bool, activations: Array) -> Array:
    layers, width = biases.shape
    result = np.empty((len(x), sizes[layers]), np.float32)
    for start in range(0, len(x), BLOCK):
        real = min(BLOCK, len(x) - start)
        rows = (real + ROWS - 1) // ROWS * ROWS
        for row in range(rows):
            for unit in range(sizes[0]):
                activations[0, start + row, unit] = x[start + row, unit] if row < real else 0
        for layer in range(layers):
            out = activations[layer + 1, start : start + rows]
            for unit in range(0, width, WIDTH):
                for row in range(rows):
                    store(out, row * width + unit, load(biases, layer * width + unit))
            _add_product(
                activations[layer, start:], width, 1, weights[layer], out, rows, sizes[layer], sizes[layer + 1]
            )
            flat = out.ravel()
            if layer < layers - 1 and tanh:
                for index in range(len(flat)):
                    flat[index] = _tanh(flat[index])
            elif layer < layers - 1:
                for index in range(len(flat)):
                    flat[index] = _F(0) if flat[index] < 0 else flat[index]
        for row in range(start, start + real):
            for unit in range(sizes[layers]):
                result[row, unit] = activations[layers, row, unit]
    return result


@njit(
    "void(f4[:, :], i8[::1], f4[:, :, ::1], b1, f4[:, :, ::1], f4[:, :, ::1], f4[:, ::1])",
    nogil=True,
    cache=True,
    fastmath={"contract"},
)
def backward(
    d_result: Array, sizes: Array, transposed: Array, tanh: bool, activations: Array, d_weights: Array, d_biases: Array
) -> None:
    """Adds to the gradients. `transposed` is the weights as [out, in]."""
    layers, width = d_biases.shape
    slopes, below = np.empty((BLOCK, width), np.float32), np.empty((BLOCK, width), np.float32)
    ones = np.ones(WIDTH, np.float32)
    for start in range(0, len(d_result), BLOCK):
        rows = min(BLOCK, len(d_result) - start)
        slopes[:] = 0
        for row in range(rows):
            for unit in range(sizes[layers]):
                slopes[row, unit] = d_result[start + row, unit]
        for layer in range(layers - 1, -1, -1):
            inputs = activations[layer, start : start + rows]
            for unit in range(0, sizes[layer + 1], WIDTH):
                total = load(d_biases, layer * width + unit)
                for row in range(rows):
                    total = multiply_add(load(slopes, row * width + unit), load(ones, 0), total)
                store(d_biases, layer * width + unit, total)
            _add_product(inputs, 1, width, slopes, d_weights[layer], sizes[layer], rows, sizes[layer + 1])
            if layer:
                below[:] = 0
                _add_product(slopes, width, 1, transposed[layer], below, rows, sizes[layer + 1], sizes[layer])
                flat, values = below.ravel(), inputs.ravel()
                for index in range(len(values)):
                    flat[index] *= _F(1) - values[index] * values[index] if tanh else _F(values[index] > 0)
                slopes, below = below, slopes
