"""Named arrays as safetensors bytes, as mapped files and as digests."""

import hashlib
import json
import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

Arrays = dict[str, np.ndarray]

_DTYPES = {
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
    "BOOL": "?",
}


def _c_ordered(arrays: Mapping[str, np.ndarray]) -> Arrays:
    # safetensors scrambles any other order, and `ascontiguousarray` would make 0-d arrays 1-d.
    return {name: np.asarray(array, order="C") for name, array in arrays.items()}


def to_bytes(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Equal arrays give equal bytes. No metadata is written: its order differs between processes."""
    return safetensors.numpy.save(_c_ordered(arrays))


def from_bytes(data: bytes) -> Arrays:
    """The arrays in order of name, which unlike the library's own order is the same in every process."""
    return dict(sorted(safetensors.numpy.load(data).items()))


def map_file(path: Path) -> Arrays:
    """Read-only views of a safetensors file, whose pages all processes of a machine share."""
    with path.open("rb") as file:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = 8 + int.from_bytes(pages[:8], "little")
    return {
        name: np.ndarray(entry["shape"], _DTYPES[entry["dtype"]], pages, start + entry["data_offsets"][0])
        for name, entry in sorted(json.loads(pages[8:start]).items())
    }


def of_json(value: object) -> np.ndarray:
    """Names and settings as an array of bytes, so that they can be kept among the others."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def json_in(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())


def digest(arrays: Mapping[str, np.ndarray]) -> str:
    """SHA-256 of the names, types, shapes and contents."""
    total = hashlib.sha256()
    for name, array in sorted(_c_ordered(arrays).items()):
        total.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        total.update(array.reshape(-1).view(np.uint8).data)
    return total.hexdigest()
