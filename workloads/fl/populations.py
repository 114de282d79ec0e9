"""The clients as the driver sees them, for data that the coordinator can reach."""

from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fednode.core.contract import Check, Fleet, R, Task
from fednode.core.values import Blob
from fednode.workloads.fl.config import Synthetic
from fednode.workloads.fl.messages import Dealt, Generated, Samples

TEST_PART = 1000  # samples in one evaluation task


class Population(Protocol):
    """Clients are numbered from 0."""

    def sizes(self, clients: np.ndarray) -> np.ndarray:
        """How many training samples each holds."""

    def holder(self, client: int) -> str | None:
        """The name of the node-bound client that this is, if its data is private."""

    def training_samples(self, clients: np.ndarray) -> Samples: ...

    def test_parts(self) -> Iterator[tuple[str | None, Samples]]:
        """Each with its holder."""

    def gather(self, fleet: Fleet, tasks: Iterable[Task], returns: type[R], check: Check[R]) -> AsyncIterator[R | None]:
        """The results in task order, with None for a client that was lost."""

    async def hand_over(self, fleet: Fleet, weights: Blob) -> None:
        """Offer the final model to the clients."""


class _Simulated:
    """Any node can run any of these clients' tasks, so none is ever lost."""

    def holder(self, client: int) -> None:
        return None

    def gather(self, fleet: Fleet, tasks: Iterable[Task], returns: type[R], check: Check[R]) -> AsyncIterator[R | None]:
        return fleet.map(tasks, returns, check)

    async def hand_over(self, fleet: Fleet, weights: Blob) -> None:
        return None


class Partitioned(_Simulated):
    def __init__(self, data: Blob, owners: np.ndarray, clients: int, test_size: int) -> None:
        self._data, self._test_size = data, test_size
        self._order = np.argsort(owners, kind="stable").astype(np.min_scalar_type(len(owners)))
        self._starts = np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=clients))])

    def sizes(self, clients: np.ndarray) -> np.ndarray:
        return np.asarray(self._starts[clients + 1] - self._starts[clients])

    def training_samples(self, clients: np.ndarray) -> Samples:
        held = [self._order[self._starts[client] : self._starts[client + 1]] for client in clients]
        return Dealt(data=self._data, split="train", indices=np.concatenate(held), sizes=[len(part) for part in held])

    def test_parts(self) -> Iterator[tuple[None, Samples]]:
        for start in range(0, self._test_size, TEST_PART):
            indices = np.arange(start, min(start + TEST_PART, self._test_size), dtype=np.uint32)
            yield None, Dealt(data=self._data, split="test", indices=indices, sizes=[len(indices)])


@dataclass(frozen=True)
class Synthesised(_Simulated):
    """Holds nothing per client, so there can be millions."""

    recipe: Synthetic
    seed: int

    def sizes(self, clients: np.ndarray) -> np.ndarray:
        return np.full(len(clients), self.recipe.samples_per_client)

    def training_samples(self, clients: np.ndarray) -> Samples:
        sizes = self.sizes(clients).tolist()
        return Generated(recipe=self.recipe, seed=self.seed, split="train", holders=clients.tolist(), sizes=sizes)

    def test_parts(self) -> Iterator[tuple[None, Samples]]:
        for part, start in enumerate(range(0, self.recipe.test_samples, TEST_PART)):
            size = min(TEST_PART, self.recipe.test_samples - start)
            yield (
                None,
                Generated(recipe=self.recipe, seed=self.seed, split="test", holders=[part], sizes=[size]),
            )
