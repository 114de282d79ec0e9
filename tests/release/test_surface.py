import json
import re

import jsonschema
import pytest
import surface
from surface import ROOT

import fednode
from fednode.config_schema import config_schema
from fednode.core import documents
from fednode.core.loading import load_config

PUBLISHED = json.loads(surface.SCHEMA.read_text())


def test_the_public_surface_is_that_of_the_snapshot():
    promised, present = set(surface.SNAPSHOT.read_text().splitlines()), set(surface.lines())
    assert not sorted(promised - present), "these were promised, and have gone or changed"
    assert not sorted(present - promised), "these are new; `make surface` promises them"


def test_all_that_the_package_exports_is_declared():
    assert {name for module, name, _ in surface.declared() if module == "fednode"} == set(fednode.__all__)


def test_the_manual_and_the_examples_import_only_what_is_public():
    public = {(module, name.partition(".")[0]) for module, name, _ in surface.declared()}
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.py")]
    found = [
        pair for file in files for pair in re.findall(r"^from (fednode\S*) import ([\w, ]+)", file.read_text(), re.M)
    ]
    imported = {(module, name.strip()) for module, names in found for name in names.split(",")}
    assert imported and not imported - public


def test_every_command_and_flag_has_help_and_the_manual_lists_every_command():
    page = (ROOT / "docs/commands.md").read_text()
    for path, command in surface.commands():
        assert command.help and all(one.help or one.hidden for one in command.params), path
        assert hasattr(command, "commands") or f"`{path.removeprefix('fednode ')}" in page


def test_the_published_schema_is_current_and_valid():
    assert config_schema(surface.WORKLOADS) == PUBLISHED, "run `make surface`"
    jsonschema.Draft202012Validator.check_schema(PUBLISHED)


@pytest.mark.parametrize("workload", surface.WORKLOADS)
def test_every_key_has_a_description(workload):
    keys = dict(surface.keys(config_schema([workload])["$defs"][workload]))
    assert {"seed", "nodes.count", "training"} < keys.keys()
    assert [path for path, entry in keys.items() if not entry.get("description")] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.*")), ids=lambda path: path.name)
def test_the_schema_accepts_a_shipped_config_as_written_and_with_its_defaults(path):
    validator = jsonschema.Draft202012Validator(PUBLISHED)
    validator.validate(documents.read(path))
    validator.validate(load_config(path).model_dump(mode="json"))


@pytest.mark.parametrize(
    "document",
    [
        {"training": {"roundz": 3}},
        {"training": {"rounds": 0}},
        {"strategy": "fedfoo"},
        {"strategy": {"kind": "fedavg", "mu": 1}},
        {"strategy": {"mu": 1}},
        {"game": "kuhn"},
        {"workload": "cfr", "game": "postflop"},
        {"workload": "rl", "env": {"num_envs": "many"}},
        {"workload": "muzero", "search": {"simulations": 0}},
        {"workload": "chess"},
    ],
    ids=json.dumps,
)
def test_the_schema_refuses_what_fednode_refuses(document):
    assert not jsonschema.Draft202012Validator(PUBLISHED).is_valid(document)
    with pytest.raises(fednode.InputError):
        load_config(document)
