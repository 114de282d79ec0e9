import subprocess
from pathlib import Path

import pytest
from examples import QUIET, fl, muzero, tally
from scraping import fetch, needs_prometheus, scrape

import fednode

pytestmark = pytest.mark.slow

WORKLOADS = {
    "samples": fl(),
    "steps": QUIET | {"workload": "rl", "env": {"id": "CartPole-v1", "num_envs": 4}, "evaluation": {"episodes": 1}}
    | {"training": {"n_steps": 16, "total_timesteps": 192}},
    "iterations": QUIET | {"workload": "cfr", "game": "kuhn", "training": {"iterations": 30}},
    "games": muzero(),
}  # fmt: skip


def staying(processes, *args):
    process = processes.start(*args, "--out=run", "--stay")
    process.says("still serving")
    return process, process.says(r"http://(\S+)/metrics")[1]


@needs_prometheus
@pytest.mark.parametrize("unit", WORKLOADS)
def test_each_workloads_metrics_agree_with_its_log_and_pass_promtool(processes, unit):
    _, address = staying(processes, "run", processes.config(WORKLOADS[unit]), "--nodes=0")
    samples, run = scrape(address), fednode.load("run")
    assert samples["fednode_work_total", unit] == sum(row[unit] for row in run.metrics) > 0
    assert samples["fednode_step_duration_seconds_count",] == samples["fednode_step",] == len(run.metrics)
    assert samples["fednode_checkpoint_duration_seconds_count",] == samples["fednode_checkpoints_total",] >= 2
    timed = sum(value for key, value in samples.items() if key[0] == "fednode_task_duration_seconds_count")
    assert timed == samples["fednode_tasks_total",] > 0
    assert {key[2]: value for key, value in samples.items() if key[:2] == ("fednode_figure", "true")} == run.record[
        "figures"
    ]
    subprocess.run(["promtool", "check", "metrics"], input=fetch(address, "/metrics")[1], text=True, check=True)


def test_a_finished_run_stays_visible_and_does_not_start_again(processes):
    config = processes.config(tally(steps=5))
    first, address = staying(processes, "run", config, "--nodes=2")
    before, written = scrape(address), {path: path.read_bytes() for path in Path("run").glob("*.*")}
    assert before["fednode_nodes",] == 0 and not first.children()
    again, address = staying(processes, "coordinator", config, "--listen=127.0.0.1:0")
    after = scrape(address)
    shown = [key for key in before if key[0].startswith(("fednode_run_", "fednode_figure", "fednode_planned"))]
    assert {key: after[key] for key in shown} == {key: before[key] for key in shown}
    assert (after["fednode_run_phase", "finished"], after["fednode_step",], after["fednode_steps_total",]) == (1, 5, 0)
    assert fetch(address, "/healthz") == (200, '{"status": "finished"}')
    for process in (first, again):
        process.terminate()
        assert "finished 5 steps" in process.ends()
    assert {path: path.read_bytes() for path in written} == written


def test_a_failed_run_stays_visible_as_failed(processes):
    run, address = staying(processes, "run", processes.config(tally(fault="raise")), "--nodes=0")
    assert fetch(address, "/healthz")[0] == 503 and scrape(address)["fednode_run_phase", "failed"] == 1
    run.terminate()
    assert "ZeroDivisionError" in run.ends(1)
