"""One solver of OpenSpiel or LiteEFG. Arguments: solver, game, seconds, a target or 0, the report's file.

Reports iterations a second, or with a target the seconds until it is reached. Those count the set-up, and not the
best responses that check it.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pyspiel

GAMES = {"leduc": "leduc_poker", "liars_dice": "liars_dice"}
Solver = tuple[Callable[[], object], Callable[[], float]]  # one iteration; the exploitability


def cfr_plus(game: pyspiel.Game) -> Solver:
    solver = pyspiel.CFRPlusSolver(game)
    return solver.evaluate_and_update_policy, lambda: pyspiel.exploitability(game, solver.average_policy())


def external_sampling(game: pyspiel.Game) -> Solver:
    solver = pyspiel.ExternalSamplingMCCFRSolver(game)
    return solver.run_iteration, lambda: pyspiel.exploitability(game, solver.average_policy())


def outcome_sampling(game: pyspiel.Game) -> Solver:
    solver = pyspiel.OutcomeSamplingMCCFRSolver(game)
    return solver.run_iteration, lambda: pyspiel.exploitability(game, solver.average_policy())


def lite_efg(game: pyspiel.Game) -> Solver:
    import LiteEFG
    from LiteEFG.baselines import CFRplus

    graph, env = CFRplus.graph(), LiteEFG.OpenSpielEnv(game, traverse_type="Enumerate", regenerate=False)
    env.set_graph(graph)

    def iterate() -> None:
        graph.update_graph(env)
        env.update_strategy(graph.current_strategy())

    return iterate, lambda: sum(env.exploitability(graph.current_strategy(), "linear-avg-iterate")) / 2


def nfsp(game: pyspiel.Game) -> Solver:
    import torch
    from open_spiel.python import rl_environment
    from open_spiel.python.pytorch import nfsp

    torch.set_num_threads(1)
    env = rl_environment.Environment(game)
    sizes = env.observation_spec()["info_state"][0], env.action_spec()["num_actions"]
    agents = [nfsp.NFSP(player, *sizes, [128], 2_000_000, 0.1, replay_buffer_capacity=20_000) for player in (0, 1)]

    def episode() -> None:
        step = env.reset()
        while not step.last():
            step = env.step([agents[step.observations["current_player"]].step(step).action])
        for agent in agents:
            agent.step(step)

    return episode, lambda: float("nan")


def main(name: str, game: str, seconds: str, target: str, report: str) -> None:
    start = time.perf_counter()
    solvers = (cfr_plus, external_sampling, outcome_sampling, lite_efg, nfsp)
    iterate, exploitability = {solver.__name__: solver for solver in solvers}[name](pyspiel.load_game(GAMES[game]))
    spent, done = time.perf_counter() - start if float(target) else 0.0, 0
    while spent < float(seconds) and not (float(target) and done and exploitability() <= float(target)):
        count, start = max(1, done // 8), time.perf_counter()
        for _ in range(count):
            iterate()
        spent, done = spent + time.perf_counter() - start, done + count
    Path(report).write_text(json.dumps(spent if float(target) else done / spent))


if __name__ == "__main__":
    main(*sys.argv[1:])
