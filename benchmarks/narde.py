"""Narde's moves beside plain Python, and a search beside its network calls. docs/narde.md gives the method."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np
import torch
from measure import print_table
from plain_narde import first_steps

from fednode.node import host
from fednode.workloads.muzero import messages as m
from fednode.workloads.muzero.config import SIZES, Search
from fednode.workloads.muzero.models import LearnedModel
from fednode.workloads.muzero.narde import kernels
from fednode.workloads.muzero.narde.position import DICE, FROM_HEAD, PASS, POINTS, step_action
from fednode.workloads.muzero.networks.building import Networks, build, networks_of
from fednode.workloads.muzero.operations import typical_positions
from fednode.workloads.muzero.search import search
from fednode.workloads.nets.threads import threads

POSITIONS, GAMES = 2000, 256


def seconds(call: Callable[[], object], times: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(times):
        call()
    return (time.perf_counter() - started) / times


def time_moves(repeats: int) -> None:
    positions, legal, _ = typical_positions(POSITIONS)
    plain = [
        (tuple(row[:POINTS]), tuple(filter(None, row[DICE : DICE + 4])), row[FROM_HEAD]) for row in positions.tolist()
    ]
    for case, mask in zip(plain, legal, strict=True):
        assert ({step_action(*step) for step in first_steps(*case)} or {PASS}) == set(np.flatnonzero(mask))
    turns = [
        (seconds(lambda: [first_steps(*case) for case in plain]), seconds(lambda: kernels.legal(positions), 100))
        for _ in range(repeats)
    ]
    slow, fast = map(median, zip(*turns, strict=True))
    print_table(
        ["legal moves", "plain Python", "kernel", "ratio"],
        [["positions a second", f"{POSITIONS / slow:,.0f}", f"{POSITIONS / fast:,.0f}", f"{slow / fast:,.0f}x"]],
    )


class TimedNetworks:
    """Counts the time inside the networks alone: features and the copying of states are the search's."""

    def __init__(self, networks: Networks) -> None:
        self.spent = 0.0
        self.tensor = networks.tensor
        self.initial = partial(self._timed, networks.initial)
        self.recurrent = partial(self._timed, networks.recurrent)

    def _timed(self, call: Callable[..., object], *inputs: torch.Tensor) -> object:
        self.spent -= time.perf_counter()
        found = call(*inputs)
        self.spent += time.perf_counter()
        return found


def time_search(size: str, simulations: int, repeats: int) -> list[object]:
    positions, legal, _ = typical_positions(GAMES)
    weights = build(m.BuildArgs(architecture="board", network=size, seed=0)).weights
    networks = TimedNetworks(networks_of("board", size, weights, "cpu"))
    model, settings, turns = LearnedModel(networks), Search(simulations=simulations), []
    for _ in range(1 + repeats):
        networks.spent = 0
        turns.append((seconds(lambda: search(model, positions, legal, settings), 5), networks.spent / 5))
    whole, inside = map(median, zip(*turns[1:], strict=True))
    return [size, simulations, f"{1000 * whole:.1f}", f"{1000 * inside:.1f}", f"{whole / inside:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    host.keep_freed_memory()  # as a node does
    time_moves(args.repeats)
    print()
    with threads(1), torch.inference_mode():
        print_table(
            ["networks", "simulations", "search, ms", "in the networks, ms", "ratio"],
            (time_search(size, simulations, args.repeats) for size in SIZES for simulations in (8, 64)),
        )


if __name__ == "__main__":
    main()
