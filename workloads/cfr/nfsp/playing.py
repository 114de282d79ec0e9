"""Many games of self-play side by side, with one call of the networks for each move."""

import numpy as np
import torch

from fednode.core.contract import Context
from fednode.workloads.cfr.game import CHANCE, END
from fednode.workloads.cfr.nfsp import messages as m
from fednode.workloads.cfr.nfsp.network import NETS, Networks, networks_of

CHUNK = 4096


def _policies(nets: Networks, layers: list[torch.Tensor], sets: np.ndarray) -> np.ndarray:
    """[nets, sets, actions]: the greedy moves, then the average policies."""
    with nets.computing():
        outputs = nets.forward(layers, nets.tensor(sets).expand(NETS, -1))
        greedy = torch.zeros_like(outputs[:2]).scatter_(2, outputs[:2].argmax(2, keepdim=True), 1)
        return torch.cat([greedy, outputs[2:].softmax(2)]).cpu().numpy()


def average_policy(args: m.Acting, context: Context) -> m.AveragePolicy:
    nets, players = networks_of(args.agent, context), context.read(args.agent.game)["sets"][:, 0]
    layers, chunks = nets.layers(args.weights), np.array_split(np.arange(len(players)), -(-len(players) // CHUNK))
    table = np.concatenate([_policies(nets, layers, sets)[2 + players[sets], np.arange(len(sets))] for sets in chunks])
    return m.AveragePolicy(probabilities=np.concatenate([[1.0, 1.0], table[nets.sets, nets.actions]]))


def self_play(args: m.PlayArgs, context: Context) -> m.Played:
    game, nets, rng = context.read(args.agent.game), networks_of(args.agent, context), np.random.default_rng(args.seed)
    layers, first = nets.layers(args.weights), game["first"]
    chances = context.cached((np.cumsum, args.agent.game), lambda: np.cumsum(game["chance"]))
    at, responding = (
        np.zeros(args.episodes, np.int64),
        rng.random((2, args.episodes)) < args.agent.training.anticipation,
    )
    decisions = [np.zeros((4, 0), np.int64)]  # rows: game, player, information set, action
    while ((turn := game["turn"][at]) != END).any():
        dealt = np.flatnonzero(turn == CHANCE)
        drawn = np.searchsorted(chances, chances[first[at[dealt]] - 1] + rng.random(len(dealt)), "right")
        at[dealt] = np.minimum(drawn, first[at[dealt]] + game["count"][at[dealt]] - 1)
        if not len(games := np.flatnonzero(turn >= 0)):
            continue
        players, sets = turn[games], nets.sets[game["slot"][at[games]] - 2]
        distinct, which = np.unique(sets, return_inverse=True)
        best = responding[players, games]
        odds = _policies(nets, layers, distinct)[players + 2 * ~best, which]
        exploring = best & (rng.random(len(games)) < args.epsilon)
        odds[exploring] = nets.places[sets[exploring]] >= 0
        totals = odds.cumsum(1, np.float64)
        actions = (totals > totals[:, -1:] * rng.random((len(games), 1))).argmax(1)
        decisions.append(np.stack([games, players, sets, actions]))
        at[games] = first[at[games]] + nets.places[sets, actions]

    games, players, sets, actions = (rows := np.hstack(decisions))[:, np.argsort(2 * rows[0] + rows[1], kind="stable")]
    goes_on = (np.diff(2 * games + players, append=-1)) == 0
    return m.Played(
        players=players.astype(np.int8),
        moves=np.column_stack([sets, actions, np.where(goes_on, np.roll(sets, -1), -1)]).astype(np.int32),
        rewards=np.where(goes_on, 0, game["payoff"][at[games]] * (1 - 2 * players)).astype(np.float32),
        responding=responding[players, games],
    )
