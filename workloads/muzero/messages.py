"""The arguments and results of MuZero's tasks."""

import numpy as np

from fednode.core.arrays import Arrays
from fednode.core.values import Record
from fednode.workloads.muzero.config import Architecture, Search, Training
from fednode.workloads.nets.training.optimiser import Optimiser


class BuildArgs(Record):
    architecture: Architecture
    network: str
    seed: int


class AgentSpec(Record):
    architecture: Architecture
    network: str
    weights: np.ndarray
    search: Search
    plies: int = 1


class PlayArgs(Record):
    acting: AgentSpec
    games: int
    td_lambda: float
    seed: int


class Games(Record):
    """Whole games, one after another, with a row for each of their T positions: before a roll, and the last, too."""

    positions: np.ndarray  # [T, WIDTH]
    actions: np.ndarray  # [T]: the move or roll that followed
    moves: np.ndarray  # [T, MOST_MOVES]: the legal ones
    shares: np.ndarray  # [T, MOST_MOVES]: the search's probability of each, and zero beyond them
    values: np.ndarray  # [T]: the return, for the player who is moving or has just moved


class MatchArgs(Record):
    acting: AgentSpec
    opponent: str | AgentSpec
    first: int  # the number of the first game
    games: int
    seed: int


class Scores(Record):
    values: list[int]


class Experience(Record):
    parts: list[Games]


class Replay(Record):
    columns: Arrays


class LearnBatch(Record):
    optimiser: Optimiser
    rate: float
    seed: int


class LearnerArgs(Record):
    training: Training
    architecture: Architecture = "latent"  # checkpoints of 0.1.0 name none
