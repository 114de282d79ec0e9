"""The run's status as Prometheus metrics. Labels are bounded: by node, never by client or step."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fednode.coordinator.status import Status
from fednode.core.resources import Usage

PHASES = ("starting", "running", "finished", "failed", "interrupted")
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

# By their key in `Status.totals`.
COUNTERS = {
    "steps": ("steps", "Steps completed, those repeated after a rollback too."),
    "tasks": ("tasks", "Task results delivered."),
    "retries": ("task_retries", "Tasks sent again because their node was lost."),
    "refused_results": ("refused_results", "Results of the wrong type, shape or size."),
    "lost_nodes": ("lost_nodes", "Nodes that went without saying goodbye."),
    "rollbacks": ("rollbacks", "Returns to a checkpoint because a shard was lost."),
    "checkpoints": ("checkpoints", "Checkpoints written."),
    "bytes_sent": ("sent_bytes", "Bytes from the coordinator to nodes."),
    "bytes_received": ("received_bytes", "Bytes from nodes to the coordinator."),
}


def registry_for(status: Status) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status))
    steps = Histogram("fednode_step_duration_seconds", "Time per step.", buckets=SECONDS, registry=registry)
    tasks = Histogram("fednode_task_duration_seconds", "Time per task.", buckets=SECONDS, registry=registry)
    status.on_step.append(lambda row, seconds: steps.observe(seconds))
    status.on_task.append(lambda job, outcome: tasks.observe(outcome.seconds))
    return registry


class _StatusCollector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from self._run()
        yield from self._processes()

    def _run(self) -> Iterator[Metric]:
        status, plan, latest = self._status, self._status.plan, self._status.latest
        phase = GaugeMetricFamily("fednode_run_phase", "1 for the phase that the run is in.", labels=["phase"])
        for name in PHASES:
            phase.add_metric([name], name == status.phase)
        yield phase
        yield GaugeMetricFamily("fednode_run_exact", "1 while the run repeats.", status.exactness()["exact"])
        yield GaugeMetricFamily("fednode_step", "The last completed step.", latest.get("step", 0))
        yield GaugeMetricFamily("fednode_queued_tasks", "Tasks that wait for a node.", status.queued)
        for total, (name, description) in COUNTERS.items():
            yield CounterMetricFamily(f"fednode_{name}", description, status.totals[total])
        if plan is None:
            return
        yield GaugeMetricFamily("fednode_planned_steps", "The run's length.", plan.steps)
        work = CounterMetricFamily("fednode_work", "Work done, in the workload's unit.", labels=["unit"])
        work.add_metric([plan.work], status.totals["work"])
        yield work
        figures = GaugeMetricFamily("fednode_figure", "The last value of each figure.", labels=["name"])
        for name, value in latest.items():
            if name not in ("step", "digest") and value is not None:
                figures.add_metric([name], value)
        yield figures

    def _processes(self) -> Iterator[Metric]:
        nodes = {name: node.usage for name, node in self._status.nodes.copy().items()}
        yield GaugeMetricFamily("fednode_nodes", "Connected nodes.", len(nodes))
        yield from _usage("coordinator", [], {(): self._status.usage})
        yield from _usage("node", ["node"], {(name,): usage for name, usage in nodes.items()})
        gpu = GaugeMetricFamily("fednode_node_gpu_memory_bytes", "GPU memory in use.", labels=["node"])
        for name, usage in nodes.items():
            gpu.add_metric([name], usage.gpu_memory)
        yield gpu


def _usage(role: str, labels: list[str], processes: dict[tuple[str, ...], Usage]) -> Iterator[Metric]:
    cpu = CounterMetricFamily(f"fednode_{role}_cpu_seconds", "Processor time.", labels=labels)
    memory = GaugeMetricFamily(f"fednode_{role}_memory_bytes", "Proportional set size.", labels=labels)
    peak = GaugeMetricFamily(f"fednode_{role}_peak_memory_bytes", "The highest memory seen.", labels=labels)
    for values, usage in processes.items():
        cpu.add_metric(values, usage.cpu_seconds)
        memory.add_metric(values, usage.memory)
        peak.add_metric(values, usage.peak_memory)
    yield from (cpu, memory, peak)
