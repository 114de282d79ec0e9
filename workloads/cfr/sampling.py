"""Monte Carlo CFR (Lanctot et al., NeurIPS 2009) on a compiled game.

An iteration is one traversal for each player. `regrets` are read for the policy and `gains` receive the
sampled regrets; they are one array, except to measure the estimator. Sums grow at the other player's turns.
"""

import numpy as np
from numba import njit

from fednode.core.arrays import Arrays
from fednode.workloads.cfr.game import CHANCE, END

Array = np.ndarray
Tree = tuple[Array, Array, Array, Array, Array, Array]


def tree_of(game: Arrays) -> Tree:
    return game["turn"], game["first"], game["count"], game["slot"], game["chance"], game["payoff"]


@njit(inline="always")
def uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """SplitMix64."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state, float((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@njit(_nrt=False, forceinline=True, error_model="numpy")
def _odds(tree: Tree, node: int, regrets: Array, out: Array, at: int) -> None:
    """The probabilities of a history's moves: chance's, or by regret matching."""
    turn, first, count, slot, chance, _ = tree
    total = 0.0
    for move in range(count[node]):
        out[at + move] = chance[first[node] + move] if turn[node] == CHANCE else max(regrets[slot[node] + move], 0.0)
        total += out[at + move]
    for move in range(count[node]):
        out[at + move] = out[at + move] / total if total > 0 else 1 / count[node]


@njit(_nrt=False, forceinline=True)
def pick(odds: Array, at: int, count: int, draw: float) -> int:
    picked = 0
    for move in range(count - 1):
        draw -= odds[at + move]
        picked += draw >= 0
    return picked


@njit(nogil=True, cache=True)
def external(tree: Tree, regrets: Array, gains: Array, sums: Array, iterations: int, seed: int) -> None:
    """Every move of the player who learns, and one sampled move of everyone else."""
    turn, first, count, slot, _, payoff = tree
    state, odds = np.uint64(seed), np.empty(count.max())
    # A branch is one of the learner's moves: where it leads, the branch that it lies below, and its sequence.
    branches, shares, values = np.empty((len(turn), 3), np.int32), np.empty(len(turn)), np.empty(len(turn))
    for traversal in range(2 * iterations):
        player, opened, index = traversal % 2, 1, 0
        branches[0, 0] = 0
        while index < opened:
            node = branches[index, 0]
            while turn[node] != END and turn[node] != player:
                _odds(tree, node, regrets, odds, 0)
                for move in range(0 if turn[node] == CHANCE else count[node]):
                    sums[slot[node] + move] += odds[move]
                state, draw = uniform(state)
                node = first[node] + pick(odds, 0, count[node], draw)
            values[index] = payoff[node] * (1 - 2 * player)
            if turn[node] == player:
                _odds(tree, node, regrets, shares, opened)
                for move in range(count[node]):
                    branches[opened, 0], branches[opened, 1], branches[opened, 2] = (
                        first[node] + move,
                        index,
                        slot[node] + move,
                    )
                    opened += 1
            index += 1
        for index in range(opened - 1, 0, -1):
            values[branches[index, 1]] += shares[index] * values[index]
        for index in range(1, opened):
            gains[branches[index, 2]] += values[index] - values[branches[index, 1]]


@njit(nogil=True, cache=True, error_model="numpy")
def outcome(
    tree: Tree,
    regrets: Array,
    gains: Array,
    sums: Array,
    baselines: Array,
    rate: float,
    exploration: float,
    iterations: int,
    seed: int,
) -> None:
    """One line of play. With a `rate`, each history's learned value serves as a control variate
    (Schmid et al., AAAI 2019; Davis et al., ICML 2020). `baselines` may be empty without one.
    """
    turn, first, count, slot, _, payoff = tree
    depth, node = 1, len(turn) - 1
    while node:  # the last history is among the deepest
        node, depth = np.nonzero((first <= node) & (count > 0))[0][-1], depth + 1
    width = count.max()
    state, odds, mixed = np.uint64(seed), np.empty(depth * width), np.empty(width)
    path, sampled = (
        np.empty((depth, 2), np.int64),
        np.empty((depth, 2)),
    )  # history and move; its odds, and the learner's so far
    for traversal in range(2 * iterations):
        player, node, length, reach = traversal % 2, 0, 0, 1.0
        while turn[node] != END:
            at, explores = length * width, exploration * (turn[node] == player)
            _odds(tree, node, regrets, odds, at)
            for move in range(count[node]):
                mixed[move] = (1 - explores) * odds[at + move] + explores / count[node]
                if turn[node] == 1 - player:
                    sums[slot[node] + move] += odds[at + move] / reach
            state, draw = uniform(state)
            move = pick(mixed, 0, count[node], draw)
            path[length, 0], path[length, 1], sampled[length, 0], sampled[length, 1] = node, move, mixed[move], reach
            reach *= mixed[move] if turn[node] == player else 1.0
            node, length = first[node] + move, length + 1
        value = payoff[node]
        for step in range(length - 1, -1, -1):
            node, taken = path[step, 0], path[step, 1]
            for move in range(count[node]):
                mixed[move] = baselines[first[node] + move] if rate else 0.0
            if rate:
                baselines[first[node] + taken] += rate * (value - mixed[taken])
            mixed[taken] += (value - mixed[taken]) / sampled[step, 0]
            value = 0.0
            for move in range(count[node]):
                value += odds[step * width + move] * mixed[move]
            for move in range(count[node] if turn[node] == player else 0):
                gains[slot[node] + move] += (1 - 2 * player) * (mixed[move] - value) / sampled[step, 1]
