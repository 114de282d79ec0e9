"""Ways to deal a data set's samples out to clients. Each maps labels to the owner of every sample."""

from typing import Annotated, Literal

import numpy as np

from fednode.core.errors import InputError
from fednode.core.schema import Count, Section, choice, key


class Iid(Section):
    kind: Literal["iid"] = "iid"

    def owners(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(len(labels)) % clients


class Dirichlet(Section):
    """Each label is split in shares drawn from Dir(alpha), as in Li et al., ICDE 2022.

    There is one draw, so a client may get no sample: drawing until all have some never ends at small alpha.
    """

    kind: Literal["dirichlet"] = "dirichlet"
    alpha: float = key(0.5, "Smaller is more uneven.", gt=0)

    def owners(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        owners = np.empty(len(labels), np.int64)
        for label in np.unique(labels):
            samples = rng.permutation(np.flatnonzero(labels == label))
            ends = np.cumsum(rng.dirichlet(np.full(clients, self.alpha)))[:-1] * len(samples)
            owners[samples] = np.searchsorted(ends, np.arange(len(samples)) + 0.5)
        return owners


class Labels(Section):
    """Each client holds `per_client` labels, and a label's samples are split evenly among its holders."""

    kind: Literal["labels"] = "labels"
    per_client: Count = key(2, "How many labels each client holds.")

    def owners(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        present = np.unique(labels)
        if not len(present) / clients <= self.per_client <= len(present):
            raise InputError(
                f"clients.partition.per_client is {self.per_client}, but {len(present)} labels on {clients} "
                f"clients need it to be from {-(-len(present) // clients)} to {len(present)}"
            )
        holders: list[list[int]] = [[] for _ in present]
        for client in range(clients):  # each takes the labels held least so far, so that none is left over
            held = np.array([len(others) for others in holders])
            for index in np.argsort(held + rng.random(len(present)))[: self.per_client]:
                holders[index].append(client)
        owners = np.empty(len(labels), np.int64)
        for label, among in zip(present, holders, strict=True):
            samples = rng.permutation(np.flatnonzero(labels == label))
            owners[samples] = np.resize(rng.permutation(among), len(samples))
        return owners


_Kinds = Iid | Dirichlet | Labels
Partition = Annotated[_Kinds, choice(_Kinds)]
