"""A researcher's own tables, images, Datasets, losses and metrics."""

import json
from pathlib import Path

import numpy as np
import pytest
from examples import fl, result_bytes, run_here
from PIL import Image
from processes import free_address

import fednode
from fednode.core import arrays
from fednode.core.errors import InputError
from fednode.finished.tools import call_tool
from fednode.workloads.federation.data import datasets
from fednode.workloads.federation.data.reading import Reading, Vocabulary, agreed
from fednode.workloads.federation.partitions import Quantity, SortedBlocks, alike

CLEAN = "age,colour,label\n31.5,red,yes\n40,blue,no\n28,red,no\n"


def patients(path, count=300, seed=0, wards=("east", "north", "west"), colours=("red", "blue")):
    rng = np.random.default_rng(seed)
    ages, doses, colour = rng.normal(50, 10, count), rng.normal(2000, 300, count), rng.choice(colours, count)
    costs = 90_000 + 1000 * ages + 20_000 * (colour == "red")
    rows = zip(ages, doses, colour, rng.choice(wards, count), costs, np.where(ages > 50, "old", "young"), strict=True)
    Path(path).write_text(
        "age,dose,colour,ward,cost,label\n" + "".join("{:.2f},{:.1f},{},{},{:.0f},{}\n".format(*row) for row in rows)
    )


def on_table(table, **changes):
    config = fl(
        training={"dataset": "data.csv", "model_architecture": "user_models:Linear", "rounds": 10, "table": table}
    )
    return config | {"clients": {}} | {name: config.get(name, {}) | value for name, value in changes.items()}


def read(text, **table):
    Path("data.csv").write_text(text)
    return datasets.read("data.csv", None, Reading(holdout=0, table=table))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffPatients, 2026\r\n\r\nLabel;Colour;AGE\r\nYes;Red;31,5\r\n;;\r\nNO; blue ;40\r\nno;RED;28,0\r\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace("28,red", "\uff12\uff18,\uff52ed.\0"),
    ],
)
def test_a_table_reads_the_same_however_it_is_saved(text):
    found, vocabulary = read(text)
    assert (found["x_train"].tolist(), found["y_train"].tolist()) == ([[31.5, 0, 1], [40, 1, 0], [28, 0, 1]], [1, 0, 0])
    assert vocabulary.classes == ("no", "yes")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("40", "4O"), "line 3: age is '4O'"),
        (CLEAN.replace("40", "N/A"), "line 3: age is missing.*fill_missing"),
        (CLEAN.replace("yes", ""), "line 2: label is missing; fill it in, or delete the row"),
        (CLEAN.replace("red", "2026-01-02"), "line 2: colour .*training.table.categorical"),
        (CLEAN.replace("yes", "0.25"), "training.task: regression"),
        (CLEAN.replace("label", "outcome"), "training.table.label names"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(text, message):
    with pytest.raises(fednode.InputError, match=message):
        read(text)


def test_a_table_with_clients_gives_figures_a_best_model_a_chart_and_an_export():
    patients("data.csv")
    Path("mine.py").write_text("def seen(outputs, targets):\n    return len(targets)\n")
    evaluation = {"metrics": ["F1", "auc", "mine:seen"], "per_client": True, "validation": 0.1, "target_accuracy": 0.8}
    table = {"client": "Ward", "ignore": "cost"}
    run = run_here(on_table(table, evaluation=evaluation, output={"plot": True}), "run")
    last = run.metrics[-1]
    assert (run.config["clients"]["count"], last["samples"], last["test_seen"]) == (3, 216, 60)
    assert last["test_f1"] > 0.9 and last["test_auc"] > 0.97 and last["client_accuracy_worst_tenth"] > 0.8
    assert last["rounds_to_target"] == next(row["step"] for row in run.metrics if row["test_accuracy"] >= 0.8)
    assert last["energy_joules"] == pytest.approx(last["total_bytes"] / 1e6) and Path("run/partition.png").exists()
    assert call_tool("evaluate", run.path)["test_auc"] == pytest.approx(last["test_auc"])
    assert run_here(on_table(table, evaluation=evaluation), "run").digest == run.digest

    patients("other.csv", 50, seed=1)
    assert call_tool("evaluate", run.path, data=Path("other.csv"))["test_seen"] == 50
    folder = call_tool("export", run.path)
    described, (bias, weight) = (
        json.loads((folder / "model.json").read_text()),
        arrays.map_file(folder / "model.safetensors").values(),
    )
    assert described["features"] == [["age", ""], ["colour", "blue"], ["colour", "red"], ["dose", ""]]
    scores = weight @ ((np.array([70, 1, 0, 2000]) - described["mean"]) / described["std"]) + bias
    assert described["class_names"][scores.argmax()] == "old" and described["fill_missing"] is False


def test_a_misspelt_label_shows_in_the_log(caplog):
    patients("data.csv")
    Path("data.csv").write_text(Path("data.csv").read_text() + "50,1,red,east,160000,oldd\n")
    with caplog.at_level("INFO", "fednode"):
        run_here(on_table({"ignore": "cost"}, training={"rounds": 1}))
    assert "the 3 classes are 'old', 'oldd', 'young'" in caplog.text


@pytest.mark.slow
def test_regression_with_gaps_and_a_loss_of_ones_own():
    patients("data.csv")
    Path("data.csv").write_text(Path("data.csv").read_text() + "50,,red,east,160000,old\n")
    Path("mine.py").write_text("def squared(outputs, targets):\n    return (outputs - targets) ** 2\n")
    table, training = (
        {"label": "cost", "ignore": ["label", "ward"], "fill_missing": True},
        {"task": "regression", "rounds": 25},
    )
    runs = [
        run_here(on_table(table, training=training | {"loss": loss}, evaluation={"metrics": "r2"}))
        for loss in ("auto", "mine:squared")
    ]
    assert runs[0].metrics[-1]["test_rmse"] < 100 and runs[0].metrics[-1]["test_r2"] > 0.999
    assert result_bytes(runs[0]) == result_bytes(runs[1])


@pytest.mark.slow
def test_early_stopping_keeps_the_best_model():
    config = fl(
        training={"rounds": 50, "learning_rate": 0.5, "local_epochs": 5}, evaluation={"validation": 0.1, "patience": 2}
    )
    run = run_here(config)
    best = min(run.metrics, key=lambda row: row["validation_loss"])["step"]
    assert run.metrics[-1]["best_round"] == best == len(run.metrics) - 2
    assert (run.path / "best.safetensors").read_bytes() == result_bytes(
        run_here(config, overrides=[f"training.rounds={best}"])
    )


def test_a_folder_of_images():
    for name, shade in (("Dark", 20), ("light", 200)):
        Path("photos", name).mkdir(parents=True)
        Path("photos", name, "._0.png").write_text("not an image")
        for index in range(10):
            Image.new("L" if index else "RGB", (8 + index, 8), (shade,) * (1 if index else 3)).save(
                f"photos/{name}/{index}.PNG"
            )
    config = fl(
        training={"dataset": "./photos", "model_architecture": "light_cnn"}, clients={"count": 2, "per_round": 2}
    )
    with pytest.raises(fednode.InputError, match=r"differ in size; set training\.image_size"):
        run_here(config)
    run = run_here(config, overrides=["training.image_size=6", "training.rounds=8"])
    assert (run.record["inputs"]["model"]["shape"], run.metrics[-1]["test_accuracy"]) == ([3, 6, 6], 1)


def test_folders_of_splits_are_never_taken_for_classes():
    for folder in ("a/Training/0", "a/Training/1", "a/testing/0", "b/car", "b/train", "c/first/0", "c/second/0"):
        Path(folder).mkdir(parents=True)
        Image.new("L", (4, 4)).save(f"{folder}/one.png")
    assert [datasets.read(name, None, Reading())[1].classes for name in "ab"] == [("0", "1"), ("car", "train")]
    with pytest.raises(fednode.InputError, match="first holds no images itself"):
        datasets.load("c")


@pytest.mark.parametrize("noise", ["torch.rand(4)", "RNG.random(4)"])
def test_a_datasets_random_transforms_are_never_frozen_silently(noise):
    Path("mine.py").write_text(
        "import numpy, torch\nRNG = numpy.random.default_rng(0)\n"
        "class Data(torch.utils.data.Dataset):\n    def __len__(self): return 60\n"
        "    def __getitem__(self, index): return torch.ones(4) * (index % 2), index % 2\n"
        f"class Shaken(Data):\n    def __getitem__(self, index): return {noise} + index % 2, index % 2\n"
    )
    assert run_here(fl(training={"dataset": "mine:Data", "rounds": 9})).metrics[-1]["test_accuracy"] == 1
    with pytest.raises(fednode.InputError, match="would freeze its transforms"):
        run_here(fl(training={"dataset": "mine:Shaken"}))
    assert run_here(fl(training={"dataset": "mine:Shaken", "freeze_transforms": True})).exact == ("torch" in noise)


def test_sorted_blocks_quantity_skew_and_test_samples_like_a_clients_own():
    labels, rng = np.arange(1000) % 10, np.random.default_rng(0)
    owners = SortedBlocks().owners(labels, 10, rng)
    assert np.bincount(owners).tolist() == [100] * 10 and max(len(set(labels[owners == one])) for one in range(10)) == 2
    tested = alike(labels[:200], labels, owners, rng)
    assert set(zip(tested, labels[:200], strict=True)) == set(zip(owners, labels, strict=True))
    sizes = np.bincount(Quantity(alpha=0.3).owners(labels, 10, rng), minlength=10)
    assert sizes.sum() == 1000 and sizes.max() > 10 * sizes.min()


def test_a_mismatch_between_sites_is_named():
    east = Vocabulary(classes=("a",), columns=(("age", ()),))
    with pytest.raises(fednode.InputError, match="west has the column dose, but east has not"):
        agreed({"east": east, "west": east.replace(columns=(("age", ()), ("dose", ())))})
    with pytest.raises(fednode.InputError, match="age holds numbers at east, but words at west"):
        agreed({"east": east, "west": east.replace(columns=(("age", ("old",)),))})


@pytest.mark.slow
def test_sites_with_tables_agree_through_totals(processes):
    patients("east.csv", 100, colours=("red",))
    patients("west.csv", 200, seed=1, colours=("blue", "green"))
    changes = {
        "training": {"dataset": "private", "personal": "*bias"},
        "evaluation": {"metrics": "auc", "validation": 0.1},
    }
    config = on_table({"ignore": ["cost", "ward"]}, **changes) | {
        "clients": {"count": 2, "selection": "power_of_choice"}
    }
    coordinator = processes.start(
        "coordinator", processes.config(config), "--listen", address := free_address(), "--out=run"
    )
    for name in ("east", "west"):
        flags = f"--data={name}.csv", f"--client={name}", f"--save-model={name}.safetensors", "--allow=user_models"
        processes.start("node", "--connect", address, *flags)
    coordinator.ends()
    run = fednode.load("run")
    assert run.record["inputs"]["vocabulary"]["columns"][1] == ["colour", ["blue", "green", "red"]]
    assert run.record["inputs"]["model"]["mean"] == pytest.approx([50, 0, 0, 0, 2000], rel=0.03)
    assert (
        run.metrics[-1]["test_auc"] > 0.95
        and Path("east.safetensors").read_bytes() != Path("west.safetensors").read_bytes()
    )


def test_other_data_is_tested_on_its_test_rows_if_it_marks_them():
    rows = [f"{index % 7},{'test' if index % 4 == 0 else 'train'},{index % 3 % 2}" for index in range(40)]
    Path("all.csv").write_text("\n".join(["x,part,label", *rows]))
    run = run_here(
        fl(training={"dataset": "all.csv", "table": {"split": "part"}}, clients={"count": 2, "per_round": 2})
    )
    unmarked = [row.replace(",test", "") for row in rows[::4]]
    Path("unmarked.csv").write_text("\n".join(["x,label", *unmarked]))
    for name in ("all.csv", "unmarked.csv"):
        figures = call_tool("evaluate", run.path, data=Path(name))
        assert figures["test_loss"] == pytest.approx(run.metrics[-1]["test_loss"], rel=1e-6)
    Path("train.csv").write_text("\n".join(["x,part,label", *rows[1:4]]))
    with pytest.raises(InputError, match="has no row whose part is test"):
        call_tool("evaluate", run.path, data=Path("train.csv"))


def test_a_column_of_clients_that_the_partition_overrides_is_warned_of(caplog):
    Path("wards.csv").write_text("x,ward,label\n" + "".join(f"{row},{row % 3},{row % 2}\n" for row in range(40)))
    training = {"dataset": "wards.csv", "table": {"client": "ward"}, "rounds": 1}
    run_here(fl(training=training, clients={"count": 5, "per_round": 5, "partition": "iid"}))
    assert "the clients in the column ward are not used" in caplog.text and "to 5 others" in caplog.text
