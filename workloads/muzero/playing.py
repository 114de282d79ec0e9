"""The tasks that play whole games: against itself to learn from, and against others to be measured."""

import numpy as np

from fednode.core import seeds
from fednode.core.contract import Context
from fednode.core.measurements import stored_report
from fednode.workloads.muzero.agent import Agent
from fednode.workloads.muzero.messages import Games, MatchArgs, PlayArgs, Scores
from fednode.workloads.muzero.narde.players import PLAYERS, play_on
from fednode.workloads.muzero.narde.position import MOST_MOVES, OVER, ROLLING, STAGE, movers, openings, scores, throw
from fednode.workloads.muzero.narde.rules import Rules
from fednode.workloads.muzero.networks.weights import inferring
from fednode.workloads.muzero.targets import lambda_returns


def self_play(args: PlayArgs, context: Context) -> Games:
    rules = _rules(context)
    agent = Agent(args.acting, rules, context.device)
    rng = seeds.generator(args.seed)
    games = np.arange(args.games)  # those that go on
    positions = openings(np.zeros(args.games, int))
    rows: list[tuple[np.ndarray, ...]] = []

    def record_unsearched(which: np.ndarray, actions: np.ndarray, values: np.ndarray) -> None:
        nothing = np.zeros((len(actions), MOST_MOVES), np.uint8)
        rows.append((games[which], positions[which], actions, nothing, nothing, values))

    with inferring(context):
        while len(games):
            rolling = positions[:, STAGE] == ROLLING
            rolls = throw(rng, rolling.sum())
            record_unsearched(rolling, rolls, np.zeros(len(rolls)))
            positions[rolling] = rules.step(positions[rolling], rolls)
            result = agent.search(positions, rules.legal(positions), rng)
            rows.append((games, positions, result.chosen, result.moves, result.shares, result.values))
            positions = rules.step(positions, result.chosen)
            over = positions[:, STAGE] == OVER
            record_unsearched(over, np.zeros(over.sum(), int), scores(positions[over], movers(positions[over])))
            games = games[~over]
            positions = positions[~over]

    numbers, *columns = map(np.concatenate, zip(*rows, strict=True))
    order = numbers.argsort(kind="stable")
    positions, actions, moves, shares, values = (column[order] for column in columns)
    return Games(
        positions=positions,
        actions=actions.astype(np.uint8),
        moves=moves,
        shares=shares.astype(np.float16),
        values=lambda_returns(positions[:, STAGE], movers(positions), values, args.td_lambda),
    )


def match(args: MatchArgs, context: Context) -> Scores:
    """The agent's scores. It rolls first in the games with even numbers."""
    rules = _rules(context)
    other = PLAYERS[args.opponent] if isinstance(args.opponent, str) else Agent(args.opponent, rules, context.device)
    players = (Agent(args.acting, rules, context.device), other)
    rng = seeds.generator(args.seed, "match", args.first)
    with inferring(context):
        ends = play_on(rules, openings((args.first + np.arange(args.games)) % 2), players, rng)
    return Scores(values=scores(ends, 0).tolist())


def _rules(context: Context) -> Rules:
    return context.cached(Rules, lambda: Rules(context.device, stored_report()))
