"""The public surface as lines of text. Run as a script, it rewrites the snapshot and the published schema."""

import dataclasses
import importlib
import inspect
import json
import re
import tempfile
from contextlib import closing
from enum import Enum
from functools import cached_property
from pathlib import Path
from unittest import mock

import typer
from pydantic import BaseModel

from fednode.cli.main import app
from fednode.config_schema import config_schema
from fednode.core.policy import Policy

ROOT = Path(__file__).parents[1]
SNAPSHOT = ROOT / "tests/release/surface.txt"
SCHEMA = ROOT / "docs/config.schema.json"
WORKLOADS = ("cfr", "fl", "muzero", "rl", "trees")


def lines():
    kinds = (python_lines, client_lines, command_lines, key_lines, policy_lines, route_lines, metric_lines)
    return sorted({line for kind in kinds for line in kind()})


def declared():
    """Each module and name in the manual's table, with the members that it leaves out."""
    for module, cell in re.findall(r"^\| `(fednode[\w.]*)` \| (.*?) \|", (ROOT / "docs/public.md").read_text(), re.M):
        names, _, internal = (re.findall(r"`([\w.]+)`", part) for part in cell.partition("but not its"))
        for name in names:
            yield module, name, internal if name == names[-1] else []


def python_lines():
    for module, name, internal in declared():
        found = importlib.import_module(module)
        for part in name.split("."):
            found = getattr(found, part)
        if inspect.isclass(found):
            yield from (f"python {module}.{name}{line}" for line in _class_lines(found, internal))
        else:
            yield from (f"python {module}.{name}{line}" for line in _value_lines(found))


def _value_lines(value):
    """A line for each argument, so that adding one changes no other line."""
    if not inspect.isroutine(value):
        yield f" = {value!r}"
        return
    yield "() async" if inspect.iscoroutinefunction(value) else "()"
    parameters = [one for one in inspect.signature(value).parameters.values() if one.name != "self"]
    for place, one in enumerate(parameters, 1):
        where = "by name" if one.kind in (one.KEYWORD_ONLY, one.VAR_KEYWORD) else place
        yield f"() argument {where}: {one.replace(annotation=one.empty)}"


def _class_lines(kind, internal):
    if issubclass(kind, Enum):
        yield from (f".{member.name}" for member in kind)
        return
    yield f" is a {kind.__base__.__name__}" if issubclass(kind, BaseException) else ""
    fields = {}
    if dataclasses.is_dataclass(kind):
        for place, field in enumerate(dataclasses.fields(kind), 1):
            required = field.default is field.default_factory is dataclasses.MISSING
            fields[field.name] = f" field {place}" + " required" * required
    elif issubclass(kind, BaseModel):
        fields = {name: " field" + " required" * field.is_required() for name, field in kind.model_fields.items()}
    yield from (f".{name}{about}" for name, about in fields.items() if name not in internal)
    generated = dataclasses.is_dataclass(kind) or getattr(kind, "_is_protocol", False)
    for name, member in vars(kind).items():
        if name == "__init__" and not generated:
            yield from _value_lines(member)
        elif name.startswith(("_", "model_")) or name in fields or name in internal:
            continue
        elif isinstance(member, property | cached_property):
            yield f".{name}"
        else:
            yield from (f".{name}{line}" for line in _value_lines(getattr(kind, name)))


def client_lines():
    """What a user's trainer and evaluation function are given."""
    from fednode.workloads.fl.client.trainers.own import Client

    return [f"client {field.name}" for field in dataclasses.fields(Client)]


def commands(group=None, path="fednode"):
    """Each command that `--help` shows, by its words."""
    group = group or typer.main.get_command(app)
    yield path, group
    for name, command in getattr(group, "commands", {}).items():
        if not command.hidden:
            yield from commands(command, f"{path} {name}")


def command_lines():
    for path, command in commands():
        yield f"command {path}"
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        for one in command.params:
            if not one.hidden:
                names = [f"argument {arguments.index(one) + 1}"] if one in arguments else one.opts
                traits = " repeated" * (one.multiple or one.nargs == -1) + " required" * one.required
                default = "" if one.required or one.default is None else f" = {one.default}"
                yield from (f"command {path} {name}{traits}{default}" for name in names)


def keys(schema, path=""):
    """The dotted path and the entry of each key. A choice's keys stand under `path(kind)`, a list's under `path[]`."""
    properties = schema.get("properties", {})
    prefix = f"{path}({properties['kind']['const']})" if "kind" in properties else path
    for name, entry in properties.items():
        inner = f"{prefix}.{name}".lstrip(".")
        yield inner, entry
        yield from keys(entry, inner)
    for member in schema.get("anyOf", ()):
        yield from keys(member, path)
    if isinstance(schema.get("items"), dict):
        yield from keys(schema["items"], f"{path}[]")


def key_lines():
    for workload, schema in config_schema(WORKLOADS)["$defs"].items():
        for path, entry in keys(schema):
            default = entry.get("default", ...)
            default = default["kind"] if isinstance(default, dict) and "kind" in default else default
            shown = "" if default is ... or "const" in entry else f" = {json.dumps(default)}"
            scope = "" if entry.get("scope", "experiment") == "experiment" else f" ({entry['scope']})"
            yield f"key {workload} {path}{shown}{scope}"
            for member in (entry, *entry.get("anyOf", ())):
                names = member.get("enum", [member["const"]] if "const" in member and member is not entry else [])
                yield from (f"key {workload} {path} takes {name}" for name in names)


def policy_lines(section=Policy, prefix=""):
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from policy_lines(type(field.default), f"{name}.")
        else:
            yield f"policy {prefix}{name} = {json.dumps(field.default)}"


def route_lines():
    import asyncio

    from fednode.coordinator.status import Status
    from fednode.coordinator.web import server as web
    from fednode.coordinator.web.activity import Activity
    from fednode.dashboard.catalog import RunCatalog
    from fednode.dashboard.processes import RunProcesses
    from fednode.dashboard.server import _Api

    with tempfile.TemporaryDirectory() as folder, closing(RunProcesses(Path(folder))) as children:
        with mock.patch.object(web, "start") as start:
            asyncio.run(web.serve(Status(), None, None, Activity(Status(), Path(folder))))
        servers = {"run": start.call_args.args[0], "ui": _Api(RunCatalog(Path(folder), children), children).routes()}
    for server, routes in servers.items():
        yield from (f"route {server} {one.method} {one.path}" for one in routes if not one.path.startswith("/static"))


def metric_lines():
    """From the manual's tables, which a test of `fednode stress` holds to what is served."""
    for names, kind, labels in re.findall(
        r"^\| (`fednode_.*?) \| (\w+) \|(.*?)\|", (ROOT / "docs/metrics.md").read_text(), re.M
    ):
        yield from (f"metric {name} {kind} {labels.strip()}".strip() for name in re.findall(r"\w+", names))


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in lines()))
    SCHEMA.write_text(json.dumps(config_schema(WORKLOADS), indent=1) + "\n")
