import csv
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from examples import dropout_and_batch_norm, fl, history, merged, result_bytes, run_here

import fednode
from fednode.core.loading import load_config
from fednode.running.launch import LaunchOptions
from fednode.studies.compare import compare
from fednode.studies.groups import gather
from fednode.studies.sweep import grid, sweep
from fednode.workloads.fl import selectors, strategies

EXAMPLE = Path(__file__).parents[2] / "examples" / "selector"
OWN = """
import numpy as np

def strategy(weights, reports, state):
    state["rounds"] = np.array(state.get("rounds", 0) + 1)
    return {name: reports[0].change[name] / state["rounds"] for name in weights}

async def selector(pool):
    pool.state["seen"] = pool.state.get("seen", 0) + np.nan_to_num(pool.updates[:, 0])
    return pool.best(await pool.measure(pool.clients) + pool.state["seen"])
"""


def kinds(union):
    return [option.model_fields["kind"].default for option in union.__origin__.__args__]


def every_method():
    world = {"clients": {"per_round": 5, "devices": "mixed", "dropout": 0.1}, "training": {"fuse": 2, "rounds": 6}}
    changes = {name: {"strategy": name} for name in kinds(strategies.AnyStrategy)}
    changes |= {name: {"clients": {"selection": name}} for name in kinds(selectors.Selection)}
    changes |= {
        "own": {"strategy": "own:strategy", "clients": {"selection": "own:selector"}},
        "fedbn": dropout_and_batch_norm(
            strategy="fedbn", training={"rounds": 6}, clients={"per_round": 3}, evaluation={"every": 3}
        ),
        "private": {
            "privacy": {"clip": 1, "noise_multiplier": 0.1},
            "compression": "quantized",
            "clients": {"selection": "poisson"},
        },
        "all at once": {
            "strategy": {"kind": "fedbuff", "buffer": 3},
            "aggregation": "median",
            "compression": "top_k",
            "training": {"optimizer": "adam", "learning_rate": 0.01, "personal": "5", "freeze": "1.bias"},
            "clients": {"selection": "oort", "faults": "noisy", "availability": 0.5, "availability_period": 2},
            "evaluation": {"validation": 0.1, "per_client": True},
        },
    }
    return {name: merged(fl(**world), change) for name, change in changes.items()}


@pytest.mark.slow
def test_every_strategy_and_selector_gives_the_same_bytes_on_1_and_3_nodes_and_across_a_resume():
    Path("own.py").write_text(OWN)
    methods = every_method()

    def on(nodes, out, *overrides):
        configs = {name: load_config(config, ["training.horizon=6", *overrides]) for name, config in methods.items()}
        assert not sweep(configs, Path(out), LaunchOptions(nodes=nodes, http=None))

    on(3, "straight")
    on(1, "resumed", "training.rounds=3")
    on(1, "resumed")
    for name in methods:
        straight, resumed = Path("straight", name), Path("resumed", name)
        assert (result_bytes(straight), history(straight)) == (result_bytes(resumed), history(resumed)), name
    assert len({result_bytes(Path("straight", name)) for name in methods}) >= len(methods) - 2  # fedavg is random


def test_a_comparison_has_the_mean_and_deviation_over_seeds_and_keeps_names_as_text():
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "user_models.py", "my_models.py")
    configs = grid(fl(), ["training.model_architecture=my_models:Linear"], ["seed=[0, 1]", "training.rounds=[1, 9]"])
    assert list(configs)[1] == "seed=0,training.rounds=9" and not sweep(configs, Path("runs"), LaunchOptions(nodes=0))
    printed = compare([Path("runs"), Path("runs/seed=0,training.rounds=1")], Path("out"), target=0.5)
    short, long = csv.DictReader(Path("out/table.csv").read_text().splitlines())
    first, second = (
        fednode.load(f"runs/seed={seed},training.rounds=9").metrics[-1]["test_accuracy"] for seed in (0, 1)
    )
    assert float(long["test_accuracy_mean"]) == pytest.approx((first + second) / 2)
    assert float(long["test_accuracy_std"]) == pytest.approx(abs(first - second) / 2**0.5)
    assert (short["setting"], short["seeds"], short["rounds_to_target_n"], long["rounds_to_target_n"]) == (
        "training.rounds=1",
        "2",
        "0",
        "2",
    )
    assert re.search(rf"training.rounds=9 +2 +{(first + second) / 2:.1%} ± ", printed)
    assert re.search(r"training.rounds=9 \| 2 \|.* s \|.* bytes \|$", Path("out/table.md").read_text())
    assert r"$\pm$" in Path("out/table.tex").read_text()
    assert {path.stem for path in Path("out").glob("*.png")} == {"by_round", "by_virtual_time", "by_total_bytes"}


def test_seeds_stay_together_where_auto_resolved_differently_and_a_bad_first_run_stops_nothing():
    for seed in (0, 1):
        run_here(fl(seed=seed, training={"rounds": 1, "fuse": 1 + seed}), f"runs/{seed}")
    assert [(group.label, len(group.runs)) for group in gather([Path("runs")]).groups] == [("all", 2)]
    configs = grid(fl(), ["training.rounds=1", "training.fuse=3"], ["strategy=[fedbn, fedavg]"])
    assert sweep(configs, Path("runs"), LaunchOptions(nodes=0)) == ["strategy=fedbn"]
    assert [group.label for group in gather([Path("runs")]).groups] == [f"training.fuse={size}" for size in (1, 2, 3)]


def test_runs_of_an_edited_module_are_not_taken_for_seeds_of_one_setting():
    for seed, bias in enumerate((True, False)):
        Path("edited.py").write_text(f"import torch\nmake = lambda shape, n: torch.nn.Linear(shape[0], n, {bias})")
        run_here(fl(seed=seed, training={"rounds": 1, "model_architecture": "edited:make"}), f"runs/{seed}")
    assert [group.label[:14] for group in gather([Path("runs")]).groups] == ["module edited="] * 2


@pytest.mark.parametrize(
    ("varied", "message"),
    [
        (["seed=3"], "is not KEY="),
        (["strategy=[fedavg, fedprax]"], 'with strategy="fedprax".*did you mean fedprox'),
        (["seed=[1, 1]"], "a value twice"),
        ([f"{name}={list(range(101))}" for name in ("seed", "training.rounds")], "the limit is 10,000"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(varied, message):
    with pytest.raises(fednode.InputError, match=message):
        grid(fl(), [], varied)


@pytest.mark.slow
def test_a_sweep_keeps_its_nodes_outlives_a_failed_run_and_resumes(processes):
    config = fl(training={"rounds": 60})
    command = (
        "sweep",
        processes.config(config),
        "--vary=training.learning_rate=[0.1, 0.01, 1e9, 0.02]",
        "--nodes=1",
        "--out=runs",
    )
    first = processes.start(*command)
    first.reaches("runs/training.learning_rate=0.1", 1)
    nodes = first.local_nodes()
    first.reaches("runs/training.learning_rate=0.01", 1)
    assert first.local_nodes() == nodes
    first.send_signal(signal.SIGINT)
    first.ends(130)
    assert re.search("finished already.*diverged.*1 of 4 runs failed", processes.start(*command).ends(1), re.DOTALL)
    for rate in (0.01, 0.02):
        alone = run_here(config, overrides=[f"training.learning_rate={rate}"])
        assert result_bytes(f"runs/training.learning_rate={rate}") == result_bytes(alone)


@pytest.mark.slow
def test_the_example_selector_is_short_and_is_compared_with_three_others():
    assert len((EXAMPLE / "quick_learners.py").read_text().splitlines()) < 30
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run([EXAMPLE / "run.sh", "study", "training.rounds=12"], env=os.environ | {"PATH": path}, check=True)
    rows = list(csv.DictReader(Path("study/table.csv").read_text().splitlines()))
    assert [row["seeds"] for row in rows] == ["2"] * 4 and min(float(row["best_accuracy_mean"]) for row in rows) > 0.3
