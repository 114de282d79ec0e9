"""How well finished runs play Narde, and what a learned model costs them. docs/narde.md gives the method."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from measure import print_table
from peers.narde_td import TDLearner

import fednode
from fednode.workloads.muzero.agent import Agent
from fednode.workloads.muzero.config import MuZeroConfig
from fednode.workloads.muzero.driver import contestant
from fednode.workloads.muzero.messages import AgentSpec
from fednode.workloads.muzero.narde import kernels
from fednode.workloads.muzero.narde.features import observe
from fednode.workloads.muzero.narde.players import Player, by_heuristic, play_on
from fednode.workloads.muzero.narde.position import openings, scores
from fednode.workloads.muzero.narde.rules import Rules
from fednode.workloads.muzero.networks.building import ARCHITECTURES, networks_of
from fednode.workloads.muzero.operations import typical_positions
from fednode.workloads.muzero.tree import VALUE
from fednode.workloads.nets.training.flat import flatten


def wins(player: Player, other: Player, games: int) -> str:
    ends = play_on(Rules(), openings(np.arange(games) % 2), (player, other), np.random.default_rng(0))
    return f"{100 * (scores(ends, 0) > 0).mean():.1f} %"


def model_error(acting: AgentSpec) -> list[str]:
    """Root mean squares over the legal moves, each less its position's mean: of the true values, and of the errors."""
    if acting.architecture == "rules":
        return ["", ""]
    networks = networks_of(acting.architecture, acting.network, acting.weights, "cpu")
    positions, legal, _ = typical_positions(2000)
    rows, moves = legal.nonzero()
    states, _ = networks.initial(torch.from_numpy(observe(positions[rows])))
    predicted = networks.recurrent(states, torch.from_numpy(moves))[1][:, VALUE].numpy()
    true = networks.initial(torch.from_numpy(observe(kernels.step(positions[rows], moves))))[1][:, VALUE].numpy()
    centred = [values - (np.bincount(rows, values) / np.bincount(rows))[rows] for values in (true, predicted - true)]
    return [f"{values.std():.3f}" for values in centred]


@torch.inference_mode()
def measured(path: Path, learner: TDLearner, games: int) -> list[object]:
    run = fednode.load(path)
    config = MuZeroConfig.model_validate(run.config)
    shapes = ARCHITECTURES[config.architecture].shapes(config.training.network)
    acting = contestant(config, flatten(run.result, shapes))
    agent = Agent(acting, Rules(), "cpu")
    seconds = f"{run.metrics[-1]['elapsed']:.0f}"
    return [path.name, seconds, wins(agent, by_heuristic, games), wins(agent, learner, games), *model_error(acting)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--games", type=int, default=1000)
    parser.add_argument("--td-steps", type=int, default=200, help="of 256 games each")
    args = parser.parse_args()
    torch.set_num_threads(1)
    started = time.process_time()
    learner = TDLearner(seed=0)
    learner.train(args.td_steps)
    seconds = time.process_time() - started
    print(f"The TD learner took {seconds:.0f} s of CPU, and wins {wins(learner, by_heuristic, args.games)}.\n")
    print_table(
        ["run", "seconds", "against the heuristic", "against TD", "moves differ by", "the model's error"],
        (measured(path, learner, args.games) for path in args.runs),
    )


if __name__ == "__main__":
    main()
