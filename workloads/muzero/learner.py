"""The shard that holds the replay buffer and learns from it."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from fednode.core.contract import Context, Nothing
from fednode.workloads.muzero.batches import Batch, Batches
from fednode.workloads.muzero.messages import Experience, LearnBatch, LearnerArgs, Replay
from fednode.workloads.muzero.narde.position import MOST_MOVES, WIDTH
from fednode.workloads.muzero.networks.building import networks_of
from fednode.workloads.nets.threads import threads
from fednode.workloads.nets.training.buffers import Buffer
from fednode.workloads.nets.training.data_parallel import LearnResult
from fednode.workloads.nets.training.device_adam import DeviceAdam
from fednode.workloads.nets.training.optimiser import Optimiser
from fednode.workloads.nets.training.precision import LossScale, autocast


def replay_buffer(capacity: int) -> Buffer:
    return Buffer(
        capacity,
        positions=np.zeros(WIDTH, np.int8),
        actions=np.zeros((), np.uint8),
        moves=np.zeros(MOST_MOVES, np.uint8),
        shares=np.zeros(MOST_MOVES, np.float16),
        values=np.zeros((), np.float32),
    )


class NetworkTrainer:
    """Gradient steps on one device, none of which reads from it."""

    def __init__(self, args: LearnerArgs, start: Optimiser, rate: float, device: str, precision: str) -> None:
        training = args.training
        self.adam = DeviceAdam(start, rate, training.max_grad_norm, device)
        self._args = args
        self._device = device
        self._precision = precision
        weights = list(training.loss_weights.values())
        self._loss_weights = torch.tensor(weights, dtype=torch.float32, device=device)
        self._scale = LossScale(1, device) if precision == "fp16" else None

    def step(self, batch: Batch) -> Tensor:
        """Returns the losses before it."""
        networks = networks_of(self._args.architecture, self._args.training.network, self.adam.weights, self._device)
        parts = [part.requires_grad_() for part in networks.parts.values()]
        with autocast(self._device, self._precision):
            terms = networks.losses(batch)
        total = (terms * self._loss_weights[: len(terms)] * (self._scale.scale if self._scale else 1)).sum()
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(total, parts)])
        self.adam.step(gradient, self._scale.unscale([gradient[None]]) if self._scale else None)
        return terms.detach()


class MuZeroLearner:
    def __init__(self, args: LearnerArgs) -> None:
        self._args = args
        self._replay = replay_buffer(args.training.replay_size)

    @classmethod
    def create(cls, args: LearnerArgs, context: Context) -> Self:
        return cls(args)

    @classmethod
    def restore(cls, args: LearnerArgs, snapshot: Replay, context: Context) -> Self:
        learner = cls(args)
        learner._replay.load(snapshot.columns)
        return learner

    def snapshot(self, context: Context) -> Replay:
        return Replay(columns=self._replay.saved())

    def remember(self, args: Experience, context: Context) -> Nothing:
        for games in args.parts:
            self._replay.append(**dict(games))
        return Nothing()

    def learn(self, args: LearnBatch, context: Context) -> LearnResult:
        training = self._args.training
        length = training.stretch_length(self._args.architecture)
        batches = Batches(self._replay.filled(), length, training.td_lambda, args.seed)
        trainer = NetworkTrainer(self._args, args.optimiser, args.rate, context.device, context.hardware.precision)
        with threads(context.hardware.threads):
            losses = [trainer.step(batches.draw(training.batch_size)) for _ in range(training.gradient_steps)]
        figures = dict(zip(training.loss_weights, torch.stack(losses).mean(0).tolist(), strict=False))
        return LearnResult(optimiser=trainer.adam.optimiser(), figures=figures)
