"""What the run loop needs of whoever executes its jobs: nodes over gRPC, or this process."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

from fednode.core.jobs import Job, Outcome


class ShardLost(Exception):
    """A shard went with its node. Every job of the epoch fails with this, and the run rolls back."""


class Workers(Protocol):
    """Called from the driver's thread."""

    @property
    def slots(self) -> int:
        """How many jobs can run at once."""

    @property
    def unbalanced(self) -> bool:
        """Whether the shards would be better spread if they were placed again."""

    def start(self, job: Job) -> Future[Outcome]: ...

    def reset(self, epoch: int) -> None:
        """Forget all jobs and shards."""

    def refuse(self, node: str, reason: str) -> None:
        """This node's result could not be used."""

    def clients(self, at_least: int, among: Sequence[str] | None) -> Future[list[str]]: ...
