"""Which of a model's tensors are shared, frozen or personal."""

import fnmatch
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fednode.core.arrays import Arrays
from fednode.core.errors import InputError, ShareableInputError
from fednode.workloads.fl.config import FLConfig
from fednode.workloads.fl.messages import Profile


def matching(patterns: Iterable[str], names: Collection[str], key: str) -> list[str]:
    """A pattern names a tensor, or a layer with all that is in it."""
    found: set[str] = set()
    for pattern in patterns:
        own = {
            name for name in names if fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")
        }
        if not own:
            raise ShareableInputError(f"{key} has {pattern}, which names none of {', '.join(names):.400}")
        found |= own
    return sorted(found)


def flattened(arrays: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    return np.concatenate([arrays[name].reshape(-1) for name in names])


@dataclass(frozen=True)
class Roles:
    profile: Profile
    personal: tuple[str, ...]

    @cached_property
    def shared(self) -> list[str]:
        return sorted(self.profile.tensors.keys() - {*self.profile.frozen, *self.personal})

    @cached_property
    def trainable(self) -> list[str]:
        """Of the shared ones, in the order in which they are packed."""
        return sorted(set(self.profile.trainable) - set(self.personal))

    @cached_property
    def buffers(self) -> list[str]:
        """The other shared ones that can change."""
        return [
            name for name in sorted(set(self.shared) - set(self.trainable)) if self.profile.tensors[name][0] != "bool"
        ]

    @cached_property
    def size(self) -> int:
        return sum(math.prod(self.shape(name)) for name in self.trainable)

    def shape(self, name: str) -> tuple[int, ...]:
        return self.profile.tensors[name][1]

    def bytes_of(self, names: Iterable[str]) -> int:
        return sum(math.prod(self.shape(name)) * np.dtype(self.profile.tensors[name][0]).itemsize for name in names)

    def unflattened(self, flat: np.ndarray) -> Arrays:
        parts = np.split(flat, np.cumsum([math.prod(self.shape(name)) for name in self.trainable])[:-1])
        return {name: part.reshape(self.shape(name)) for name, part in zip(self.trainable, parts, strict=True)}

    def state_dict(self, tensors: Arrays) -> Arrays:
        return tensors | {name: tensors[owner] for name, owner in self.profile.tied.items()}


def roles_of(config: FLConfig, profile: Profile) -> Roles:
    names = [*profile.tensors, *profile.tied]
    personal = matching(config.training.personal, names, "training.personal")
    if config.strategy.kind == "fedbn":
        if not profile.batch_norms:
            raise InputError(f"the strategy is fedbn, but {config.training.model_architecture} has no batch norm")
        personal += [name for name in names if name.rpartition(".")[0] in profile.batch_norms]
    roles = Roles(profile, tuple(sorted({profile.tied.get(name, name) for name in personal} - set(profile.frozen))))
    if not roles.trainable:
        raise InputError("training.freeze and training.personal leave no weight for the clients to share")
    if config.privacy.noisy and roles.buffers:
        raise InputError(
            f"privacy has no epsilon, since the buffer {roles.buffers[0]} would travel without noise; "
            "use group norm instead of batch norm, or list its layer in training.freeze"
        )
    return roles
