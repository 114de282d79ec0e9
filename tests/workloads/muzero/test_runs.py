import re
from pathlib import Path

import pytest
from examples import history, long, merged, muzero, result_bytes, run_here
from processes import steps_done
from typer.testing import CliRunner

import fednode
from fednode.cli.main import app
from fednode.core import documents, memory
from fednode.core.errors import InputError, RunError
from fednode.finished.tools import call_tool
from fednode.workloads.muzero.tools import wilson_interval

RUN = Path("run")
CONFIGS = Path(__file__).resolve().parents[3] / "configs"
ARCHITECTURES = {"latent": {}, "board": {"training": {"dynamics": "board"}}, "rules": {"search": {"model": "rules"}}}


def shipped(name, steps):
    """The config as it ships, but for its size."""
    config = documents.read(CONFIGS / f"{name}.yaml")
    return merged(config, muzero(steps=steps))


@pytest.mark.slow
def test_a_resumed_run_has_the_same_bytes():
    run_here(muzero(steps=2, horizon=3, schedule="linear"), "resumed")
    again = fednode.resume("resumed", nodes=0, overrides=["training.steps=3"], progress=False)
    whole = run_here(muzero(schedule="linear"))
    assert (result_bytes(again), again.exact) == (result_bytes(whole), True)
    assert len({row["digest"] for row in whole.metrics}) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "nodes"), [long("narde", 1), long("narde_rules", 1), ("narde", 3), ("narde_rules", 3)]
)
def test_the_number_of_nodes_never_changes_the_bytes(name, nodes):
    here, there = run_here(shipped(name, 3)), fednode.run(shipped(name, 3), nodes=nodes, progress=False)
    assert (result_bytes(there), history(there)) == (result_bytes(here), history(here))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["narde", long("narde_rules")])
def test_killed_nodes_and_a_killed_coordinator_change_nothing(processes, name):
    config = merged(shipped(name, 14), {"checkpoint": {"every_seconds": 1}})
    run = processes.start("run", processes.config(config), "--nodes=3", "--out=run")
    run.reaches("run", 3)
    for node in run.local_nodes()[:2]:
        node.kill()
    run.reaches("run", 7)
    run.kill()
    run.wait()
    assert steps_done("run") < 14
    assert result_bytes(fednode.resume("run", nodes=1, progress=False)) == result_bytes(run_here(config))


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "width"), [("latent", 512), ("board", 256), ("rules", 256)])
def test_the_large_networks_train(architecture, width):
    result = run_here(merged(muzero(steps=2, network="large"), ARCHITECTURES[architecture])).result
    assert result["prediction.1.weight"].shape == (width, 149)


@pytest.mark.long
@pytest.mark.parametrize(("name", "steps", "wins"), [("narde", 40, 0.55), ("narde_rules", 46, 0.7)])
def test_the_shipped_configs_beat_the_heuristic(name, steps, wins):
    overrides = [f"training.steps={steps}", "evaluation.every=0", "evaluation.episodes=1000", "output.plot=false"]
    run = fednode.run(CONFIGS / f"{name}.yaml", overrides=overrides, nodes=2, progress=False)
    assert run.metrics[-1]["wins_against_heuristic"] > wins


@pytest.mark.slow
def test_eval_plays_both_simple_players_or_another_run():
    run = run_here(muzero(steps=1), RUN)
    figures = call_tool("evaluate", RUN)
    for name in ("wins_against_random", "wins_against_heuristic"):
        assert figures[name] == run.metrics[-1][name]
    other = run_here(shipped("narde_rules", 1), overrides=["evaluation.episodes=1", "evaluation.plies=2"])
    assert call_tool("evaluate", RUN, episodes=2, against=other.path)["episodes"] == 2


@pytest.mark.slow
def test_play_takes_the_settings_of_a_match():
    run_here(shipped("narde_rules", 1), RUN)
    done = CliRunner().invoke(app, ["play", str(RUN), "evaluation.plies=2"], input="hint\nquit\n")
    assert done.exit_code == 0 and "Hint: 24-" in done.output
    with pytest.raises(InputError, match=r"evaluation\.plies"):
        CliRunner().invoke(app, ["play", str(RUN), "evaluation.plies=3"], catch_exceptions=False)


def test_the_interval_of_a_share_of_wins():
    assert wilson_interval(1, 10) == pytest.approx((0.7225, 1), abs=1e-4)
    assert wilson_interval(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["narde", "narde_rules"])
def test_a_person_plays_a_whole_game(monkeypatch, capsys, name):
    run_here(shipped(name, 1), RUN)
    said = []

    def answer(prompt):
        said.append(capsys.readouterr().out)
        if "You get" in said[-1]:
            return "Quit"
        asides = {1: "25-1", 60: "hint", 61: "chances"}
        return asides.get(len(said), prompt.rstrip("? ").split(", ")[0].replace("-", " / "))

    monkeypatch.setattr("builtins.input", answer)
    call_tool("play", RUN)
    assert ["write one of these" in text for text in said] == [False, True] + [False] * (len(said) - 2)
    assert said[60].startswith("Hint: ") and "X wins " in said[61]
    assert re.search(r"Borne off: (X 15, O \d+\.\nYou get \+|X \d+, O 15\.\nYou get -)[12]", said[-1])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.samplers=9", "games_per_step is 3"),
        ("search.simulations=100000", "4096"),
        ("training.network=huge", "small"),
        ("search.model=exact", "rules"),
        ("evaluation.plies=2", "needs search.model: rules"),
        ("search.model=rules evaluation.simulations=64", "set evaluation.plies"),
    ],
)
def test_bad_settings_are_refused(override, message):
    with pytest.raises(InputError, match=message):
        run_here(muzero(), overrides=override.split())


@pytest.mark.slow
def test_networks_that_diverge_in_a_match_end_the_run_with_advice_and_no_traceback():
    with pytest.raises(RunError, match=r"outputs are not finite; lower training\.learning_rate") as caught:
        run_here(muzero(steps=2, gradient_steps=1, dynamics="board", learning_rate=1e15))
    assert "Traceback" not in str(caught.value)


def test_a_replay_buffer_past_a_containers_limit_is_refused(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{2 * 10**9}\n")
    monkeypatch.setattr(memory, "_CGROUP_LIMITS", (tmp_path / "memory.max",))
    with pytest.raises(InputError, match=r"GB of memory.*lower training\.replay_size"):
        run_here(muzero(replay_size=10**7))
