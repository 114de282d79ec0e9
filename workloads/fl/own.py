"""A choice that names a user's function."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from pydantic import JsonValue, model_validator

from fednode.core import modules
from fednode.core.errors import InputError
from fednode.core.schema import KeyProblem, Section, key


class OwnFunction(Section):
    kind: Literal["own"] = "own"
    name: str = key(..., "module:function. It runs in the coordinator.")
    kwargs: dict[str, JsonValue] = key({}, "Passed to it.")

    @model_validator(mode="after")
    def _named_well(self) -> Self:
        if not modules.is_reference(self.name):
            raise KeyProblem("name", f"is {self.name}, but should be module:function")
        return self

    def function(self, folders: Sequence[str], *arguments: str) -> Callable[..., Any]:
        found = modules.load(self.name, folders)
        try:
            inspect.signature(found).bind(*arguments, **self.kwargs)
        except TypeError:
            raise InputError(
                f"{self.name} should take the arguments ({', '.join([*arguments, *self.kwargs])})"
            ) from None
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
