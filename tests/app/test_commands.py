import http.client
import json
import logging
import os
import pty
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from examples import dropout_and_batch_norm, fl, history, long, result_bytes, run_here, tally
from processes import wait_for
from prometheus_client.parser import text_string_to_metric_families

import fednode
from fednode.cli.main import main

CONFIGS = Path(__file__).parents[2] / "configs"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line in this process. Returns its exit status and all that it printed."""

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["fednode", *map(str, args)])
        monkeypatch.setattr(os, "environ", dict(os.environ))
        monkeypatch.setattr(logging.getLogger("fednode"), "propagate", True)  # put back afterwards, for caplog
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


def get(address, path):
    connection = http.client.HTTPConnection(address)
    connection.request("GET", path)
    return connection.getresponse().read().decode()


def test_the_demo_learns_on_node_processes_and_leaves_a_whole_run_folder(processes):
    run = processes.start("run", CONFIGS / "quickstart.yaml", "training.rounds=6", "--nodes=2", "--out=run")
    run.reaches("run", 1)
    assert "libtorch" not in "".join(area.path for area in run.memory_maps())
    output, done = run.ends(), fednode.load("run")
    assert done.metrics[-1]["test_accuracy"] > 0.7
    assert f"digest: {done.digest}" in output and "samples/s" in output
    assert done.record.items() >= {"format": 1, "status": "finished", "exact": True}.items()
    assert done.record["numerics"]["nodes"]["node-1"]["torch"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert "auto" not in Path("run/config.yaml").read_text()
    assert Path("run/curves.png").read_bytes().startswith(b"\x89PNG") and any(Path("run/tensorboard").iterdir())


@pytest.mark.parametrize("nodes", [long(1), long(2), 7])
@pytest.mark.slow
def test_the_number_of_nodes_never_changes_the_bytes(nodes):
    here = run_here(dropout_and_batch_norm())
    assert here.config["training"]["fuse"] == 3
    there = fednode.run(here.path / "config.yaml", nodes=nodes, progress=False)
    assert (result_bytes(there), history(there)) == (result_bytes(here), history(here))


@pytest.mark.slow
@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_a_shipped_config_begins_to_learn_from_fashion_mnists_files():
    overrides = [f"training.data_dir={FASHION_MNIST}", "training.epochs=1", "output.plot=false"]
    run = fednode.run(CONFIGS / "demo.json", overrides=overrides, progress=False)
    assert run.metrics[-1]["samples"] == 60_000 and run.metrics[-1]["test_accuracy"] > 0.3  # a guess gets 0.1
    assert len(run.record["numerics"]["nodes"]) == 10


@pytest.mark.slow
async def test_run_works_in_a_script_without_a_main_guard_and_under_a_running_loop():
    Path("script.py").write_text(f"import fednode\nprint('started')\nprint(fednode.run({tally()}, nodes=2).digest)")
    printed = subprocess.check_output([sys.executable, "script.py"], text=True)
    assert printed.split() == ["started", fednode.run(tally(), nodes=1).digest]


def test_a_terminal_gets_a_progress_bar(processes):
    ours, theirs = pty.openpty()
    run = subprocess.Popen(
        [sys.executable, "-m", "fednode", "run", processes.config(tally()), "--nodes=0"],
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert run.wait() == 0
    assert all(part in shown.decode() for part in ("━", "20/20", "tasks/s", " MB"))


def test_one_scrape_covers_the_fleet_and_a_departed_nodes_series_go(processes):
    config = processes.config(tally(steps=10**6, pause=0.01))
    coordinator = processes.start("coordinator", config, "nodes.count=2", "--listen=127.0.0.1:0", "--out=run")
    address, http_address = coordinator.says(r"--connect (\S+)")[1], coordinator.says(r"http://(\S+)/metrics")[1]
    nodes = [processes.start("node", "--connect", address, "--name", name) for name in "ab"]
    coordinator.reaches("run", 2)

    def scrape():
        families = text_string_to_metric_families(get(http_address, "/metrics"))
        return {
            (sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples
        }

    assert json.loads(get(http_address, "/healthz")) == {"status": "running"}
    samples = scrape()
    assert samples["fednode_nodes",] == 2 and samples["fednode_work_total", "tasks"] >= 4
    assert min(samples["fednode_node_memory_bytes", name] for name in "ab") > 10**7
    nodes[0].kill()
    wait_for(lambda: scrape()["fednode_lost_nodes_total",] == 1)
    assert ("fednode_node_memory_bytes", "a") not in scrape()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("run missing.yaml", "cannot read missing.yaml: No such file or directory"),
        ("run config.json --nodes -1", "--nodes is -1, but should be from 0 to 4096"),
        ("run config.json --nodes 4000", "use fewer nodes (--nodes), or pass --force"),
        ("run config.json --nodes 0 --http {busy}", "the port is in use"),
        ("run config.json --nodes 0 --http 0.0.0.0:0", "is not loopback, so it needs FEDNODE_TOKEN"),
        ("run config.json hardware.precision=tf32", "which only cuda has"),
        ("run config.json training.model_architecture=nowhere:make", "cannot find the module nowhere"),
        ("run config.json --nodes 0 training.model_architecture=user_models:Lineer", "did you mean Linear?"),
        ("run config.json --nodes 0 training.model_architecture=lenet", "lenet needs images of at least 16 by 16"),
        (
            "run config.json --nodes 0 training.model_architecture=user_models:for_colour_images",
            "does not fit samples of shape [32]",
        ),
        (
            "run config.json --nodes 0 training.model_architecture=user_models:too_few_outputs",
            "10 classes need the shape [2, 10]",
        ),
        (
            "run config.json --nodes 0 training.model_architecture=user_models:not_a_model",
            "returned a str, not an nn.Module",
        ),
        (
            "run config.json --nodes 0 training.model_architecture=user_models:one_argument",
            "should take the arguments (shape, classes)",
        ),
        ("run config.json --nodes 0 training.dataset=gone.npz", "gone.npz: No such file or directory"),
        (
            "run config.json --nodes 0 training.dataset.shape=[4000] training.dataset.samples_per_client=1e7",
            "GB are available; lower training.batch_size",
        ),
        ("coordinator config.json --listen {busy}", "the port is in use"),
        ("coordinator config.json --listen 0.0.0.0:0", "is not loopback, so it needs FEDNODE_TOKEN"),
        ("coordinator config.json --listen 50051", "should be HOST:PORT"),
        ("coordinator config.json --listen 127.0.0.1:0 hardware.device=auto", "can be auto only with local nodes"),
        ("run configs/leduc.yaml", "`fednode init leduc` writes the shipped config"),
        ("init ledoc", "did you mean leduc?"),
        ("init demo --out config.json", "config.json exists"),
        ("init fl --out new.json", "should end in .yaml"),
        ("resume .", "is not a run folder"),
        ("selftest --device tpu", "--device is tpu, but should be cpu, mps or cuda"),
        ("selftest --only rll", "did you mean rl"),
        ("node --connect {busy} --device cuda:99", "--device is cuda:99, but this machine has only"),
        ("node --connect {busy} --count 0", "--count is 0"),
        ("node --connect {busy} --data config.json", "--data and --client go together"),
        ("node --connect {busy} --data config.json --client a/b", "should be up to 64 letters"),
    ],
)
def test_bad_input_gets_one_message_and_status_2_and_leaves_nothing(command, processes, args, message):
    processes.config(fl())
    with socket.create_server(("127.0.0.1", 0)) as busy:
        status, output = command(*args.format(busy=f"127.0.0.1:{busy.getsockname()[1]}").split())
    assert (status, output.count("error: ")) == (2, 1) and message in output
    assert [path.name for path in Path().rglob("*")] == ["config.json"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
@pytest.mark.slow
def test_an_absent_device_is_refused(command, processes):
    status, output = command("run", processes.config(fl()), "hardware.device=cuda")
    assert status == 2 and "hardware.device is cuda, but this machine has only" in output


@pytest.mark.slow
def test_an_exception_in_a_users_model_comes_back_from_the_node_with_its_traceback(processes):
    config = processes.config(fl(training={"model_architecture": "user_models:Broken"}))
    output = processes.start("run", config, "--nodes=1").ends(1)
    assert "failed on node-0" in output and 'user_models.py", line' in output and "KeyError: 'cannot train on" in output


def test_eval_shows_units_to_people_and_plain_values_to_programs(command, processes):
    status, output = command("run", processes.config(fl(training={"rounds": 2})), "--nodes=0", "--out=run")
    assert status == 0 and "finished 2 rounds in" in output
    accuracy = fednode.load("run").metrics[-1]["test_accuracy"]
    assert f"test accuracy   {100 * accuracy:.1f}%" in command("eval", "run")[1]
    assert json.loads(command("eval", "run", "--json")[1])["test_accuracy"] == accuracy


@pytest.mark.slow
def test_eval_gives_the_values_of_a_game_in_its_unit(command, processes):
    config = processes.config({"workload": "cfr", "game": "kuhn", "training": {"iterations": 10}})
    assert command("run", config, "--nodes=0", "--out=run")[0] == 0
    for flags, count in [((), 4), (("--episodes=10",), 3)]:
        assert [line.split()[-1] for line in command("eval", "run", *flags)[1].splitlines()] == ["chips"] * count


def test_a_module_that_sets_up_logging_does_not_double_the_log():
    script = (
        "import logging; from fednode.cli import main; logging.basicConfig();"
        "main.app = lambda **_: logging.getLogger('fednode.node').info('joined'); main.main()"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == "joined\n"


def test_a_model_whose_arguments_are_not_shape_and_classes_is_told_how_it_was_called(command, processes):
    Path("theirs.py").write_text(
        "import torch\n\ndef Net(features, hidden=8):\n    return torch.nn.Linear(features, 2)\n"
    )
    config = processes.config(fl(training={"model_architecture": "theirs:Net"}))
    status, output = command("run", config, "--nodes=0")
    assert status == 1 and "theirs:Net was called with (shape, classes), here ((" in output


def test_verify_names_the_first_step_that_differs_and_the_numerics(command):
    run = run_here(tally(), "run")
    assert command("verify", "run", "--nodes=0")[0] == 0
    rows, record = run.metrics, run.record
    for row in rows[6:]:
        row["digest"] = "0" * 64
    Path("run/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    record["numerics"]["nodes"]["this-process"]["numpy"] = "1.0"
    Path("run/run.json").write_text(json.dumps(record))
    status, output = command("verify", "run", "--nodes=0")
    assert status == 1 and "step 7 differs: digest was 000" in output and "numpy 1.0 against 2." in output
    assert not fednode.resume("run", nodes=0, overrides=["steps=21"], progress=False).exact
    assert "mixed numerics (nodes): numpy 1.0 against 2." in run.record["inexact_reasons"][0]


def test_verify_notices_a_changed_result_file(command):
    run_here(tally(), "run")
    Path("run/result.safetensors").write_bytes(result_bytes(run_here(tally(seed=1))))
    status, output = command("verify", "run", "--nodes=0")
    assert status == 1 and "result.safetensors differs" in output


def test_init_writes_a_starter_or_a_shipped_config_and_never_overwrites(command):
    assert command("init") == (0, "wrote fl.yaml; next: fednode run fl.yaml\n")
    assert Path("fl.yaml").read_bytes() == (CONFIGS / "fl.yaml").read_bytes()
    Path("fl.yaml").write_text("edited")
    assert command("init")[0] == 2 and Path("fl.yaml").read_text() == "edited"
    assert command("init", "CartPole-PPO", "--out=mine/pole.yaml")[0] == 0
    assert Path("mine/pole.yaml").read_bytes() == (CONFIGS / "cartpole_ppo.yaml").read_bytes()
    listed = [line.split()[0] for line in command("init", "--list")[1].splitlines()]
    assert sorted(listed) == sorted(path.stem for path in CONFIGS.glob("*.*"))


def test_schema_covers_a_workload_from_another_package(command):
    assert json.loads(command("schema")[1])["$defs"]["tally"]["properties"]["steps"]["scope"] == "length"


def test_info_describes_the_machine(command):
    facts = json.loads(command("info", "--json")[1])
    assert 1 <= facts["usable_cores"] <= facts["hardware_threads"] == os.cpu_count()
    assert facts["devices"][-1] == "cpu" and "fl" in facts["workloads"]


def test_verify_has_nothing_to_add_about_an_unchanged_run(command):
    run_here(fl(), "run")
    status, output = command("verify", "run", "--nodes=0")
    assert status == 0 and "all 3 steps are identical" in output and "changed" not in output


def test_a_coordinator_restarted_on_a_finished_run_waits_for_no_node(command, processes):
    digest = run_here(fl(), "run").digest
    status, output = command("coordinator", processes.config(fl()), "--listen=127.0.0.1:0", "--out=run")
    assert status == 0 and digest in output
