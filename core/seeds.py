"""Random draws as functions of a path such as `(seed, "shuffle", round, client)`."""

import hashlib
import json

import numpy as np


def derive(*path: int | str) -> int:
    """A 63-bit seed. The path is hashed, because `SeedSequence` ignores trailing zeros."""
    text = json.dumps(path, default=int)
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") >> 1


def generator(*path: int | str) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(derive(*path)))


def uniforms(indices: np.ndarray, *path: int | str) -> np.ndarray:
    """Entries `indices` of the path's endless sequence of numbers in [0, 1).

    SplitMix64 (Steele, Lea and Flood, 2014) jumps to any entry, so a million
    clients have traits without a table of them.
    """
    bits = (indices.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(derive(*path))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(11)) * 2.0**-53
