"""Finding and fingerprinting a user's modules without running them."""

import hashlib
import re
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from fednode.core.errors import InputError

_REFERENCE = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*:[A-Za-z_]\w*")


def is_reference(text: str) -> bool:
    """Whether the text has the form `module:function`."""
    return _REFERENCE.fullmatch(text) is not None


def fingerprints(references: Iterable[str], folders: Sequence[str]) -> dict[str, str]:
    """The fingerprint of each module that the references name."""
    modules = sorted({reference.partition(":")[0] for reference in references})
    return {module: fingerprint(module, folders) for module in modules}


def fingerprint(module: str, folders: Sequence[str]) -> str:
    """SHA-256 of the module's own file, whatever its line endings. What it imports is not covered."""
    return hashlib.sha256(source_of(module, folders).read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def source_of(module: str, folders: Sequence[str]) -> Path:
    if module == "__main__":
        raise InputError("nodes cannot import __main__; move the function to a module of its own")
    if module.endswith(".py"):
        raise InputError(f"name the module without its ending: {module.removesuffix('.py')}")
    PathFinder.invalidate_caches()
    search, origin = [*folders, *sys.path], None
    for part in module.split("."):
        spec = PathFinder.find_spec(part, search)
        search, origin = (list(spec.submodule_search_locations or ()), spec.origin) if spec else ([], None)
    if origin is None:
        raise InputError(f"cannot find the module {module} in {', '.join(folders)} or among installed packages")
    return Path(origin)
