"""A run folder outlasts its place, its machine and its version of fednode."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from examples import fl, history, result_bytes, run_here, tally, two_blobs
from PIL import Image

import fednode
from fednode.core import documents, numerics
from fednode.core.values import pack, unpack

MODEL = "import torch\n\ndef make(shape, classes):\n    return torch.nn.Linear(shape[0], classes)\n"


def resume_here(run, *overrides):
    return fednode.resume(run, nodes=0, overrides=overrides, progress=False)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def edit(path, change):
    document = documents.read(Path(path))
    change(document)
    Path(path).write_text(json.dumps(document))


def edit_checkpoints(run, change):
    for path in list(Path(run, "checkpoints").glob("step-*")):
        checkpoint = unpack(path.read_bytes())
        change(checkpoint)
        path.unlink()
        data = pack(checkpoint)
        path.with_name(f"{path.name[:13]}-{hashlib.sha256(data).hexdigest()[:16]}.safetensors").write_bytes(data)


def write_table(path, shift=0.0, samples=60):
    rows = (f"{a + shift},{b},{label}" for (a, b), label in zip(*two_blobs(samples, 0, (2,)), strict=True))
    Path(path).write_text("\n".join(["a,b,label", *rows]))


def on_table(rounds, **training):
    return fl(training={"dataset": "data.csv", "rounds": rounds, **training}, clients={"count": 4, "per_round": 2})


@pytest.fixture
def elsewhere(monkeypatch):
    """Call it, and this process seems to have another processor."""
    describe = numerics.describe
    other = {"instruction_set": "other"}
    return lambda: monkeypatch.setattr(numerics, "describe", lambda *libraries: describe(*libraries) | other)


def test_keys_fields_and_inputs_that_a_run_is_too_old_to_have_take_their_defaults():
    whole = run_here(fl())
    run_here(fl(training={"rounds": 2, "horizon": 3}), "run")
    edit("run/config.yaml", lambda config: [config.pop("privacy"), config["training"].pop("momentum")])
    edit("run/run.json", lambda record: [record["inputs"].pop("trace"), record["inputs"]["model"].pop("frozen")])
    edit_checkpoints("run", lambda saved: [saved["state"].pop("departures"), saved["state"]["progress"].pop("waited")])
    shutil.copytree("run", "copy")
    for run in (resume_here("run", "training.rounds=3"), run_here(fl(), "copy")):
        assert (result_bytes(run), history(run), run.exact) == (result_bytes(whole), history(whole), True)


@pytest.mark.parametrize("where", [lambda saved: saved, lambda saved: saved["state"]])
def test_a_checkpoint_of_a_later_version_is_refused_and_kept(where):
    run_here(tally(steps=3), "run")
    edit_checkpoints("run", lambda saved: where(saved).update(novelty=1))
    before = contents("run")
    with pytest.raises(fednode.InputError, match=r"written by a later fednode \(novelty: .*upgrade"):
        resume_here("run", "steps=5")
    assert contents("run") == before


def test_a_run_that_was_copied_without_its_checkpoints_says_that_it_starts_again(caplog):
    run_here(tally(steps=3), "run")
    shutil.rmtree("run/checkpoints")
    assert history(resume_here("run", "steps=5")) == history(run_here(tally(steps=5)))
    assert "run has no checkpoint, so it starts again" in caplog.text


def test_a_run_finds_the_data_and_the_module_that_moved_with_it(monkeypatch, tmp_path):
    Path("before").mkdir()
    monkeypatch.chdir("before")
    write_table("data.csv")
    Path("moving_model.py").write_text(MODEL)
    whole = result_bytes(run_here(on_table(3, model_architecture="moving_model:make")))
    run_here(on_table(2, model_architecture="moving_model:make"), "runs/one")
    monkeypatch.chdir(tmp_path)
    Path("before").rename("after")
    resumed = resume_here("after/runs/one", "training.rounds=3")
    assert (result_bytes(resumed), resumed.exact) == (whole, True)
    assert resumed.config["training"]["dataset"] == str(tmp_path / "after/data.csv")


def test_a_data_set_may_be_given_a_new_place_but_no_new_contents():
    write_table("data.csv")
    write_table("other.csv", shift=1)
    whole = result_bytes(run_here(on_table(3)))
    run_here(on_table(2), "run")
    with pytest.raises(fednode.InputError, match=r"holds another experiment \(its training.dataset is"):
        run_here(on_table(2, dataset="other.csv"), "run")
    Path("data.csv").rename("renamed.csv")
    with pytest.raises(fednode.InputError, match="its data set has changed"):
        resume_here("run", "training.rounds=3", "training.dataset=other.csv")
    assert result_bytes(resume_here("run", "training.rounds=3", "training.dataset=renamed.csv")) == whole


def test_on_another_processor_a_run_keeps_its_scaling_and_says_that_bits_may_differ(elsewhere):
    write_table("data.csv")
    mean = run_here(on_table(2), "run").record["inputs"]["model"]["mean"]
    rounded_otherwise = np.nextafter(mean, 9).tolist()
    edit("run/run.json", lambda record: record["inputs"]["model"].update(mean=rounded_otherwise))
    elsewhere()
    record = resume_here("run", "training.rounds=3").record
    assert (record["step"], record["exact"], record["inputs"]["model"]["mean"]) == (3, False, rounded_otherwise)
    assert all("against other" in reason for reason in record["inexact_reasons"])


def test_under_other_numerics_the_bits_of_a_data_set_may_differ_but_not_its_size(elsewhere):
    write_table("data.csv")
    run_here(on_table(2), "run")
    elsewhere()
    write_table("data.csv", samples=70)
    with pytest.raises(fednode.InputError, match="its number of samples has changed"):
        resume_here("run", "training.rounds=3")
    write_table("data.csv", shift=1e-6)
    reasons = resume_here("run", "training.rounds=3").record["inexact_reasons"]
    assert "its data set has changed, perhaps only with the numerics" in reasons


def test_the_decoder_of_a_folder_of_images_is_among_the_numerics():
    for number in range(12):
        Path(f"images/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), 20 * number).save(f"images/{number % 2}/{number}.jpg")
    record = run_here(on_table(1, dataset="./images")).record
    assert record["numerics"]["coordinator"]["pillow"] == Image.__version__


def test_another_programs_lock_does_not_make_a_folder_ours():
    Path("mine").mkdir()
    for name in (".lock", "config.yaml", "notes.txt"):
        Path("mine", name).write_text("my own")
    before = contents("mine")
    with pytest.raises(fednode.InputError, match="holds files that are not a run"):
        run_here(tally(), "mine")
    assert contents("mine") == before
