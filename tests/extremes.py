"""Extreme and ill-typed values for every key in the JSON Schema, and running a config under a cap on memory and time.

As a script, this reads cases from a JSON file and prints what became of each.
"""

import copy
import json
import logging
import os
import re
import resource
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import psutil
from examples import fl, merged, muzero, trees

import fednode
from fednode.config_schema import config_schema
from fednode.core import memory
from fednode.core.loading import load_config

MEMORY_BYTES = 1500 * 10**6
HANGING_SECONDS = 30  # of processor time, by which a run that has neither ended nor taken a step is taken to hang
WORKING_SECONDS = 1  # of processor time, after which a run that is at work is ended
WALL_SECONDS = 300  # for one that hangs without using the processor

# These say how much work a step is, so a run that has begun is at work even before its first step ends.
WORK_KEYS = (
    *("num_threads", "learner_threads", "samplers", "simulations", "episodes", "iterations", "num_envs"),
    *("samples_per_client", "test_samples", "local_epochs", "local_steps", "n_steps"),
)

INTEGERS = [-(10**30), -1, 0, 1, 10**6, 10**9, 10**30]
NUMBERS = [-1e308, -1.0, 0.0, 5e-324, 1.0, 1e30, 1e308]
TEXTS = ["", "?", "x" * 5000, "a\0b", "\ud800", "absent:name", "~absent-user/x"]
ILL_TYPED = [
    None,
    True,
    "text",
    1.5,
    float("nan"),
    float("inf"),
    10**400,
    b"bytes",
    [],
    [[]],
    [None],
    {},
    {"a": 1},
    {1: 2},
]

QUIET = {"output": {"plot": False, "tensorboard": False}}
SHARED = ("nodes.", "checkpoint.", "output.", "module_path", "workload")  # alike in every workload


def _fl(**changes):
    small = {"rounds": 2, "dataset": {"kind": "synthetic", "shape": [4], "test_samples": 16, "samples_per_client": 8}}
    training = small | changes.pop("training", {})
    return fl(training=training, clients={"count": 8, "per_round": 6} | changes.pop("clients", {}), **changes)


def _rl(env, **training):
    small = {"total_timesteps": 32, "n_steps": 8, "net_arch": [8]}
    settings = {"env": {"id": env, "num_envs": 2}, "training": small | training, "evaluation": {"episodes": 1}}
    return QUIET | {"workload": "rl"} | settings


def _muzero(model, dynamics):
    small = muzero(steps=2, games_per_step=1, samplers=1, gradient_steps=1, batch_size=2, dynamics=dynamics)
    return merged(small, {"search": {"model": model}, "evaluation": {"episodes": 1}})


def _cfr(game, **training):
    return QUIET | {"workload": "cfr", "game": game, "training": {"iterations": 4} | training}


_IMAGES = {"kind": "synthetic", "shape": [1, 16, 16], "test_samples": 16, "samples_per_client": 4}
_SPOT = {"kind": "postflop", "board": "Ks7d2c9h3s", "ranges": ["AA,KK", "QQ,AKs"], "max_raises": 1}

# A small config, and the beginnings of the keys that are tried on it. Each workload's first gets all of its keys.
# The others switch on what some keys need to have any effect.
BASES = {
    "fl": (_fl(), ("",)),
    "rl": (_rl("CartPole-v1"), ("",)),
    "cfr": (_cfr("kuhn"), ("",)),
    "muzero": (
        muzero(steps=1, games_per_step=1, samplers=1, gradient_steps=1, batch_size=2) | {"evaluation": {"episodes": 2}},
        ("",),
    ),
    "trees": (trees(), ("",)),
    "fl images": (
        _fl(training={"model_architecture": "light_cnn", "dataset": _IMAGES}),
        ("training.dataset", "training.random_crop", "training.batch_size", "training.fuse", "training.micro_batch"),
    ),
    "fl devices": (_fl(clients={"devices": "phones", "availability": 0.8}), ("clients.", "network.")),
    "fl secure sum": (_fl(privacy={"secure_sum": True}), ("privacy.secure", "training.learning_rate")),
    "fl record noise": (_fl(privacy={"per_record": {"noise_multiplier": 1}}), ("privacy.per_record.",)),
    "fl record epsilon": (_fl(privacy={"per_record": {"epsilon": 3}}), ("privacy.per_record.",)),
    "fl privacy": (_fl(privacy={"clip": 1.0}), ("privacy.",)),
    "rl continuous": (_rl("Pendulum-v1", algorithm="impala"), ("training.",)),
    "muzero rules": (_muzero("rules", "latent"), ("training.", "search.", "evaluation.")),
    "muzero board": (_muzero("learned", "board"), ("training.",)),
    "cfr sampling": (_cfr("kuhn", algorithm="outcome_sampling"), ("training.",)),
    "cfr nfsp": (
        _cfr("kuhn", algorithm="nfsp", iterations=64, episodes_per_update=32, batch_size=4, learn_every=8),
        ("training.",),
    ),
    "cfr spot": (_cfr(_SPOT), ("game.", "training.")),
    "cfr holdem": (_cfr({"kind": "holdem", "buckets": [2, 2, 2], "stack": 6}), ("game.",)),
}
GAME_BASES = {"postflop": "cfr spot", "holdem": "cfr holdem"}  # at their default sizes these games are slow to start


def keys(schema, path=(), kinds=()):
    """Each key's path, the kinds that must be chosen on the way to it, and its schema. Sections are keys too."""
    if path:
        yield path, kinds, schema
    for member in schema.get("anyOf", [schema]):
        properties = member.get("properties", {})
        chosen = (*kinds, (path, properties["kind"]["const"])) if "kind" in properties else kinds
        for name, key in properties.items():
            if name != "kind" and not key.get("description", "").startswith("Another spelling"):
                yield from keys(key, (*path, name), chosen)


def extreme_values(schema):
    """Of the types that the schema names: its own bounds, and values far beyond any sense."""
    values = []
    for member in schema.get("anyOf", [schema]):
        if "enum" in member or "const" in member or "properties" in member:
            continue
        values += [member[word] for word in ("minimum", "maximum") if word in member]
        match member.get("type"):
            case "integer":
                values += INTEGERS
            case "number":
                values += NUMBERS
            case "string":
                values += TEXTS
            case "boolean":
                values += [False, True]
            case "object":
                values += [{"absent": 1}]
            case "array":
                items = member.get("prefixItems") or [member.get("items", {})]
                default = schema.get("default")
                usual = len(default) if isinstance(default, list) and default else 1
                lengths = {member["minItems"]} if member.get("minItems", 0) > 1 else {usual}
                values += [[], *([item] * length for item in extreme_values(items[0]) for length in sorted(lengths))]
    return list({repr(value): value for value in values}.values())


def with_value(base, path, kinds, value):
    config = copy.deepcopy(base)
    section = config
    for depth, name in enumerate(path[:-1], 1):
        kind = dict(kinds).get(path[:depth])
        inner = section.get(name)
        if not isinstance(inner, dict) or (kind and inner.get("kind") != kind):
            section[name] = {"kind": kind} if kind else {}
        section = section[name]
    section[path[-1]] = value
    return config


def cases(name, values=extreme_values):
    """A label and a config for each key and value of one base."""
    base, beginnings = BASES[name]
    workload = base.get("workload", "fl")
    for path, kinds, schema in keys(config_schema([workload])["$defs"][workload]):
        dotted = ".".join(path)
        if not dotted.startswith(beginnings) or (name != "fl" and dotted.startswith(SHARED)):
            continue
        if kinds and path[0] == "game" and GAME_BASES.get(kinds[0][1], "cfr") != name:
            continue
        for value in values(schema):
            label = " ".join([*(kind for _, kind in kinds), f"{dotted}={value!a:.60}"])
            yield label, with_value(base, path, kinds, value)


def loads(config):
    """Whether it is accepted. Anything but an InputError is passed on."""
    try:
        load_config(config)
    except fednode.InputError:
        return False
    return True


def problem_in_running(config, out):
    """Empty if the run finishes, or ends with a message that is not a failed allocation."""
    try:
        fednode.run(config, out=out, nodes=0, progress=False)
    except fednode.FednodeError as error:
        if re.search("Traceback|MemoryError|can't allocate memory", str(error)):
            return str(error)
    except BaseException:
        return traceback.format_exc()
    return ""


def is_at_work(label, run):
    if any(f".{key}=" in label for key in WORK_KEYS):
        return (run / "run.json").exists()
    return (run / "metrics.jsonl").exists() and (run / "metrics.jsonl").stat().st_size > 0


def problem_under_caps(label, config, folder):
    """In a fork of this process, which sees the cap as a container's limit."""
    (folder / "memory.max").write_text(str(MEMORY_BYTES))
    pid = os.fork()
    if pid == 0:
        try:
            memory._CGROUP_LIMITS = (folder / "memory.max",)
            cap = psutil.Process().memory_info().data + MEMORY_BYTES
            resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
            (folder / "problem").write_text(json.dumps(problem_in_running(config, folder / "run")))
        finally:
            os._exit(0)
    child = psutil.Process(pid)
    deadline = time.monotonic() + WALL_SECONDS
    working_since = None
    while child.status() != psutil.STATUS_ZOMBIE:
        times = child.cpu_times()
        seconds = times.user + times.system
        if working_since is None and is_at_work(label, folder / "run"):
            working_since = seconds
        limit = HANGING_SECONDS if working_since is None else working_since + WORKING_SECONDS
        if seconds > limit or time.monotonic() > deadline:
            child.kill()
            child.wait()
            return "" if working_since is not None and seconds > limit else "it hangs"
        time.sleep(0.01)
    status = child.wait()
    return json.loads((folder / "problem").read_text()) if status == 0 else f"the process died with {status!r}"


def main(path):
    base, tried = json.loads(Path(path).read_text())
    warnings.simplefilter("ignore")
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:  # so that the forks need not import and compile
        fednode.run(base, out=Path(folder, "run"), nodes=0, progress=False)
    for label, config in tried:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps([label, problem_under_caps(label, config, Path(folder))]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
