"""Choosing a round's clients."""

from typing import Annotated, Literal

import numpy as np

from fednode.core.schema import Section, choice


class Random(Section):
    kind: Literal["random"] = "random"

    def select(self, candidates: np.ndarray | range, count: int, rng: np.random.Generator) -> np.ndarray:
        picks = np.sort(rng.choice(len(candidates), min(count, len(candidates)), replace=False))
        return picks if isinstance(candidates, range) else candidates[picks]


Selection = Annotated[Random, choice(Random)]
