"""PPO beside Stable-Baselines3. docs/benchmarks.md gives the method."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from measure import CONFIGS, FEDNODE, json_lines, print_table, watch

from fednode.node.host import usable_cores

PER_UPDATE = 32 * 128
STARPILOT = ("env.id=StarpilotEasy-v0", "env.kwargs={num_levels: 200}", "env.shards=2", "evaluation.episodes=1")
UPDATES = {"R1": 40, "R2": 3}
VARIANTS = {
    "R1": {"fednode": (), "fednode, environments one by one": ("env.native=false",)},
    "R2": {
        "fednode": (*STARPILOT, "training.learners=2"),
        "fednode, gloo": (*STARPILOT, "training.learners=2", "training.all_reduce=gloo"),
        "fednode, one node": (*STARPILOT, "--nodes=1"),
    },
}


def run_fednode(overrides: tuple[str, ...], updates: int) -> float:
    """Without the first update, and without the last, in which it evaluates."""
    with tempfile.TemporaryDirectory() as out:
        length = f"training.total_timesteps={(updates + 1) * PER_UPDATE}"
        watch([*FEDNODE, "run", CONFIGS / "r1.yaml", *overrides, length, "output.plot=false", "--out", out])
        first, *_, last, _ = json_lines(Path(out, "metrics.jsonl"))
    return (last["env_steps"] - first["env_steps"]) / (last["elapsed"] - first["elapsed"])


def run_peer(workload: str, threads: int) -> float:
    with tempfile.NamedTemporaryFile() as report:
        watch(
            [
                sys.executable,
                Path(__file__).parent / "peers" / "rl_sb3.py",
                workload,
                threads,
                UPDATES[workload],
                report.name,
            ]
        )
        return json.load(report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=list(VARIANTS), choices=VARIANTS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--brief", action="store_true", help="Time only fednode's first variant.")
    options, rows = parser.parse_args(), []
    for workload in options.workloads:
        turns = []
        for _ in range(options.repeats):  # in turn, because a machine's speed drifts
            variants = list(VARIANTS[workload].items())[: 1 if options.brief else None]
            ours = {name: run_fednode(overrides, UPDATES[workload]) for name, overrides in variants}
            counts = {1, usable_cores()} if workload == "R1" else {usable_cores()}  # with images, more threads win
            theirs = {
                f"Stable-Baselines3, threads: {threads}": run_peer(workload, threads) for threads in sorted(counts)
            }
            turns.append({name: (speed, speed / max(theirs.values())) for name, speed in (ours | theirs).items()})
        for name in turns[0]:
            speed, ratio = map(median, zip(*(turn[name] for turn in turns), strict=True))
            rows.append([workload, name, f"{speed:,.0f}", f"{ratio:.2f}"])
    print_table(["workload", "", "steps a second", "times the peer's best"], rows)


if __name__ == "__main__":
    main()
