"""What nodes run for MuZero."""

from fednode.workloads.muzero.learner import MuZeroLearner
from fednode.workloads.muzero.networks.building import build
from fednode.workloads.muzero.playing import match, self_play

__all__ = ["Learner", "build", "match", "self_play"]

Learner = MuZeroLearner  # the kind of shard, as checkpoints name it
