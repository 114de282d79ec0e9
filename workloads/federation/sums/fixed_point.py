"""Numbers as integers, whose sums are exact and so do not depend on masks or on order."""

from collections.abc import Mapping

import numpy as np

from fednode.core.arrays import Arrays

MOST_SUMMANDS = 2**14

# A real number is five digits in base 2**48, from 2**-96 up, and a sixth word that counts those out of range.
DIGIT_BITS = 48
DIGIT_UNITS = [2.0 ** (DIGIT_BITS * place) for place in (2, 1, 0, -1, -2)]
LARGEST = DIGIT_UNITS[0] * 2.0**DIGIT_BITS
REAL = "real:"  # how the names of such arrays begin

FULL_SCALE = 2**31 - MOST_SUMMANDS  # of a 32-bit sum, which leaves room for each summand's rounding


def encoded(summand: Mapping[str, np.ndarray]) -> Arrays:
    """Arrays of int32 and int64 stay as they are. Those of floats take 48 bytes a value."""
    words = {}
    for name, values in summand.items():
        if values.dtype.kind == "f":
            words[REAL + name] = _digits(values)
        elif values.dtype in (np.int32, np.int64):
            words[name] = values
        else:
            raise TypeError(f"{name} is {values.dtype}, but a summand holds int32, int64 and floats")
    return words


def decoded(words: Mapping[str, np.ndarray]) -> Arrays:
    """A sum with a term that was out of range, or not finite, is NaN."""
    return {
        name.removeprefix(REAL): _real(values) if name.startswith(REAL) else values for name, values in words.items()
    }


def can_add(total: Arrays, words: Mapping[str, np.ndarray]) -> bool:
    return all(values.shape == total[name].shape for name, values in words.items() if name in total)


def add_into(total: Arrays, words: Mapping[str, np.ndarray]) -> None:
    """Modulo each array's word size. A missing array counts as zeros."""
    for name, values in words.items():
        if name in total:
            total[name] += values
        else:
            total[name] = values.copy()


def narrowed(values: np.ndarray, bound: float, share: float, towards_zero: bool = False) -> tuple[np.ndarray, int]:
    """`values * share` in 32 bits, and how many were clipped to `bound`. The shares of one sum add up to at most 1."""
    clipped = int(np.count_nonzero(np.abs(values) > bound))
    scaled = np.multiply(np.clip(values, -bound, bound) if clipped else values, share * FULL_SCALE / bound, dtype=float)
    return (scaled if towards_zero else np.rint(scaled, out=scaled)).astype(np.int32), clipped


def widened(total: np.ndarray, bound: float, factor: float = 1.0) -> np.ndarray:
    """A sum of `narrowed` arrays, times `factor`, as float32."""
    return (total * (factor * bound / FULL_SCALE)).astype(np.float32)


def _digits(values: np.ndarray) -> np.ndarray:
    is_held = np.abs(values, dtype=float) < LARGEST
    rest = np.where(is_held, values, 0).astype(float)
    digits = []
    for unit in DIGIT_UNITS:
        digits.append(np.trunc(rest / unit))
        rest = rest - digits[-1] * unit
    return np.stack([*digits, ~is_held]).astype(np.int64)


def _real(digits: np.ndarray) -> np.ndarray:
    total = np.zeros(digits.shape[1:])
    for digit, unit in zip(digits[:-1], DIGIT_UNITS, strict=True):
        total = total + digit * unit
    return np.where(digits[-1] == 0, total, np.nan)
