"""How fast the dashboard opens on a large run, and what an open page costs a run.

    python benchmarks/dashboard.py [--nodes 100] [--steps 100000] [--pairs 10] [--keep DIR]

It needs Chromium and Playwright. The run is real and still going when the page opens. It is the tests'
`tally` workload, whose tiny tasks keep the coordinator as busy as it can be.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from measure import CONFIGS, print_table

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from browsing import chromium  # noqa: E402
from processes import Process, Processes, steps_done  # noqa: E402

from fednode.coordinator.web.routes import PUSH_SECONDS  # noqa: E402

WINDOW = {"width": 1920, "height": 1080}
SPAN_SECONDS = 2 * PUSH_SECONDS  # so that every span holds the same number of updates
PATIENCE_SECONDS = 1800


def cpu_seconds(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def browser_processes(*servers: Process) -> list[psutil.Process]:
    others = {member for server in servers for member in (server, *server.children(recursive=True))}
    return [child for child in psutil.Process().children(recursive=True) if child not in others]


def show(page: Any, address: str, nodes: int) -> None:
    """Returns when the curves and every node's card are there."""
    page.goto(address)
    drawn = "nodes => document.querySelector('.figure canvas') && document.querySelectorAll('.card').length >= nodes"
    page.wait_for_function(drawn, arg=nodes)
    page.evaluate("new Promise(requestAnimationFrame)")


def opening(browser: Any, address: str, nodes: int, server: Process, run: Process) -> list[str]:
    page = browser.new_page(viewport=WINDOW)
    time.sleep(2)  # the browser is still starting its window
    before, start = cpu_seconds(browser_processes(server, run)), time.monotonic()
    show(page, address, nodes)
    seconds, used = time.monotonic() - start, cpu_seconds(browser_processes(server, run)) - before
    page.close()
    return [f"{seconds:.2f}", f"{used:.2f}"]


def cost(browser: Any, run: Process, folder: Path, nodes: int, pairs: int) -> list[str]:
    """Spans with and without the page alternate, so that drift in the machine's speed cancels."""
    page, address = browser.new_page(viewport=WINDOW), run.says(r"dashboard at (\S+)")[1]
    spans: dict[bool, list[tuple[float, ...]]] = {True: [], False: []}
    messages: list[int] = []  # the size of each that the page's WebSocket has received
    page.on("websocket", lambda socket: socket.on("framereceived", lambda text: messages.append(len(text))))

    def counters() -> tuple[float, ...]:
        """By the run's own clock, at the end of its last step."""
        with (folder / "metrics.jsonl").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
            row = json.loads(file.read().split(b"\n")[-2])
        return row["elapsed"], row["step"], cpu_seconds([run]), cpu_seconds(browser_processes(run)), sum(messages)

    for pair in range(pairs):
        for watched in (pair % 2 == 0, pair % 2 == 1):
            if watched:
                show(page, address, nodes)
            else:
                page.goto("about:blank")
            page.wait_for_timeout(2000)  # unlike time.sleep, this lets Playwright deliver the messages
            before = counters()
            page.wait_for_timeout(1000 * SPAN_SECONDS)
            seconds, *grown = (after - first for first, after in zip(before, counters(), strict=True))
            spans[watched].append(tuple(value / seconds for value in grown))
    page.close()
    lost = [100 * (1 - seen[0] / alone[0]) for seen, alone in zip(spans[True], spans[False], strict=True)]
    seen, alone = ([statistics.mean(column) for column in zip(*spans[key], strict=True)] for key in (True, False))
    return [
        f"{alone[0]:.1f} / {seen[0]:.1f}",
        f"{statistics.mean(lost):.1f} ± {statistics.stdev(lost) / pairs**0.5:.1f} %",
        f"{1000 * alone[1] / alone[0]:.2f} / {1000 * seen[1] / seen[0]:.2f}",
        f"{100 * alone[2]:.1f} / {100 * seen[2]:.1f} %",
        f"{alone[3] / 1000:.1f} / {seen[3] / 1000:.1f}",
    ]


def measure(processes: Processes, scratch: Path, nodes: int, steps: int, pairs: int, keep: Path | None) -> None:
    config = {"workload": "tally", "shards": 0, "lagged": False, "tasks": 2, "steps": 10**9}
    out, environment = (keep or scratch / "runs") / "large", {"PYTHONPATH": str(TESTS / "fixtures")}
    # The first steps are taken in one process, which is quicker.
    run = processes.start("run", processes.config(config), "--nodes=0", f"--out={out}", env=environment)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while steps_done(out) < steps and run.poll() is None and time.monotonic() < deadline:
        time.sleep(2)
    run.says(r"step \d+/")
    run.terminate()
    run.ends(130)
    run = processes.start("resume", out, f"--nodes={nodes}", env=environment)
    run.says(r"step \d+/", times=5)
    ui = processes.start("ui", out.parent)
    own, listed = run.says(r"dashboard at (\S+)")[1], ui.says(r"http://\S+")[0] + "#/watch?run=large"
    print(f"{nodes} nodes, {steps_done(out):,} steps, load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    with chromium() as browser:
        visits = {"the run's own, first visit": own, "the run's own, again": own, "fednode ui, first visit": listed}
        rows = [[name, *opening(browser, address, nodes, ui, run)] for name, address in visits.items()]
        print_table(["page", "seconds to open", "browser's CPU seconds"], rows)
        ui.terminate()
        rows = [[f"tiny tasks, {nodes} nodes", *cost(browser, run, out, nodes, pairs)]]
        run.terminate()
        run.ends(130)
        out = scratch / "quickstart"
        run = processes.start("run", CONFIGS / "quickstart.yaml", "training.rounds=100000", "--nodes=2", f"--out={out}")
        run.reaches(out, 5)
        rows.append(["quickstart, 2 nodes", *cost(browser, run, out, 2, pairs)])
    print("\nwithout / with the page; ± is the standard error")
    costs = ["coordinator's CPU ms a step", "browser's share of a core", "socket's kB a second"]
    print_table(["run", "steps a second", "slower by", *costs], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"nodes": 100, "steps": 100_000, "pairs": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the large run for the next time")
    with tempfile.TemporaryDirectory() as scratch:
        processes = Processes(Path(scratch))
        try:
            measure(processes, Path(scratch), **vars(parser.parse_args()))
        finally:
            processes.end_all()


if __name__ == "__main__":
    main()
