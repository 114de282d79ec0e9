"""Small projects that between them hold each kind of state. `format_fixtures.py` stores them for later versions.

Each function fills the working directory with a run folder and all that the run reads. It returns `longer`, the
override that lengthens the run, and `repeats: False` if the added steps draw noise that depends on rounding.
"""

import json
import textwrap
from pathlib import Path

import pytest
from examples import QUIET, merged, muzero, run_here
from hospitals import CoordinatorKilled, Hospitals, patients, save_table, study
from stored_runs import NEW_ROWS, POLICY, RUN

from fednode.finished.tools import call_tool
from fednode.running.launch import LaunchOptions
from fednode.studies.sweep import grid, sweep

SMALL = QUIET | {"checkpoint": {"keep": 1}}
ONE_MATCH = {"evaluation": {"episodes": 1}}  # each move is a chance for rounding to choose another

MODEL = """
    import torch
    from torch import nn


    def make(shape, classes):
        return nn.Sequential(nn.Linear(shape[0], 6), nn.Tanh(), nn.Linear(6, classes))
"""

TRAINER = """

    def load(client, count):
        y = torch.arange(20 + 5 * client) % 3
        x = torch.sin(torch.arange(4 * len(y)).reshape(-1, 4) + client) + y[:, None]
        return torch.utils.data.TensorDataset(x, y)


    def whole(data):
        return torch.utils.data.default_collate(list(data))


    def train(model, client):
        x, y = whole(client.data)
        loss = nn.functional.cross_entropy(model(x - client.received.get("mean", 0)), y)
        loss.backward()
        for name, weight in model.named_parameters():
            client.state[name] = 0.9 * client.state.get(name, 0) + weight.grad
            weight.data -= client.learning_rate * client.state[name]
        client.state["visits"] = client.state.get("visits", torch.tensor(0)) + 1
        client.send["mean"] = x.mean(0)
        return {"loss": loss.item(), "visits": client.state["visits"].item()}


    @torch.no_grad()
    def evaluate(model, client):
        x, y = whole(client.data)
        loss = nn.functional.cross_entropy(model(x - client.received.get("mean", 0)), y)
        return {"loss": loss.item(), "visits": int(client.state.get("visits", 0))}


    def strategy(weights, reports, state, broadcast):
        broadcast["mean"] = sum(report.sent["mean"] for report in reports) / len(reports)
        for name in weights:
            state[name] = 0.9 * state.get(name, 0) + sum(report.change[name] for report in reports) / len(reports)
        return {name: state[name] for name in weights}


    def selector(pool):
        pool.state["turn"] = pool.state.get("turn", 0) + 1
        return (pool.clients[: pool.wanted] + pool.state["turn"]) % len(pool.clients)
"""

CORRIDOR = '''
    import gymnasium
    import numpy as np
    import torch
    from gymnasium import spaces
    from torch import nn


    class Corridor(gymnasium.Env):
        """Pays for walking the way that the sign points."""

        observation_space = spaces.Dict({"place": spaces.Box(-9, 9, (2,)), "sign": spaces.Discrete(2)})
        action_space = spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.sign, self.place, self.left = int(self.np_random.integers(2)), 0, 7
            return self.shown(), {}

        def step(self, action):
            self.place += 2 * action - 1
            self.left -= 1
            return self.shown(), float(action == self.sign), not self.left, False, {}

        def shown(self):
            return {"place": np.float32([self.place, self.left]), "sign": self.sign}


    class Features(nn.Module):
        def __init__(self, space):
            super().__init__()
            self.layers = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 6), nn.Tanh())

        def forward(self, observations):
            return self.layers(torch.cat([observations["place"], observations["sign"]], 1))
'''


def fl_trainer():
    """A user's trainer, test, strategy and selector, each with state; per-client data, and personal layers."""
    _write_module(MODEL + TRAINER)
    training = {"model_architecture": "mine:make", "dataset": {"kind": "per_client", "name": "mine:load"}}
    training |= {"trainer": "mine:train", "personal": "2.*", "rounds": 3, "learning_rate": 0.1}
    clients = {"count": 5, "per_round": 3, "selection": "mine:selector"}
    evaluation = {"function": "mine:evaluate"}
    _run({"training": training, "clients": clients, "strategy": "mine:strategy", "evaluation": evaluation})
    return {"longer": "training.rounds=5"}


def fl_feddyn():
    """FedDyn's and Oort's state, local baselines, a best model, a table's vocabulary, and an export."""
    _write_module(MODEL)
    _write_tables()
    training = {"model_architecture": "mine:make", "dataset": "patients.csv", "table": {"label": "outcome"}}
    training |= {"rounds": 4, "batch_size": 8, "learning_rate": 0.1}
    clients = {"count": 6, "per_round": 3, "selection": {"kind": "oort", "window": 1}, "devices": "phones"}
    evaluation = {"baselines": ["local"], "validation": 0.2, "metrics": ["auc"]}
    strategy = {"kind": "feddyn", "alpha": 0.5}
    _run({"training": training, "clients": clients, "strategy": strategy, "evaluation": evaluation})
    call_tool("export", RUN, out=Path("export"))
    return {"longer": "training.rounds=7"}


def fl_lora():
    """A LoRA adapter on a local model; FedSAM, error feedback, and the sketches of the selector `diverse`."""
    import tiny_models

    tiny_models.gpt2()
    tiny_models.posts(count=24)
    NEW_ROWS.write_text("body\nw1 w2 w3\nw12 w13\n")
    config = tiny_models.config(task="classification", lora={"r": 2}, strategy="fedsam")
    clients = {"per_round": 2, "selection": "diverse"}
    _run(config | {"clients": clients, "compression": {"kind": "top_k", "share": 0.2}})
    return {"longer": "training.rounds=5"}


def fl_sites():
    """Sites that keep their personal layers and SCAFFOLD's state, with their statistics and their saved models."""
    _write_module(MODEL)
    training = {"model_architecture": "mine:make", "personal": "2.*"}
    config = merged(study(2, training=training, strategy="scaffold", clients={"state": "site"}), SMALL)
    with pytest.MonkeyPatch.context() as monkeypatch:
        sites = _sites(monkeypatch, ("east", "north"), min_count=2)
        sites.stats(config)
        for file in set(Path("stats").iterdir()) - {Path("stats/stats.json")}:  # large, and never read by fednode
            file.unlink()
        sites.run(config)
    return {"longer": "training.rounds=4"}


def fl_secure():
    """Secure sums under both kinds of differential privacy. It is killed in round 4, when its journal holds round 3."""
    _write_module(MODEL)
    privacy = {"secure_sum": True, "per_record": {"noise_multiplier": 2.0}, "clip": 1.0, "noise_multiplier": 0.1}
    config = study(training={"model_architecture": "mine:make"}, privacy=privacy)
    config = merged(config, SMALL | {"checkpoint": {"keep": 1, "every_seconds": 3600}})

    def kill_in_round_4(job):
        if "round 4" in job.name:
            raise CoordinatorKilled

    with pytest.MonkeyPatch.context() as monkeypatch:
        sites = _sites(monkeypatch, ("east", "north", "west"), require={"secure_sum": True, "epsilon": 20})
        sites.run(config)
        sites.before = kill_in_round_4
        with pytest.raises(CoordinatorKilled):
            sites.run(config, RUN, "training.rounds=4")
    return {"longer": "training.rounds=5", "repeats": False}


def trees():
    """With missing values, a best round, local baselines, importances, and an export."""
    _write_tables()
    training = {"dataset": "patients.csv", "table": {"label": "outcome"}, "rounds": 3, "max_bin": 16}
    training |= {
        "learning_rate": 1,
        "reg_lambda": 0.01,
        "min_child_weight": 0.1,
    }  # overfits, so its best round is early
    evaluation = {"baselines": ["local"], "validation": 0.2, "metrics": ["auc"]}
    lines = Path("patients.csv").read_text().splitlines(keepends=True)
    lines[5::9] = [line[line.index(",") :] for line in lines[5::9]]
    Path("patients.csv").write_text("".join(lines))
    _run({"workload": "trees", "training": training, "clients": {"count": 3}, "evaluation": evaluation})
    call_tool("export", RUN, out=Path("export"))
    return {"longer": "training.rounds=5"}


def trees_sites():
    """Under a secure sum, with the sites' saved models."""
    training = {"dataset": "private", "table": {"label": "outcome"}, "rounds": 2, "max_depth": 2, "max_bin": 16}
    config = {"workload": "trees", "training": training, "clients": {"count": 2}, "privacy": {"secure_sum": True}}
    with pytest.MonkeyPatch.context() as monkeypatch:
        _sites(monkeypatch, ("east", "north"), min_count=2).run(SMALL | config)
    return {"longer": "training.rounds=4"}


def rl_lstm():
    """An LSTM over a user's features of Dict observations, in mid-episode, with IMPALA's rollouts under way."""
    _write_module(CORRIDOR)
    training = {"algorithm": "impala", "total_timesteps": 120, "n_steps": 10, "learning_rate": 0.01}
    training |= {"features": "mine:Features", "lstm_size": 4, "net_arch": {"pi": [4], "vf": [6]}}
    env = {"id": "mine:Corridor", "num_envs": 4, "shards": 2}
    _run({"workload": "rl", "env": env, "training": training, "evaluation": {"episodes": 2, "every": 1}})
    return {"longer": "training.total_timesteps=240"}


def rl_learner():
    """Environments in the learner's own shard, with stacked frames and both normalisers."""
    training = {"total_timesteps": 128, "n_steps": 16, "batch_size": 32, "net_arch": [8], "learning_rate": 0.01}
    training |= {"normalize_observations": True, "normalize_rewards": True}
    env = {"id": "CartPole-v1", "num_envs": 4, "shards": 1, "frame_stack": 2}
    _run({"workload": "rl", "env": env, "training": training, "evaluation": {"episodes": 2}})
    return {"longer": "training.total_timesteps=256"}


def rl_sites():
    """Sites and their lone twins, between two averages."""
    sites = [{"name": "earth", "kwargs": {"g": 9.8}}, {"name": "mars", "kwargs": {"g": 3.7}}]
    training = {"total_timesteps": 192, "n_steps": 16, "batch_size": 32, "net_arch": [8], "learning_rate": 0.01}
    training |= {"average_every": 2, "normalize_observations": True}
    env = {"id": "Pendulum-v1", "num_envs": 2, "sites": sites}
    evaluation = {"episodes": 1, "max_steps": 10, "baselines": ["local"]}
    _run({"workload": "rl", "env": env, "training": training, "evaluation": evaluation})
    return {"longer": "training.total_timesteps=320"}


def cfr_spot():
    """A turn in two shards of 16-bit tables, with a lock and a rake. Its board leaves two suits alike."""
    game = {"kind": "postflop", "board": "Ks7s2d9d", "ranges": ["AA,QQ,AKs", "KK,JJ,QJs"], "pot": 100, "stack": 100}
    game |= {"bet_sizes": [1.0], "raise_sizes": [], "rake": {"rate": 0.05, "cap": 8}}
    game |= {"locks": [{"actions": "check", "hands": "JJ", "strategy": {"check": 1}}]}
    training = {"algorithm": "dcfr", "iterations": 10, "iterations_per_step": 5, "table_bits": 16, "shards": 2}
    _run({"workload": "cfr", "game": game, "training": training})
    return {"longer": "training.iterations=15"}


def cfr_nfsp():
    """Networks, and their replay buffers and reservoirs."""
    training = {"algorithm": "nfsp", "iterations": 400, "iterations_per_step": 200, "episodes_per_update": 200}
    training |= {"net_arch": [8], "batch_size": 16, "learn_every": 16, "replay_size": 400, "reservoir_size": 400}
    _run({"workload": "cfr", "game": "kuhn", "training": training | {"anticipation": 0.5}})
    return {"longer": "training.iterations=600"}


def cfr_sweep():
    """A sweep's folder, of a sampling solver. It has no single run, and so a test of its own."""
    training = {"algorithm": "external_sampling", "iterations": 200, "iterations_per_step": 100}
    Path("study.json").write_text(json.dumps(SMALL | {"workload": "cfr", "game": "kuhn", "training": training}))
    configs = grid("study.json", (), ["seed=[0, 1]", "game=[kuhn, {kind: liars_dice, sides: 2}]"])
    assert not sweep(configs, Path("sweep"), LaunchOptions(nodes=0))


def _run(config):
    run_here(merged(config, SMALL), RUN)


def _write_module(source):
    Path("mine.py").write_text(textwrap.dedent(source).lstrip())


def _write_tables():
    save_table("patients.csv", patients(150, seed=0))
    save_table(NEW_ROWS, patients(3, seed=9))


def _sites(monkeypatch, names, **policy):
    POLICY.write_text(json.dumps(policy))
    save_table(NEW_ROWS, patients(3, seed=9))
    sites = Hospitals(monkeypatch)
    for seed, name in enumerate(names):
        sites.add(name, patients(60 + 20 * seed, seed, shift=seed - 1), **policy)
    return sites


def narde_board():
    _run(muzero(steps=2, games_per_step=2, dynamics="board", unroll=1) | ONE_MATCH)
    return {"longer": "training.steps=3", "repeats": False}


def narde_rules():
    _run(merged(muzero(steps=2, games_per_step=2), {"search": {"model": "rules"}}) | ONE_MATCH)
    return {"longer": "training.steps=3", "repeats": False}


PROJECTS = {
    "fl-trainer": fl_trainer,
    "fl-feddyn": fl_feddyn,
    "fl-lora": fl_lora,
    "fl-sites": fl_sites,
    "fl-secure": fl_secure,
    "trees": trees,
    "trees-sites": trees_sites,
    "rl-lstm": rl_lstm,
    "rl-learner": rl_learner,
    "rl-sites": rl_sites,
    "cfr-spot": cfr_spot,
    "cfr-nfsp": cfr_nfsp,
    "cfr-sweep": cfr_sweep,
    "narde-board": narde_board,
    "narde-rules": narde_rules,
}
