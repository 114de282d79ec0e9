"""The real hub, scheduler and fleet, with simulated nodes and time in place of sockets."""

import asyncio
import itertools
import logging
import random
from collections import Counter
from types import SimpleNamespace

import pytest
from tally import Number

from fednode.coordinator import events as ev
from fednode.coordinator import hub as hub_module
from fednode.coordinator.blobs import BlobStore
from fednode.coordinator.checkpoints import SavedFleet
from fednode.coordinator.fleet import RunFleet
from fednode.coordinator.status import Status
from fednode.coordinator.workers import ShardLost
from fednode.core.config import Nodes
from fednode.core.contract import Shard, Task
from fednode.core.jobs import Job, Outcome
from fednode.core.values import unpack
from fednode.proto import fleet_pb2 as pb
from fednode.proto import wire

TASKS = 24
NEVER = 10**9


class Simulation:
    def __init__(self, seed, folder):
        self.rng, self.now, self.status = random.Random(seed), 0.0, Status()
        self.hub = hub_module.Hub(asyncio.get_running_loop(), Nodes(max_attempts=NEVER), 1, self.status)
        self.fleet = RunFleet(self.hub, BlobStore(folder), self.status, NEVER)
        self.names = (f"n{number}" for number in itertools.count())
        self.nodes, self.sent_before, self.deliveries = [], [], Counter()
        self.status.on_task.append(lambda job, outcome: self.deliveries.update([job.number]))
        self.shards = self.rng.choice([0, 0, 1, 3])
        self.executed = {}  # by epoch and shard: the node and value of each task, in the order run

    async def drive(self):
        shards = [Shard(kind="S", index=index) for index in range(self.shards)]
        tasks = [
            Task("echo", Number(value=n), shard=shards[n % len(shards)] if shards and n % 2 else None)
            for n in range(TASKS)
        ]
        while True:
            try:
                return [number.value async for number in self.fleet.map(tasks, Number)]
            except ShardLost:
                await self.fleet.load(SavedFleet())

    def act(self, faults):
        awake = [node for node in self.nodes if not node.frozen]
        action = self.rng.choice(["join", "kill", "freeze", "thaw", "repeat", "wait"] if faults else ["work"])
        if action == "join" or not awake:
            link = hub_module.Link(next(self.names), "", "")
            self.nodes.append(SimpleNamespace(link=link, jobs=[], frozen=False, assembler=wire.Assembler()))
            self.hub.join(link, pb.Ready(slots=self.rng.randint(1, 3)))
        elif action == "kill":
            self.hub.leave(self.rng.choice(awake).link, "killed", willingly=self.rng.random() < 0.3)
        elif action in ("freeze", "thaw"):
            self.rng.choice(self.nodes).frozen = action == "freeze"
        elif action == "repeat" and self.sent_before:
            self.hub.finish(*self.rng.choice(self.sent_before))
        else:
            self.work(self.rng.choice(awake))
        for _ in range(12 if action == "wait" else 1):
            self.now += 1
            for node in awake:
                self.hub.heard(node.link)
            self.hub._handle(ev.Tick())

    def work(self, node):
        """A node that was dropped does not know it until it has nothing left to send."""
        while not node.link.outbox.empty():
            for frame in node.link.outbox.get_nowait() or ():
                if isinstance(job := node.assembler.add(frame), Job):
                    node.jobs.append(job)
        if node.jobs:
            job = node.jobs.pop(self.rng.randrange(len(node.jobs)))
            if job.shard:
                self.executed.setdefault((job.epoch, job.shard), []).append(
                    (node.link.name, unpack(job.payload)["value"])
                )
            self.sent_before.append((node.link, Outcome(job.number, job.epoch, job.payload)))
            self.hub.finish(*self.sent_before[-1])
        elif node.link.closed.is_set():
            self.nodes.remove(node)


@pytest.mark.parametrize("first_seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (250, 500, 750))])
def test_every_result_is_delivered_once_and_in_order(first_seed, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.ERROR)
    seen = Counter()

    async def play(seed):
        world = Simulation(seed, tmp_path)
        monkeypatch.setattr(hub_module, "time", SimpleNamespace(monotonic=lambda: world.now))
        driver = asyncio.create_task(world.drive())
        for turn in range(5000):
            world.act(faults=turn < 80 and world.rng.random() < 0.4)
            await asyncio.sleep(0)
            if driver.done():
                break
        assert driver.result() == list(range(TASKS)), seed
        assert set(world.deliveries.values()) == {1}, seed
        for runs in world.executed.values():
            nodes, values = zip(*runs, strict=True)
            assert len(set(nodes)) == 1 and list(values) == sorted(set(values)), seed
        seen.update(world.status.totals, rollbacks=world.hub.epoch)

    async def play_all():
        for seed in range(first_seed, first_seed + 250):
            await play(seed)

    asyncio.run(play_all())
    assert min(seen["lost_nodes"], seen["retries"], seen["rollbacks"]) > 100  # the schedules did hurt
