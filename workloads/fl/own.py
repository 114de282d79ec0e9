"""A choice that names a user's function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fednode.core import modules
from fednode.core.errors import InputError
from fednode.core.schema import OwnChoice


class OwnFunction(OwnChoice):
    """It runs in the coordinator."""

    def function(self, folders: Sequence[str], *arguments: str) -> Callable[..., Any]:
        found = modules.load(self.name, folders)
        modules.check_signature(found, self.name, arguments, *self.kwargs)
        return partial(found, **self.kwargs)

    def settle(self, state: dict[str, Any]) -> None:
        """Make the function's state what a checkpoint would give back."""
        for name, value in state.items():
            numeric = (
                isinstance(value, int | float | np.ndarray | np.generic) and np.asarray(value).dtype.kind in "buif"
            )
            if not (numeric and isinstance(name, str)):
                raise InputError(
                    f"{self.name} keeps {name!r} in its state, which holds numbers and their arrays by name"
                )
            state[name] = np.asarray(value)
