"""`fednode eval` and `play` for Hold'em, and the table that `export` writes."""

import itertools
from functools import partial

import numpy as np

from fednode.core.errors import InputError
from fednode.core.finished import Finished, mean_with_interval
from fednode.workloads.cfr.holdem import matches
from fednode.workloads.cfr.holdem.advisor import Advisor
from fednode.workloads.cfr.holdem.cards import named
from fednode.workloads.cfr.holdem.evaluator import category
from fednode.workloads.cfr.holdem.moves import name_of, read_move, split_moves
from fednode.workloads.cfr.holdem.rules import CALL, CHIP, FOLD, SHOWDOWN, Betting, Rules, chips
from fednode.workloads.cfr.holdem.spot import Cards
from fednode.workloads.cfr.holdem.tree import END, FIRST


def evaluate(run: Finished, against: Finished | None, hands: int) -> dict[str, float]:
    """In milli-big-blinds a hand; in a spot, which has no blinds, in chips."""
    advisor = Advisor(run.result)
    blind = max(advisor.rules.blinds)
    unit, scale = ("mbb_per_hand", 1000 * CHIP / blind) if blind else ("chips_per_hand", 1.0)

    def match(opponent: matches.Entrant) -> dict[str, float]:
        gains = matches.duplicate(advisor, opponent, -(-hands // 2), run.config.seed)
        return mean_with_interval(unit, [scale * gain for gain in gains])

    if against:
        other = Advisor(against.result) if "holdem" in against.result else None
        if not other or _game(other) != _game(advisor):
            raise InputError(f"{against.path} and {run.path} are not runs of the same game")
        return match(partial(matches.Trained, other))
    return {
        f"{name}_{figure}": value
        for name, habit in matches.HABITS.items()
        for figure, value in match(partial(matches.Blind, habit, advisor.rules)).items()
    }


def _game(advisor: Advisor) -> object:
    """All but the abstraction."""
    return advisor.rules, set(advisor.policy.board), [advisor.policy.holdings(seat) for seat in (0, 1)]


def first_round(advisor: Advisor) -> tuple[dict[str, dict[str, float]], ...]:
    """By seat: the probabilities of each hand after each line, under names like `AsKd check, bet 50`."""
    policy, tree = advisor.policy, advisor.policy.tree
    seats: tuple[dict[str, dict[str, float]], ...] = ({}, {})
    lines, holdings = {0: list[str]()}, [policy.holdings(seat) for seat in (0, 1)]
    for node in range(tree.nodes[0, END]):
        state = tree.states[node]
        names = [name_of(state, move) for move in tree.moves[node]]
        lines |= {tree.nodes[node, FIRST] + action: [*lines[node], name] for action, name in enumerate(names)}
        for holding, hand in holdings[state.turn].items() if names else ():
            weights = policy.weights(node, hand, policy.board).astype(float)
            odds = dict(zip(names, (weights / weights.sum()).round(5).tolist(), strict=True))
            seats[state.turn][f"{holding} {', '.join(lines[node])}".strip()] = odds
    return seats


class _Person:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules

    def act(self, state: Betting, hand: Cards, board: Cards) -> int:
        rules, options = self._rules, [name_of(state, FOLD)] * bool(state.owed) + [name_of(state, CALL)]
        if bounds := rules.raise_bounds(state):
            options += [name_of(state, bounds[0]) + f"..{chips(bounds[1])}, all-in" * (bounds[0] < bounds[1])]
        behind = rules.stacks[state.turn] - state.spent[state.turn]
        cards = " on ".join(named(part, " ") for part in (hand, board) if part)
        owed = f", to call {chips(min(state.owed, behind))}" * bool(state.owed)
        print(f"You hold {cards}. Pot {chips(rules.pot + sum(state.spent))}, your stack {chips(behind)}{owed}.")
        while (answer := input(f"{', '.join(options)}? ").strip().lower()) not in ("q", "quit", "exit"):
            try:
                if len(moves := split_moves(answer)) == 1:
                    return read_move(rules, state, moves[0])
            except InputError as error:
                print(f"{answer:.40}: {error}.")
        raise EOFError

    def watch(self, state: Betting, move: int) -> None:
        print(f"Opponent: {name_of(state, move)}.")

    def deal(self) -> None:
        pass


def play(advisor: Advisor) -> None:
    """Hands in the terminal, with fresh stacks and the seats swapped each time, until the input ends."""
    rng, total = np.random.default_rng(), 0.0
    seats = ("in the big blind", "on the button") if any(advisor.rules.blinds) else ("first to act", "last to act")
    for played in itertools.count(1):
        deal, seat = matches.Deal.draw(advisor, rng), played % 2
        players: list[matches.Player] = [matches.Trained(advisor, rng)]
        players.insert(seat, _Person(advisor.rules))
        print(f"\nHand {played}: you are {seats[seat]}. Enter quit to stop.")
        try:
            state, gain = matches.play_hand(advisor, deal, players)
        except EOFError:
            return
        if state.turn == SHOWDOWN:
            ours, theirs = (
                f"{named(hand, ' ')} ({category(hand + deal.board)})" for hand in deal.hands[:: 1 - 2 * seat]
            )
            print(f"On {named(deal.board, ' ')} you show {ours}, and the opponent {theirs}.")
        won = gain * (1 - 2 * seat) + 0
        total += won
        print(f"You get {won:+g}, and have {total:+g} after {played}.")
