"""Self-play beside OpenSpiel and LiteEFG. docs/benchmarks.md gives the method."""

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from measure import CONFIGS, FEDNODE, Watched, json_lines, print_table, step_ends, watch

PEER_SECONDS, PEER_LIMIT = 3, 120
SPEEDS = (  # game, algorithm, fednode's iterations, the peers
    ("leduc", "cfr_plus", 80_000, ("cfr_plus", "lite_efg")),
    ("liars_dice", "cfr_plus", 3000, ("cfr_plus", "lite_efg")),
    ("leduc", "external_sampling", 4_000_000, ("external_sampling",)),
    ("leduc", "outcome_sampling", 8_000_000, ("outcome_sampling",)),
    ("leduc", "nfsp", 40_000, ("nfsp",)),
)
TARGETS = (("leduc", 1e-4, 5000), ("liars_dice", 1e-2, 100))  # with a bound on the iterations
# OpenSpiel's agents also count the end of a game as a step, so this gives both as many gradient steps a game.
SETTINGS = {"nfsp": ("training.learn_every=43",)}


@contextmanager
def one_core() -> Iterator[None]:
    """For a whole run, its coordinator included."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def run_fednode(*overrides: str) -> tuple[Watched, list[dict[str, Any]], float]:
    """With its steps, and when the last one ended."""
    with tempfile.TemporaryDirectory() as out:
        watched = watch([*FEDNODE, "run", CONFIGS / "leduc.yaml", *overrides, "output.plot=false", "--out", out])
        return watched, json_lines(Path(out, "metrics.jsonl")), step_ends(Path(out))[-1]


def speed(game: str, algorithm: str, iterations: int, nodes: int = 1) -> float:
    """From the end of the second step to that of the last but one, since the last is evaluated."""
    training = f"training.algorithm={algorithm}", f"training.iterations={iterations}", *SETTINGS.get(algorithm, ())
    _, first, *_, last, _ = run_fednode(f"game={game}", *training, "evaluation.every=0", f"--nodes={nodes}")[1]
    return (last["iteration"] - first["iteration"]) / (last["elapsed"] - first["elapsed"])


def time_to(game: str, target: float, bound: int) -> float:
    """From the command's start: imports, starting the node, and evaluations are all counted."""
    training = f"training.iterations={bound}", f"training.iterations_per_step={bound // 20}"
    watched, rows, end = run_fednode(f"game={game}", *training, f"training.target_exploitability={target}", "--nodes=1")
    assert rows[-1]["exploitability"] <= target
    return end - watched.started


def run_peer(python: str, solver: str, game: str, seconds: float, target: float = 0) -> float:
    with tempfile.NamedTemporaryFile() as report:
        watch([python, Path(__file__).parent / "peers" / "cfr_peers.py", solver, game, seconds, target, report.name])
        return json.load(report)


def in_turn(repeats: int, what: str, runs: dict[str, Callable[[], float]]) -> Iterator[list[str]]:
    """A row for each of the runs, with the first one's figure over its own."""
    turns = [[run() for run in runs.values()] for _ in range(repeats)]
    for index, name in enumerate(runs):
        ratio = median(turn[0] / turn[index] for turn in turns)
        yield [what, name, f"{median(turn[index] for turn in turns):,.1f}", f"{ratio:,.2f}" if index else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--parts", nargs="+", default=["speed", "target", "nodes", "memory"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    peer, compare = partial(run_peer, options.peer_python), partial(in_turn, options.repeats)

    def rows() -> Iterator[list[str]]:
        with one_core():
            for game, algorithm, iterations, peers in SPEEDS if "speed" in options.parts else ():
                theirs = {f"peer {name}": partial(peer, name, game, PEER_SECONDS) for name in peers}
                ours = {"fednode": partial(speed, game, algorithm, iterations)}
                yield from compare(f"{game}, {algorithm}, a second", ours | theirs)
            for game, target, bound in TARGETS if "target" in options.parts else ():
                theirs = {
                    f"peer {name}": partial(peer, name, game, PEER_LIMIT, target) for name in ("cfr_plus", "lite_efg")
                }
                yield from compare(
                    f"{game}, seconds to {target}", {"fednode": partial(time_to, game, target, bound)} | theirs
                )
        if "nodes" in options.parts:
            runs = {
                f"nodes: {nodes}": partial(speed, "leduc", "external_sampling", 6_000_000, nodes) for nodes in (2, 1)
            }
            yield from compare("leduc, external_sampling, a second", dict(runs))
        if "memory" in options.parts:
            long = "training.iterations=1000000", "training.iterations_per_step=200", "--nodes=1"
            sizes = [size / 1e6 for _, _, size in run_fednode(*long)[0].samples]
            yield [
                "5,000 steps, MB",
                "a quarter in; near the end",
                f"{sizes[len(sizes) // 4]:.1f}; {sizes[-3]:.1f}",
                "",
            ]

    print_table(["", "", "", "the first row over this"], rows())


if __name__ == "__main__":
    main()
