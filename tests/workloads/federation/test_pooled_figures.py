"""Figures over all sites' rows, against scikit-learn on the pooled rows."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import torch
from examples import fl, history, merged, result_bytes, run_here
from hospitals import NAMES, patients, save_table, study
from sklearn import metrics

from fednode.core.errors import InputError
from fednode.workloads.federation.figures import counts, pooled


def pooled_figures(names, outputs, targets, min_count=1):
    parts = [
        pooled.tallies(names, outputs[part], targets[part], min_count).arrays for part in (slice(40), slice(40, None))
    ]
    return pooled.figures({name: parts[0][name] + parts[1][name] for name in names})


@pytest.mark.parametrize(("classes", "scale"), [(2, 1), (2, 0.01), (2, 12), (5, 1), (5, 0.01)])
def test_f1_and_auc_from_tallies(classes, scale):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=150)
    scores = (scale * (rng.normal(size=(150, classes)) + np.eye(classes)[labels])).astype(np.float32)
    chances = scipy.special.softmax(scores.astype(float), 1)
    expected = {
        "f1": metrics.f1_score(labels, scores.argmax(1), average="binary" if classes == 2 else "macro"),
        "auc": metrics.roc_auc_score(labels, np.diff(scores) if classes == 2 else chances, multi_class="ovr"),
    }
    assert pooled_figures(["f1", "auc"], scores, labels) == pytest.approx(expected, abs=5e-4)


def test_regression_and_multi_label_figures_from_tallies():
    rng = np.random.default_rng(0)
    targets = rng.normal(1e4, 3, 100)
    outputs = targets + rng.normal(size=100)
    expected = {"mae": metrics.mean_absolute_error(targets, outputs), "r2": metrics.r2_score(targets, outputs)}
    assert pooled_figures(["mae", "r2"], outputs, targets) == pytest.approx(expected, abs=1e-6)
    labels = (rng.random((100, 3)) < 0.3).astype(np.float32)
    scores = labels + rng.normal(size=(100, 3))
    assert pooled_figures(["auc"], scores, labels)["auc"] == pytest.approx(
        metrics.roc_auc_score(labels, scores), abs=5e-4
    )


def test_small_counts_are_merged_rounded_or_suppressed():
    assert counts.merged(np.array([1, 0, 2, 0, 0, 3, 1]), 3).tolist() == [0, 3, 0, 0, 0, 4, 0]
    assert not counts.merged(np.array([1, 1]), 3).any()
    assert counts.rounded(np.arange(7), 5).tolist() == [0, 0, 0, 5, 5, 5, 6]
    tallies = pooled.tallies(["auc"], np.linspace([0, -1], [0, 1], 20), np.arange(20) // 18, min_count=5)
    assert tallies.are_coarse and tallies.arrays["auc"].sum(2).tolist() == [[20, 0]]
    everything = np.ones(4, bool)
    assert counts.suppressed(np.array([20, 2, 7, 9]), 5, everything).tolist() == [20, 0, 0, 9]
    assert counts.suppressed(np.array([20, 2, 3, 9]), 5, everything).tolist() == [20, 0, 0, 9]


def sites_with_test_rows(sites, **policy):
    tests = {}
    for seed, name in enumerate(NAMES):
        table = patients(200, seed, shift=1.2 * (seed - 1))
        sites.add(name, table | {"part": ["train"] * 100 + ["test"] * 100}, **policy)
        tests[name] = {column: values[100:] for column, values in table.items()}
    return tests


def expected_figures(run, tables):
    joined = {column: np.concatenate([table[column] for table in tables]) for column in tables[0]}
    scaling = run.record["inputs"]["model"]
    x = np.column_stack([joined["age"], joined["pressure"], joined["smoker"] == "no", joined["smoker"] == "yes"])
    scores = run.model()(torch.tensor((x - scaling["mean"]) / scaling["std"]).float()).detach().numpy()
    sick = joined["outcome"] == "sick"
    return [metrics.f1_score(sick, scores.argmax(1)), metrics.roc_auc_score(sick, np.diff(scores))]


CONFIG = study(training={"table": {"split": "part"}, "rounds": 3}, evaluation={"metrics": ["f1", "auc"]})


def test_a_run_reports_the_pooled_figures_and_each_sites(sites):
    tests = sites_with_test_rows(sites)
    run = sites.run(CONFIG)
    row = run.metrics[-1]
    assert [row["test_f1"], row["test_auc"]] == pytest.approx(expected_figures(run, list(tests.values())), abs=2e-4)
    assert abs(row["test_f1"] - np.mean([row[f"test_f1/{name}"] for name in NAMES])) > 0.01
    for name, table in tests.items():
        assert [row[f"test_f1/{name}"], row[f"test_auc/{name}"]] == pytest.approx(
            expected_figures(run, [table]), abs=1e-3
        )
    assert "sites_merging_counts" not in row


@pytest.mark.slow
def test_under_min_count_no_smaller_count_leaves_and_the_run_says_so(sites, caplog):
    tests = sites_with_test_rows(sites, min_count=5)
    run = sites.run(CONFIG)
    row = run.metrics[-1]
    assert min(answer["tallies"]["auc"]["values"].min() for _, answer in sites.answers("evaluate")) == 5
    assert [row["test_f1"], row["test_auc"]] == pytest.approx(expected_figures(run, list(tests.values())), abs=0.02)
    assert row["sites_merging_counts"] == 3 and caplog.text.count("merged or rounded counts") == 1


def baselines(run):
    with (run.path / "baselines.csv").open() as file:
        return {(row["model"], row["site"]): row for row in csv.DictReader(file)}


@pytest.mark.slow
def test_a_local_baseline_is_the_run_that_its_site_would_have_alone(sites):
    sites_with_test_rows(sites)
    config = merged(CONFIG, {"training": {"normalize": False, "learning_rate": 1e-3}, "strategy": "fedprox"})
    without = sites.run(config, "without")
    run = sites.run(config, "run", "evaluation.baselines=[local]")
    table = baselines(run)
    assert set(table) == {
        (model, site) for model in ("federated", *(f"{name} alone" for name in NAMES)) for site in (*NAMES, "all sites")
    }
    assert result_bytes(run) == result_bytes(without)
    assert float(table["federated", "all sites"]["test_auc"]) == run.metrics[-1]["test_auc"]
    assert float(table["federated", "west"]["test_loss"]) == run.metrics[-1]["test_loss/west"]
    del sites.sites["north"], sites.sites["west"]
    alone = sites.run(config, "alone", "clients.count=1", "clients.per_round=1", "strategy=fedavg")
    assert float(table["east alone", "east"]["test_loss"]) == pytest.approx(alone.metrics[-1]["test_loss"], rel=1e-6)


def table_of_three():
    table = patients(90, 0) | {"Hospital": ["=East", "North", "West"] * 30}
    save_table("all.csv", table)
    training = {"dataset": "all.csv", "table": {"label": "outcome", "client": "hospital"}, "rounds": 2}
    return table, merged(fl(training=training), {"clients": {"count": "auto", "per_round": 2}})


@pytest.mark.slow
def test_simulated_clients_have_baselines_too_and_a_lengthened_run_equals_a_straight_one(caplog):
    caplog.set_level("INFO", "fednode")
    config = table_of_three()[1] | {"evaluation": {"baselines": "local", "metrics": "auc"}}
    straight = run_here(merged(config, {"training": {"rounds": 3}}), "straight")
    run_here(config, "run")
    longer = run_here(merged(config, {"training": {"rounds": 3}}), "run")
    assert (baselines(longer), history(longer)) == (baselines(straight), history(straight))
    assert ("'=East alone", "North") in baselines(longer)
    assert re.search(r"test accuracy of each model.*\n.*\nfederated( +\d+\.\d%){4}\n", caplog.text)


@pytest.mark.slow
def test_statistics_of_sites_agree_with_numpy(sites):
    tables = [patients(60 + 40 * seed, seed, seed - 1) for seed in range(3)]
    tables[0]["pressure"] = np.where(np.arange(60) < 4, np.nan, tables[0]["pressure"])
    for name, table in zip(NAMES, tables, strict=True):
        sites.add(name, table | {"<b>$ward^$": ["<i>a", "b"] * (len(table["age"]) // 2)})
    found = json.loads((sites.stats(study()) / "stats.json").read_text())
    everything = {column: np.concatenate([table[column] for table in tables]) for column in tables[0]}
    for summary, table in zip([found["pooled"], *found["sites"].values()], [everything, *tables], strict=True):
        assert summary["rows"] == len(table["age"])
        assert summary["label"]["shares"]["sick"] == np.mean(table["outcome"] == "sick")
        assert summary["columns"]["smoker"]["counts"]["yes"] == np.sum(table["smoker"] == "yes")
        for column in ("age", "pressure"):
            entry = summary["columns"][column]
            values = table[column][~np.isnan(table[column])].astype(np.float32)
            assert entry["missing"] == len(table[column]) - len(values)
            assert [entry["mean"], entry["deviation"]] == pytest.approx([values.mean(), values.std(ddof=1)], rel=1e-5)
            quantiles = np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95])
            assert list(entry["quantiles"].values()) == pytest.approx(quantiles, abs=0.1 if column != "age" else 1e-5)
            assert entry["histogram"]["counts"] == np.histogram(values, entry["histogram"]["edges"])[0].tolist()
    page = Path("stats/report.html").read_text()
    assert "&lt;b&gt;$ward^$" in page and "<i>" not in page
    assert Path("stats/distributions.png").read_bytes().startswith(b"\x89PNG")

    secure = json.loads((sites.stats(study(privacy={"secure_sum": True})) / "stats.json").read_text())
    assert secure == {"pooled": found["pooled"], "sites": {}}


def test_statistics_obey_min_count(sites, monkeypatch):
    monkeypatch.setattr("fednode.workloads.federation.stats.report._plots", lambda _: b"")
    table = patients(60, 0)
    table["pressure"][:2] = np.nan
    table["typhus"] = [1, *[0] * 59]
    table["smoker"] = ["pipe", "pipe", *["no"] * 30, *["yes"] * 20, *["former"] * 8]
    table["outcome"] = ["leprosy", *table["outcome"][1:]]
    east = json.loads((sites.add("east", table, min_count=5).stats(study(1)) / "stats.json").read_text())["sites"][
        "east"
    ]
    smoker = east["columns"]["smoker"]
    assert (smoker["counts"], smoker["withheld"]) == ({"former": 0, "no": 30, "yes": 20}, 10)
    assert east["label"]["withheld"] >= 5 and east["columns"]["typhus"]["mean"] == 0
    pressure = east["columns"]["pressure"]
    assert pressure["missing"] is None and pressure["mean"] == pytest.approx(np.nanmean(table["pressure"]))
    assert sum(pressure["histogram"]["counts"]) == 60
    for _, answer in sites.answers("count_values"):
        assert answer["words"]["cells"][answer["words"]["cells"] > 0].min() == 5
    assert b"pipe" not in sites.sent_bytes() and b"leprosy" not in sites.sent_bytes()

    with pytest.raises(InputError, match="its policy limits epsilon"):
        sites.add("east", table, require={"epsilon": 8}).stats(study(1, privacy={"per_record": {"epsilon": 3}}))


@pytest.mark.slow
def test_the_command_describes_simulated_clients(processes):
    table, config = table_of_three()
    processes.start("stats", processes.config(config), "--nodes=0", "--out=table").ends()
    found = json.loads(Path("table/stats.json").read_text())
    assert found["sites"]["North"]["columns"]["age"]["mean"] == pytest.approx(table["age"][1::3].mean())
    images = fl(
        training={"dataset": "fashion_mnist_sample"}, clients={"partition": {"kind": "dirichlet", "alpha": 0.1}}
    )
    processes.start("stats", processes.config(images), "--nodes=1", "--out=images").ends()
    found = json.loads(Path("images/stats.json").read_text())
    assert sum(site["train_rows"] for site in found["sites"].values()) == found["pooled"]["train_rows"]
    assert found["pooled"]["columns"]["0"]["mean"] == pytest.approx(73, abs=2)
    assert list(found["pooled"]["label"]["shares"]) == list("0123456789")
    assert "has no statistics" in processes.start("stats", processes.config({"workload": "cfr"}), "--out=none").ends(2)
    assert not Path("none").exists()
