"""Makes one small run folder of each workload, in the current format. A released format's are never made again."""

import contextlib
import getpass
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import fednode
from fednode.coordinator.folder import FORMAT, LOCK

FOLDER = Path(__file__).resolve().parent / "fixtures" / f"format-{FORMAT}"

# Each has state beyond its result: an optimiser's moments, environments in mid-episode, regrets, a replay buffer.
CONFIGS = {
    "fl": {
        "training": {"model_architecture": "mlp", "dataset": {"kind": "synthetic", "shape": [4], "classes": 3}}
        | {"rounds": 3, "batch_size": 8, "learning_rate": 0.1},
        "clients": {"count": 6, "per_round": 4},
        "strategy": "fedavgm",
    },
    "rl": {
        "env": {"id": "CartPole-v1", "num_envs": 4, "shards": 2},
        "training": {"total_timesteps": 192, "n_steps": 16, "batch_size": 32, "net_arch": [8]}
        | {"normalize_observations": True},
        "evaluation": {"episodes": 2},
    },
    "cfr": {"game": "kuhn", "training": {"algorithm": "cfr_plus", "iterations": 30, "iterations_per_step": 10}},
    "muzero": {
        "training": {"steps": 2, "games_per_step": 2, "gradient_steps": 2, "batch_size": 8, "replay_size": 1000},
        "search": {"simulations": 2},
        "evaluation": {"episodes": 2},
    },
}


def make(workload):
    config = {"workload": workload, **CONFIGS[workload], "checkpoint": {"keep": 1}, "output": {"plot": False}}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        run = fednode.run(config, out=workload, nodes=0, progress=False).path
        (run / LOCK).unlink()
        for file in filter(Path.is_file, run.rglob("*")):
            for trace in (scratch, sys.prefix, str(Path.home()), f'"{socket.gethostname()}"', f'"{getpass.getuser()}"'):
                assert trace.encode() not in file.read_bytes(), f"{file} holds {trace}"
        shutil.rmtree(FOLDER / workload, ignore_errors=True)
        shutil.copytree(run, FOLDER / workload)


if __name__ == "__main__":
    for name in sys.argv[1:] or CONFIGS:
        make(name)
