"""Narde in the terminal: a person is X and player 0, and the agent is O."""

import itertools
import re

import numpy as np

from fednode.core import seeds
from fednode.core.errors import InputError
from fednode.core.prompts import ask
from fednode.workloads.muzero.narde.players import Player, play_on
from fednode.workloads.muzero.narde.position import (
    DICE,
    MOVING,
    OVER,
    PASS,
    PLAYER,
    ROLLING,
    STAGE,
    openings,
    scores,
    throw,
)
from fednode.workloads.muzero.narde.rules import Rules
from fednode.workloads.muzero.narde.text import drawn, written

ROLLOUTS = 400  # which puts a chance within 5 points, 19 times in 20
COMMANDS = ("hint", "chances", "undo")


def play_games(rules: Rules, agent: Player, quick: Player, rng: np.random.Generator) -> None:
    """The first roll changes sides from game to game. `quick` plays the rollouts."""
    total = 0
    for played in itertools.count(1):
        print(f"\nGame {played}: you are X, and move from 24 down to 1.")
        print("Enter a step, or hint, chances (of winning), undo or quit.")
        end = play_game(rules, agent, quick, openings(np.array([(played - 1) % 2])), int(rng.integers(2**63)))
        won = scores(end, 0)[0]
        total += won
        print(f"{drawn(end[0])}\nYou get {won:+}, and have {total:+} after {played}.")


def play_game(rules: Rules, agent: Player, quick: Player, game: np.ndarray, seed: int) -> np.ndarray:
    """`game` is a batch of one position. Each turn's roll follows from its number, so an undo brings no new dice."""
    rng = seeds.generator(seed, "players")
    turn = 0
    choices: list[tuple[np.ndarray, int]] = []  # each position at which the person has made a step, and its turn
    while game[0, STAGE] != OVER:
        if game[0, STAGE] == ROLLING:
            turn += 1
            game = rules.step(game, throw(seeds.generator(seed, "dice", turn), 1))
        if game[0, PLAYER] == 1:
            dice = " ".join(str(die) for die in game[0, DICE : DICE + 4] if die)
            moves, game = finish_turn(rules, agent, game, rng)
            print(f"O has {dice} and plays {', '.join(written(move, opposing=True) for move in moves)}.")
            continue

        print(f"\n{drawn(game[0])}")
        legal = np.flatnonzero(rules.legal(game)).tolist()
        if legal == [PASS]:
            print("You cannot move.")
            game = rules.step(game, np.array([PASS]))
            continue
        answer = _ask(legal)
        while answer in ("hint", "chances"):
            if answer == "hint":
                moves, _ = finish_turn(rules, agent, game, rng)
                print(f"Hint: {', '.join(map(written, moves))}.")
            else:
                print(f"Playing {ROLLOUTS} games on from here...", flush=True)
                chance = round(100 * chance_of_winning(rules, quick, game, rng))
                print(f"X wins {chance} % and O {100 - chance} %.")
            answer = _ask(legal)
        if answer != "undo":
            choices.append((game, turn))
            game = rules.step(game, np.array([answer]))
        elif choices:
            game, turn = choices.pop()
            print("Your last step is taken back.")
        else:
            print("You have made no step in this game.")
    return game


def finish_turn(
    rules: Rules, player: Player, game: np.ndarray, rng: np.random.Generator
) -> tuple[list[int], np.ndarray]:
    moves = []
    while game[0, STAGE] == MOVING:
        move = player(game, rules.legal(game), rng)
        moves.append(int(move[0]))
        game = rules.step(game, move)
    return moves, game


def chance_of_winning(rules: Rules, player: Player, game: np.ndarray, rng: np.random.Generator) -> float:
    """Player 0's, by rollouts. A network's value cannot give it, since that counts a mars twice."""
    ends = play_on(rules, game.repeat(ROLLOUTS, 0), (player, player), rng)
    return float((scores(ends, 0) > 0).mean())


def _ask(legal: list[int]) -> int | str:
    """A move or one of `COMMANDS`. Where either die bears a checker off, the smaller is used."""
    offered = {written(move): move for move in reversed(legal)}

    def read(answer: str) -> int | str:
        for command in COMMANDS:
            if answer in (command, command[0]):
                return command
        step = re.sub(r"[\s/,-]+", "-", answer)
        matching = [move for text, move in offered.items() if not step or step in (text, text.partition("-")[0])]
        if len(matching) != 1:
            raise InputError(
                "write one of these steps, or hint, chances, undo or quit. "
                "A step's first point is enough if no other starts there"
            )
        return matching[0]

    return ask(", ".join(offered), read)
