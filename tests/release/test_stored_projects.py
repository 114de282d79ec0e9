"""Projects as a release wrote them, beside what it found in them. When one fails, change the code, never the folder."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import stored_runs
from processes import free_address
from safetensors.numpy import load_file
from stored_runs import CONTINUED, EXPECTED, FIXTURES, RUN
from typer.testing import CliRunner

import fednode
from fednode.cli.main import app
from fednode.coordinator import folder, results
from fednode.coordinator.web.view import RunView
from fednode.dashboard.catalog import RunCatalog
from fednode.dashboard.checking import leaves

SECOND = FIXTURES / "release-0.2.0"
RUNS = sorted(record.parent for record in FIXTURES.glob("release-*/**/run.json"))
PROJECTS = sorted(run.parent for run in RUNS if run.name == RUN.name)


def named(path):
    return path.relative_to(FIXTURES).as_posix()


def about(expected):
    """Other processors and versions round otherwise."""
    return pytest.approx(expected, rel=2e-3, abs=2e-3)


def copy_here(project):
    """Returns what its release found."""
    if (project / "gpt2").exists():
        pytest.importorskip("peft")
    shutil.copytree(project, Path(), dirs_exist_ok=True)
    return json.loads(EXPECTED.read_text()) if EXPECTED.exists() else None


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path_factory, monkeypatch):
    """As on another machine."""
    monkeypatch.setenv("FEDNODE_CACHE", str(tmp_path_factory.mktemp("cache")))


def test_no_project_of_the_second_release_has_gone():
    assert len(list(SECOND.iterdir())) >= 15 and len(RUNS) >= 18


@pytest.mark.parametrize("path", RUNS, ids=named)
def test_a_stored_run_loads_whole(path):
    run = fednode.load(path)
    record = run.record
    assert record["format"] == 1 and run.exact

    config = dict(leaves(folder.read_config(path).model_dump(mode="json")))
    kept = {key: value for key, value in leaves(record["config"]) if "/project" not in str(value)}
    assert {key: config[key] for key in kept} == kept

    rows = [json.loads(line) for line in (path / "metrics.jsonl").read_text().splitlines()]
    assert run.metrics == rows and run.digest == rows[record["step"] - 1]["digest"]
    assert results.check(path, record)
    np.testing.assert_equal(dict(run.result), load_file(path / "result.safetensors"))

    shown, curves = RunView(path, lambda summary: summary).read()
    assert json.loads(shown["summary"])["step"] == len(curves) == len(rows)
    assert json.loads(shown["plan"]) and json.loads(shown["activity"])["events"]


@pytest.mark.slow
@pytest.mark.parametrize("project", PROJECTS, ids=named)
def test_a_stored_run_evaluates_and_predicts_as_it_did(project, monkeypatch):
    expected = copy_here(project)
    stored_runs.sites_here(monkeypatch)
    assert_has(stored_runs.evaluation(), expected["evaluation"])
    predictions = stored_runs.predictions()
    assert predictions.keys() == expected["predictions"].keys()
    for model, columns in expected["predictions"].items():
        for name, column in columns.items():
            wanted = column if isinstance(column[0], str) else about(column)
            assert predictions[model][name] == wanted, f"{name} of {model}"


@pytest.mark.slow
@pytest.mark.parametrize("project", PROJECTS, ids=named)
def test_a_stored_run_goes_on_as_it_did_in_its_release(project, monkeypatch):
    expected = copy_here(project)
    stored_runs.sites_here(monkeypatch)
    stored_runs.resumed(expected["longer"])
    assert_went_on(project, expected)


@pytest.mark.slow
def test_nodes_go_on_from_stored_state_folders(processes):
    expected = copy_here(SECOND / "fl-sites")
    address = free_address()
    coordinator = processes.start("resume", RUN, expected["longer"], "--listen", address)
    for name in stored_runs.site_names():
        own = ["--client", name, "--data", f"{name}.csv", "--state", f"{name}-state", "--policy", stored_runs.POLICY]
        processes.start("node", "--connect", address, "--allow", "mine", *own)
    coordinator.ends()
    assert_went_on(SECOND / "fl-sites", expected)


@pytest.mark.slow
def test_a_killed_private_run_replays_its_journal_and_the_sites_keep_their_accounts(monkeypatch):
    expected = copy_here(SECOND / "fl-secure")
    killed = fednode.load(RUN).metrics
    spent = json.loads(Path("east-state/spent.json").read_text())
    sites = stored_runs.sites_here(monkeypatch)
    resumed = stored_runs.resumed(expected["longer"])

    # Round 3's sum comes from the journal, and its noise from the secret.
    trained = [job.name for name, job, _ in sites.sent if name == "east" and job.function == "offer_train"]
    assert trained == ["offer_train (round 4, east)", "offer_train (round 5, east)"]
    assert resumed.metrics[2]["test_loss"] == pytest.approx(killed[2]["test_loss"], rel=1e-4)
    for name in ("epsilon", "record_epsilon"):
        assert resumed.metrics[-1][name] == about(expected["metrics"][-1][name])
    now = json.loads(Path("east-state/spent.json").read_text())
    assert len(spent) == 3 and len(now) == 5 and {key: now[key] for key in spent} == spent


@pytest.mark.slow
def test_a_site_still_refuses_to_open_its_totals_with_other_sites_than_its_folder_records(monkeypatch):
    copy_here(SECOND / "fl-secure")
    shutil.rmtree("west-state")
    stored_runs.sites_here(monkeypatch)
    with pytest.raises(fednode.FednodeError, match="has been opened over east, north, west"):
        fednode.run(folder.read_config(RUN, ["clients.count=2", "clients.per_round=2"]).model_dump(), progress=False)


@pytest.mark.parametrize("name", ["fl-feddyn", "trees"])
def test_the_dashboard_reads_stored_baselines(name):
    rows = RunView(SECOND / name / RUN, lambda summary: summary).baselines()
    (pooled,) = [row["figures"] for row in rows if (row["model"], row["site"]) == ("federated", "all sites")]
    assert pooled["test_auc"] == about(fednode.load(SECOND / name / RUN).metrics[-1]["test_auc"])


def test_the_dashboard_finds_stored_statistics():
    copy_here(SECOND / "fl-sites")
    catalog = RunCatalog(Path(), processes=None)
    assert catalog.statistics_names() == ["stats"]
    assert json.loads(catalog.statistics("stats"))["pooled"]["rows"] == 60 + 80


@pytest.mark.slow
def test_a_stored_spot_is_inspected_with_its_lock():
    command("inspect", SECOND / "cfr-spot" / RUN, "--actions", "check", "--csv", "hands.csv")
    hands = {row["hand"]: row for row in read_csv("hands.csv")}
    assert float(hands["JhJc"]["check"]) == 1
    assert [float(hands[hand]["check"]) for hand in ("QhJh", "QcJc")] == about([0.8406, 0.8406])
    assert float(hands["range"]["ev"]) == about(38.005)


@pytest.mark.slow
def test_a_stored_sweep_is_compared_and_lengthened():
    copy_here(SECOND / "cfr-sweep")
    stored = {run.name: fednode.load(run).metrics for run in Path("sweep").iterdir()}
    command("compare", "sweep", "--out", "tables")
    groups = {row["setting"]: row for row in read_csv("tables/table.csv")}
    last = [stored[f"game=kuhn,seed={seed}"][-1]["exploitability"] for seed in (0, 1)]
    assert groups.keys() == {"game=kuhn", "game=liars_dice"}
    assert float(groups["game=kuhn"]["exploitability_mean"]) == pytest.approx(np.mean(last))

    varied = ["--vary", "seed=[0, 1]", "--vary", "game=[kuhn, {kind: liars_dice, sides: 2}]"]
    command("sweep", "study.json", "training.iterations=300", *varied, "--out", "sweep", "--nodes", 0)
    longer = {run.name: fednode.load(run).metrics for run in Path("sweep").iterdir()}
    assert {name: rows[:2] for name, rows in longer.items()} == stored
    assert [rows[-1]["iteration"] for rows in longer.values()] == [300] * 4


def command(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def numbers_in(row):
    return {name: float(cell) for name, cell in row.items() if cell and name not in ("model", "site", "column")}


def assert_has(figures, expected):
    """A later version may add figures."""
    assert expected and {name: figures[name] for name in expected} == about(expected)


def assert_went_on(project, expected):
    stored = fednode.load(project / RUN)
    resumed = fednode.load(RUN)
    saved_step = stored.record["step"]
    assert resumed.status == "finished" and len(resumed.metrics) == len(expected["metrics"]) > saved_step
    assert resumed.metrics[:saved_step] == stored.metrics[:saved_step]  # a run that began again would have other times
    assert resumed.record["checksums"].keys() >= stored.record["checksums"].keys()
    assert_history_is_kept(stored, resumed)
    if not expected.get("repeats", True):
        return
    for row, expected_row in zip(resumed.metrics, expected["metrics"], strict=True):
        assert_has(row, {name: value for name, value in expected_row.items() if name not in ("elapsed", "digest")})
    for name in (file.name for file in CONTINUED.glob("*.safetensors")):
        before, after, wanted = (load_file(place / name) for place in (stored.path, RUN, CONTINUED))
        assert all(after[key].shape == array.shape for key, array in wanted.items())
        # The measure is how far the added steps moved the arrays.
        assert distance(after, wanted) <= 0.02 * distance(before, wanted), name
    for file in CONTINUED.glob("*.csv"):
        for row, expected_row in zip(read_csv(RUN / file.name), read_csv(file), strict=True):
            assert_has(numbers_in(row), numbers_in(expected_row))


def assert_history_is_kept(stored, resumed):
    before, after = (json.loads((run.path / "dashboard/activity.json").read_text()) for run in (stored, resumed))
    assert after["events"][: len(before["events"])] == before["events"]
    assert after["totals"]["steps"] > before["totals"]["steps"]
    assert [task[:3] for task in after["tasks"][: len(before["tasks"])]] == [task[:3] for task in before["tasks"]]
    assert after["grids"].keys() == before["grids"].keys()
    for title, steps in before["shown"].items():
        assert after["shown"][title][: len(steps)] == steps


def distance(one, other):
    """Arrays that grow, as a forest's do, are filled up with zeros."""
    parts = []
    for name, array in other.items():
        own = np.pad(one[name].astype(float).ravel(), (0, array.size - one[name].size))
        parts.append(np.nan_to_num(own - array.ravel(), posinf=0, neginf=0))
    return np.linalg.norm(np.concatenate(parts))
