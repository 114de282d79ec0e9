import json
import os
import subprocess
from pathlib import Path

import pytest
from examples import history, result_bytes, run_here, tally
from tally import chained
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fednode
from fednode.coordinator.folder import RunFolder

EVERY_STEP = {"every_seconds": 0}


def resume_here(run, *overrides):
    return fednode.resume(run, nodes=0, overrides=overrides, progress=False)


def checkpoints(run):
    return sorted(Path(run, "checkpoints").glob("step-*.safetensors"))


def test_the_fleet_computes_what_a_plain_loop_does():
    total, note, lagging, chains = 0, None, None, [0, 1, 2]
    for _ in range(20):
        start = total
        for value in filter(lambda value: value is not None, [note, lagging, *(chained(start, n) for n in range(4))]):
            total = chained(total, value)
        note, lagging, sent = chained(start, 3), chained(start, -1), total
        for shard in range(3):
            for turn in (0, 1):
                chains[shard] = chained(chains[shard], sent + turn)
                total = chained(total, chains[shard])
    assert run_here(tally()).result["total"] == total


def test_an_extended_run_equals_one_that_was_long_from_the_start():
    run_here(tally(steps=7, output={"tensorboard": True}), "run")
    extended, whole = resume_here("run", "steps=12"), run_here(tally(steps=12))
    assert (result_bytes(extended), history(extended)) == (result_bytes(whole), history(whole))
    assert (extended.status, extended.exact, extended.digest) == ("finished", True, whole.metrics[-1]["digest"])
    elapsed = [row["elapsed"] for row in extended.metrics]
    assert elapsed == sorted(elapsed)


def test_only_the_last_checkpoints_and_their_blobs_are_kept():
    run_here(tally(steps=30, shards=0, lagged=False, checkpoint=EVERY_STEP | {"keep": 2}), "run")
    assert [path.name[:13] for path in checkpoints("run")] == ["step-00000029", "step-00000030"]
    assert len(list(Path("run/checkpoints/blobs").iterdir())) <= 6  # a total and a note each; the last step's garbage


@pytest.mark.parametrize("damage", ["truncated", "flipped", "blob", "all"])
def test_a_damaged_checkpoint_is_reported_and_the_one_before_it_used(damage, caplog):
    run_here(tally(steps=6, checkpoint=EVERY_STEP, output={"tensorboard": True}), "run")
    last = checkpoints("run")[-1]
    if damage == "blob":
        newest = max(Path("run/checkpoints/blobs").iterdir(), key=lambda path: path.stat().st_mtime_ns)
        newest.write_bytes(newest.read_bytes()[:-1] + b"?")
    for path in {"blob": [], "all": checkpoints("run")}.get(damage, [last]):
        data = path.read_bytes()
        path.write_bytes(data[:40] if damage == "truncated" else data[:-9] + b"?" + data[-8:])
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 7, "ela')
    assert history(resume_here("run", "steps=9")) == history(run_here(tally(steps=9)))
    assert f"{last.name} is damaged" in caplog.text
    scalars = EventAccumulator("run/tensorboard").Reload().Scalars("residue")
    assert [(event.step, event.value) for event in scalars] == [(row["step"], row["residue"]) for row in history("run")]


def test_a_task_that_raises_fails_the_run_with_its_traceback_and_the_run_can_be_resumed():
    with pytest.raises(
        fednode.RunError, match=r"(?s)mix \(step 3, task 1\) failed.*tally.py.*ZeroDivisionError: simulated"
    ):
        run_here(tally(fault="raise"), "run")
    assert fednode.load("run").status == "failed"
    assert result_bytes(resume_here("run", "fault=''")) == result_bytes(run_here(tally()))


def test_a_result_that_is_always_of_the_wrong_type_stops_the_run():
    with pytest.raises(fednode.RunError, match=r"mix \(step 3, task 1\) was refused 5 times: value: Field required"):
        run_here(tally(fault="type"))


def test_a_folder_is_never_overwritten():
    run_here(tally(), "run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    with pytest.raises(fednode.InputError, match=r"holds another experiment \(its seed is 0, not 1\)"):
        run_here(tally(seed=1), "run")
    with pytest.raises(fednode.InputError, match=r"resume can change fleet keys .* but its shards is 3, not 2"):
        resume_here("run", "shards=2")
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("my own")
    for out, message in (("mine", "holds files that are not a run"), ("mine/config.yaml", "cannot use")):
        with pytest.raises(fednode.InputError, match=message):
            run_here(tally(), out)
    assert [path.read_text() for path in Path("mine").iterdir()] == ["my own"]


def test_two_coordinators_cannot_share_a_folder():
    first = RunFolder(Path("run"))
    with pytest.raises(fednode.InputError, match="another coordinator is using run"):
        run_here(tally(), "run")
    first.close()
    assert not Path("run").exists()


def test_a_newer_format_is_not_guessed_at():
    record = run_here(tally(steps=1), "run").record
    Path("run/run.json").write_text(json.dumps(record | {"format": 2}))
    with pytest.raises(fednode.InputError, match="has format 2; upgrade fednode"):
        fednode.load("run")


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a file system")
def test_a_full_disk_stops_the_run_and_keeps_what_was_saved(tmp_path):
    disk, config = tmp_path / "disk", tally(steps=40, padding=100_000, checkpoint=EVERY_STEP | {"keep": 40})
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", disk], check=True)
    try:
        with pytest.raises(fednode.RunError, match=r"the disk is full. The checkpoint of step \d+ is kept"):
            run_here(config, disk / "run")
        assert fednode.load(disk / "run").status == "failed" and len(checkpoints(disk / "run")) > 2
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        assert history(resume_here(disk / "run")) == history(run_here(config))
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
