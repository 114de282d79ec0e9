"""deploy/, checked with compose's own parser and a real Prometheus."""

import itertools
import json
import math
import re
import subprocess
import sys
import time
from pathlib import Path
from string import Template

import pytest
from containers import DEPLOY, Containers, from_dockerfile, needs_compose, needs_namespaces, services, stop
from examples import result_bytes, run_here, tally
from processes import steps_done, wait_for
from scraping import needs_prometheus

from fednode.core import documents

pytestmark = pytest.mark.slow

DASHBOARDS = DEPLOY / "grafana" / "dashboards"


@needs_compose
@pytest.mark.parametrize("files", [(), ("compose.cuda.yaml",)])
def test_images_are_pinned_ports_are_on_loopback_and_no_secret_is_fixed(files):
    found = services(*files)
    assert set(found) == {"token", "coordinator", "node", "stress", "prometheus", "grafana"}
    for name, service in found.items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert "healthcheck" in service or name == "token"
        assert not any(re.search("TOKEN|PASSWORD|SECRET", key) for key in service.get("environment", ()))
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if mount["type"] == "bind")
    assert ("hardware.device=cuda" in found["coordinator"]["command"]) == bool(files)
    assert ("reservations" in found["node"]["deploy"].get("resources", {})) == bool(files)
    assert int(from_dockerfile("USER")) > 0


@needs_compose
def test_variables_pick_a_config_and_a_data_folder_and_stay_text(tmp_path):
    name, args = "my study; $(id).yaml", "training.data_dir=/data 'network.latency_range=[1, 2]'"
    found = services(FEDNODE_CONFIGS=str(tmp_path), FEDNODE_CONFIG=name, FEDNODE_DATA="/srv/sets", FEDNODE_ARGS=args)
    for service in (found["coordinator"], found["stress"]):
        command = [word.replace("$$", "$") for word in service["command"]]  # as `config` escapes it
        assert command[1:4] == [f"/configs/{name}", "training.data_dir=/data", "network.latency_range=[1, 2]"]
        mounts = {mount["target"]: mount["source"] for mount in service["volumes"]}
        assert (mounts["/configs"], mounts["/data"]) == (str(tmp_path), "/srv/sets")


@needs_compose
def test_grafana_is_given_the_dashboards_and_the_data_source_that_they_name():
    grafana = services()["grafana"]
    mounts = {mount["target"]: Path(mount["source"]) for mount in grafana["volumes"]}
    (source,) = documents.read(mounts["/etc/grafana/provisioning/datasources"] / "prometheus.yaml")["datasources"]
    (provider,) = documents.read(mounts["/etc/grafana/provisioning/dashboards"] / "fednode.yaml")["providers"]
    boards = [json.loads(path.read_text()) for path in mounts[provider["options"]["path"]].iterdir()]
    assert {board["title"] for board in boards} == {"Fleet", "Workload", "Stress test"}
    assert {panel["datasource"]["uid"] for board in boards for panel in board["panels"]} == {source["uid"]}
    assert grafana["environment"]["GF_ANALYTICS_REPORTING_ENABLED"] == "false"


def test_the_dashboards_are_what_their_code_generates(tmp_path):
    pytest.importorskip("grafana_foundation_sdk")
    subprocess.run([sys.executable, DEPLOY / "grafana" / "generate.py", tmp_path], check=True)
    fresh, kept = ({path.name: path.read_text() for path in folder.iterdir()} for folder in (tmp_path, DASHBOARDS))
    assert fresh == kept


@needs_prometheus
def test_the_alerts_fire_when_they_should_and_only_then():
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yaml")], check=True)


@pytest.fixture
def containers(tmp_path):
    """With the token made and Prometheus running."""
    started = Containers(tmp_path)
    try:
        started.connect()
        started.up("token", services()["token"]).ends()
        started.up("prometheus", services()["prometheus"])
        started.becomes_healthy("prometheus")
        yield started
    finally:
        started.down()


def ask(containers, query, since=None):
    """The series that have a number: now, or at some second since that time."""
    form = ["range", f"--start={since}", "--step=1s"] if since else ["instant"]
    done = containers.execute("prometheus", "promtool", "query", *form, "-o", "json", "http://127.0.0.1:9090", query)
    assert done.returncode == 0, f"{query}: {done.stderr}"
    return [
        series["metric"]
        for series in json.loads(done.stdout)
        if any(math.isfinite(float(value)) for _, value in series.get("values") or [series["value"]])
    ]


def sees(containers, query):
    return wait_for(lambda: ask(containers, query) or time.sleep(0.3), query)


def assert_every_query_has_data(containers, name, since):
    """Fills in the variables as Grafana does, with each value that each can take."""
    board, choices = json.loads((DASHBOARDS / f"{name}.json").read_text()), {"__rate_interval": {"8s"}}

    def filled(query):
        names = Template(query).get_identifiers()
        combinations = itertools.product(*(choices[name] for name in names))
        return [Template(query).substitute(dict(zip(names, values, strict=True))) for values in combinations]

    for variable in board["templating"]["list"]:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        choices[variable["name"]] = {
            found[label] for query in filled(selector) for found in ask(containers, query, since)
        }
        assert choices[variable["name"]], variable["query"]
    targets = [target for panel in board["panels"] for target in panel["targets"]]
    for target in (*targets, *board.get("annotations", {}).get("list", ())):
        texts = (target.get(key, "") for key in ("legendFormat", "titleFormat", "textFormat"))
        labels = set(re.findall(r"{{(\w+)}}", " ".join(texts)))
        for query in filled(target["expr"]):
            found = ask(containers, query, None if target.get("instant") else since)
            assert found and all(labels <= set(series) for series in found), query


@needs_compose
@needs_namespaces
@needs_prometheus
def test_the_services_train_scale_and_stay_while_prometheus_fills_the_dashboards(containers):
    start, overrides = time.time(), ["training.model_architecture=mlp", "nodes.count=2"]  # no kernel to compile
    single, forking = services(FEDNODE_ARGS=" ".join(overrides)), services(FEDNODE_FORKS="2")
    run, token = containers.volume("runs") / "quickstart.yaml", (containers.volume("secrets") / "token").read_text()
    check = containers.execute("prometheus", "promtool", "check", "config", "/etc/prometheus/prometheus.yaml")
    assert check.returncode == 0, check

    coordinator = containers.up("coordinator", single["coordinator"])
    first = [containers.up("node-1", single["node"])]
    for host in ("coordinator", "node-1"):
        containers.becomes_healthy(host)
    sees(containers, 'count_over_time(fednode_node_memory_bytes{node="node-1"}[1m]) > 1')
    first.append(containers.up("node-2", single["node"]))
    coordinator.reaches(run, 1)
    for node in first:
        stop(node)
    coordinator.says("no node is left")
    assert steps_done(run) < 20
    wait_for(lambda: not containers.is_healthy("node-1"))
    sees(containers, "fednode_step > 0 and fednode_nodes == 0")

    late = containers.up("node-3", forking["node"])
    coordinator.says(r"node node-3-\d joined", times=2)
    late.ends()
    sees(containers, 'fednode_run_phase{phase="finished"} == 1')
    for name in ("fleet", "workload"):
        assert_every_query_has_data(containers, name, start)
    assert result_bytes(run) == result_bytes(run_here(DEPLOY.parent / "configs/quickstart.yaml", overrides=overrides))

    stop(coordinator)
    coordinator.ends()
    containers.up("token", single["token"]).ends()
    containers.up("coordinator", single["coordinator"]).says("has finished already")
    containers.becomes_healthy("coordinator")
    sees(containers, "fednode_step == 20 and fednode_steps_total == 0")
    assert len(token) > 40 and token == (containers.volume("secrets") / "token").read_text()


@needs_compose
@needs_namespaces
@needs_prometheus
def test_the_stress_profile_is_scraped_each_second_and_fills_its_dashboard(containers, tmp_path):
    start, config = time.time(), containers.config(tally(steps=50, pause=0.03, shards=0))
    args = "--nodes 1,2 --stage-seconds 1 --kills 2"
    service = services(FEDNODE_CONFIGS=str(tmp_path), FEDNODE_CONFIG=config.name, FEDNODE_ARGS=args)["stress"]
    sees(containers, 'up{job="stress"}')
    stress = containers.up("stress", service)
    report = stress.says(r"report: (\S+)")[1]
    sees(containers, "fednode_stress_passed == 1")
    assert containers.is_healthy("stress") and (containers.volume("runs") / report).exists()
    assert_every_query_has_data(containers, "stress", start)
    assert len(ask(containers, "fednode_stress_stage_start_timestamp_seconds")) == 4
    sees(containers, 'count_over_time(up{job="stress"}[5s]) >= 5')
    stop(stress)
    stress.ends()
