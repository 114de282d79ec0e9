"""`fednode ui` as a program sees it."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pyarrow.parquet
import pytest
from aiohttp import web
from browsing import request
from examples import fl, run_here, tally
from processes import wait_for

from fednode.core.loading import load_config
from fednode.dashboard import checking, forms
from fednode.dashboard.catalog import RunCatalog
from fednode.dashboard.processes import RunProcesses

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture
def ui(processes):
    process = processes.start("ui", "runs")
    process.address = process.says(r"http://(\S+)/\n")[1]
    return process


def summary(ui, name):
    return request(ui.address, f"/api/runs/{name}")[1]["summary"]


def test_every_shipped_config_is_offered_and_means_what_its_file_does():
    offered = {preset["name"]: preset["config"] for preset in forms.describe()["presets"]}
    assert {name: load_config(config) for name, config in offered.items()} == {
        path.stem: load_config(path) for path in CONFIGS.glob("*.*")
    }
    assert not [name for name, config in offered.items() if checking.report(config, Path.cwd())["refusals"]]


def test_the_form_has_every_key_of_every_schema():
    def keys(fields, prefix=""):
        for field in fields:
            path = prefix + field["name"]
            yield from keys(field["fields"], f"{path}.") if field["type"] == "section" else [path]
            for kind in field.get("kinds", {}).values():
                yield from (f"{path}.kind", *keys(kind["fields"], f"{path}."))

    for workload in forms.describe()["workloads"]:
        defaults = load_config({"workload": workload["name"]}).model_dump(mode="json")
        offered = set(keys(workload["fields"]))
        offered |= {key.rpartition(".")[0] for key in offered}  # a section that is off by default
        missing = set(dict(checking.leaves(defaults))) - offered - {"workload", "module_path"}
        if workload["name"] == "trees":
            assert {"network.profile", "clients.dropout", "clients.per_round", "training.table.text"} < missing
            assert {"clients.count", "clients.quorum", "training.max_depth", "training.table.label"} < offered
        else:
            assert not missing
        advanced = {field["name"] for field in workload["fields"] if field["advanced"]}
        assert "hardware" in advanced and "training" not in advanced


def test_the_form_of_trees_offers_no_choice_that_they_refuse():
    (trees,) = [workload for workload in forms.describe()["workloads"] if workload["name"] == "trees"]
    fields = {
        f"{section['name']}.{field['name']}": field
        for section in trees["fields"]
        for field in section.get("fields", ())
    }
    assert fields["training.task"]["names"] == ["classification", "regression"]
    assert list(fields["training.dataset"]["kinds"]) == ["synthetic"]
    for key, field in fields.items():
        for name in field.get("names", ()):
            if (key, name) != ("clients.count", "auto"):  # which needs a column of clients
                load_config({"workload": "trees"}, [f"{key}={json.dumps(name)}"])


def test_each_faulty_key_has_its_own_problem():
    config = fl(training={"rounds": 0, "momentum": "much"}, clients={"count": -1, "per_round": 50})
    problems = checking.report(config, Path.cwd())["problems"]
    assert [problem["key"] for problem in problems] == ["training.rounds", "training.momentum", "clients.count"]


@pytest.mark.parametrize(
    ("config", "key"),
    [
        (fl(training={"model_architecture": "user_models:regularised"}), "training.model_architecture"),
        (fl(module_path=["."]), "module_path"),
        ({"workload": "rl", "env": {"id": "user_envs:Own-v0"}}, "env.id"),
        ({"workload": "cfr", "game": {"kind": "own", "name": "games:make"}}, "game.name"),
        (fl(training={"dataset": "../data.npz"}), "training.dataset"),
        (fl(training={"dataset": "link/data.npz"}), "training.dataset"),
        (fl(training={"data_dir": "~/data"}), "training.data_dir"),
        (fl(clients={"trace": "/elsewhere/trace.csv"}), "clients.trace"),
        ({"workload": "rl", "env": {"kwargs": {"files": ["/elsewhere/a.xml"]}}}, "env.kwargs.files"),
        ({"workload": "cfr", "game": {"kind": "open_spiel", "name": "efg_game(filename=/elsewhere)"}}, "game.name"),
        (fl(training={"dataset": "data/own.npz"}), None),
    ],
)
def test_code_and_paths_outside_the_folder_are_refused(tmp_path, config, key):
    (tmp_path / "runs/data").mkdir(parents=True)
    (tmp_path / "runs/data/own.npz").touch()
    (tmp_path / "runs/link").symlink_to(tmp_path)
    report = checking.report(config, tmp_path.resolve() / "runs")
    assert [refusal["key"] for refusal in report["refusals"]] == ([key] if key else [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.csv", "Age,Blood pressure,Outcome\n50,120,sick\n"),
        ("excel.csv", '\ufeffPatients, 2020;;\r\n\r\nAge;"Blood pressure";Outcome\r\n50;120,5;sick\r\n'),
        ("r.tsv", '"Age"\t"Blood pressure"\t"Outcome"\n"1"\t50\t120\t"sick"\n'),
        ("index.csv", ",Age,Blood pressure,Outcome\n0,50,120,sick\n"),
        ("lines.jsonl", '{"Age": 50, "Blood pressure": 120, "Outcome": "sick"}\n'),
        ("table.parquet", None),
    ],
)
def test_a_wrong_label_is_refused_with_the_files_columns(name, text):
    columns = ["Age", "Blood pressure", "Outcome"]
    if text:
        Path(name).write_text(text, newline="")
    else:
        pyarrow.parquet.write_table(pyarrow.table({column: [1] for column in columns}), name)
    wrong, right = (
        checking.report(fl(training={"dataset": name, "table": {"label": label}}), Path.cwd())
        for label in ("result", "outcome")
    )
    assert [refusal["key"] for refusal in wrong["refusals"]] == ["training.table.label"] and not right["refusals"]
    assert wrong["choices"]["training.table.label"] == right["choices"]["training.table.client"] == columns


def test_nothing_in_a_runs_private_folder_is_offered_read_or_served():
    for name in ("private", "config", "baselines"):
        run_here(tally(steps=1), f"runs/{name}")
    secret = Path("runs/private/private/stats.json")
    secret.parent.mkdir(exist_ok=True)
    for file in (secret, secret.with_name("a.csv"), Path("runs/open.csv")):
        file.write_text("label,hidden")
    Path("runs/config/config.yaml").unlink()
    for link in ("config/config.yaml", "baselines/baselines.csv"):
        Path("runs", link).symlink_to(secret.resolve())
    with closing(RunProcesses(Path("runs"))) as children:
        catalog = RunCatalog(Path("runs"), children)
        assert [run["name"] for run in catalog.runs()] == ["private"]
        assert (catalog.files(), catalog.statistics_names()) == (["open.csv"], [])
        with pytest.raises(web.HTTPNotFound):
            catalog.statistics("private/private")
    report = checking.report(fl(training={"dataset": "private/private/a.csv"}), catalog.root)
    assert report["refusals"] and "hidden" not in json.dumps(report)


@pytest.mark.slow
def test_requests_stay_inside_the_folder_and_import_nothing(ui):
    for out in ("outside", "runs/sweep/inside", "runs/linked-log", "runs/own"):
        run_here(tally(steps=1), out)
    Path("runs/link").symlink_to(Path("outside").resolve())
    Path("runs/linked-log/metrics.jsonl").unlink()
    Path("runs/linked-log/metrics.jsonl").symlink_to(Path("outside/metrics.jsonl").resolve())
    assert {run["name"] for run in request(ui.address, "/api/runs")[1]["runs"]} == {"sweep/inside", "own"}
    names = (
        "sweep%2Finside",
        "..%2Foutside",
        "link",
        "linked-log",
        str(Path.cwd() / "outside").replace("/", "%2F"),
        "%00",
    )
    assert [request(ui.address, f"/api/runs/{name}/metrics.csv")[0] for name in names] == [200] + [404] * 5
    assert request(ui.address, "/api/differences?run=own&run=../outside")[0] == 404

    Path("runs/mine.py").write_text("open('imported', 'w')")
    config = fl(training={"model_architecture": "mine:make"})
    Path("runs/own/config.yaml").write_text(json.dumps(config))
    for path in ("/api/runs", "/api/preview", "/api/runs/own/resume"):
        status, answer = request(ui.address, path, {"config": config})
        assert status == 400 and "names code" in answer["error"]
    for name in ("../escaped", "own", "link", "-x", 5):
        assert request(ui.address, "/api/runs", {"config": tally(), "name": name})[0] == 400
    assert not ui.children() and not list(Path().rglob("imported"))

    bodies = {"[" * 5000: 400, "[]": 400, "{": 400, '{"config": 1}': 400, " " * 70_000: 413}
    assert {body: request(ui.address, "/api/runs", body)[0] for body in bodies} == bodies
    assert request(ui.address, "/api/runs", {"config": tally()}, Content_Type="text/plain")[0] == 415
    assert request(ui.address, "/api/runs", {"config": tally()}, Origin="http://other.example")[0] == 403
    assert request(ui.address, "/api/forms")[0] == 200
    assert not [region.path for region in ui.memory_maps() if "libtorch" in region.path]


@pytest.mark.slow
def test_a_run_that_cannot_begin_says_why_and_the_others_end_with_the_server(ui):
    for name, config in {"huge": tally(nodes={"count": 4000}), "long": tally(steps=10**6, pause=0.01)}.items():
        assert request(ui.address, "/api/runs", {"config": config, "name": name}) == (201, {"name": name})
    wait_for(lambda: summary(ui, "huge")["status"] == "failed" and summary(ui, "long")["step"] > 2)
    assert "use fewer nodes" in summary(ui, "huge")["output"]
    assert (
        request(ui.address, "/api/runs/long/resume", {})[0] == request(ui.address, "/api/runs/huge/stop", {})[0] == 409
    )
    ui.terminate()
    ui.ends()
    assert json.loads(Path("runs/long/run.json").read_text())["status"] == "interrupted"


@pytest.mark.slow
def test_a_run_whose_folder_is_deleted_leaves_the_list(ui):
    request(ui.address, "/api/runs", {"config": tally(steps=2, nodes={"count": 1}), "name": "brief"})
    wait_for(lambda: summary(ui, "brief")["status"] == "finished" and not ui.children())
    shutil.rmtree("runs/brief")
    assert request(ui.address, "/api/runs")[1]["runs"] == []


def test_a_run_that_is_stopping_already_gets_no_second_signal_when_the_server_ends(tmp_path, monkeypatch):
    process = Mock(**{"poll.return_value": None})
    monkeypatch.setattr("subprocess.Popen", lambda *command, **settings: process)
    (tmp_path / "run").mkdir()
    children = RunProcesses(tmp_path)
    children.resume("run")
    children.stop("run")
    children.close()
    assert (process.terminate.call_count, process.wait.call_count) == (1, 1)


@pytest.mark.slow
def test_a_run_from_the_command_line_is_followed_and_is_silent_once_killed(ui, processes):
    run = processes.start("run", processes.config(tally(steps=10**6, pause=0.01)), "--nodes=0", "--out=runs/own")
    run.reaches("runs/own", 2)
    wait_for(lambda: request(ui.address, "/api/runs/own")[1]["activity"])
    seen = summary(ui, "own")
    assert (seen["status"], seen["can_stop"], seen["can_resume"]) == ("running", False, False)
    assert seen["seconds_left"] > (10**6 - seen["step"]) * 0.04  # four pauses a step, one after the other
    run.kill()
    run.wait()
    for path in Path("runs/own").rglob("*"):
        os.utime(path, (1, 1))
    assert (summary(ui, "own")["status"], summary(ui, "own")["can_resume"]) == ("silent", True)


@pytest.mark.slow
@pytest.mark.parametrize(("args", "message"), [("run", "is a run"), ("--http=0.0.0.0:0", "needs FEDNODE_TOKEN")])
def test_a_bad_folder_or_address_is_refused(processes, args, message):
    run_here(tally(steps=1), "run")
    assert message in processes.start("ui", args).ends(2)
