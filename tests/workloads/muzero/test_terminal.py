import re

import numpy as np
import pytest
from narde_positions import position_of

from fednode.workloads.muzero import terminal
from fednode.workloads.muzero.narde.players import at_random, by_heuristic
from fednode.workloads.muzero.narde.position import PLAYER
from fednode.workloads.muzero.narde.rules import Rules

OPENING = position_of({24: 15, 12: -15}, 6, 5)


@pytest.fixture
def said(monkeypatch, capsys):
    """Plays until the answers run out, and returns what was shown before each question."""

    def play(answers, game=OPENING):
        shown, left = [], iter(answers)

        def answer(prompt):
            shown.append(capsys.readouterr().out + prompt)
            given = next(left, "quit")
            return prompt.split(",")[0].rstrip("? ") if given == "any" else given

        monkeypatch.setattr("builtins.input", answer)
        with pytest.raises(EOFError):
            terminal.play_game(Rules(), by_heuristic, at_random, game, seed=0)
        return shown

    return play


def test_a_hint_is_the_rest_of_the_turn_and_moves_nothing(said):
    shown = said(["Hint", "24-19", "h"])
    assert shown[1] == "Hint: 24-19, 19-13.\n24-18, 24-19? "
    assert shown[3] == "Hint: 19-13.\n19-13? "


def test_undo_takes_back_a_step_and_the_agents_reply_but_not_the_dice(said):
    shown = said(["undo", "24-19", "any", "any", "u", "undo", "undo", "24-18", "any"])
    assert "no step in this game" in shown[1] and "O has" in shown[3]
    again = [text.removeprefix("Your last step is taken back.\n") for text in shown[5:8]]
    assert again[0] in shown[3] and again[1:] == [shown[2], shown[0]]
    assert shown[9] == shown[3]


def test_chances_are_shown_for_both_sides(said):
    shown = said(["chances"], position_of({1: 3, 13: -1}, 2, 1))
    assert "X wins 0 % and O 100 %." in shown[1]
    shares = re.findall(r"(\d+) %", said(["c"])[1])
    assert sum(map(int, shares)) == 100 and 35 < int(shares[0]) < 65


@pytest.mark.parametrize("mover", [0, 1])
def test_a_chance_agrees_with_the_odds_of_the_dice(mover):
    """The mover has one checker left after this turn, and loses only to a double."""
    game = position_of({1: 3, 13: -3}, 2, 1)
    game[0, PLAYER] = mover
    found = terminal.chance_of_winning(Rules(), at_random, game, np.random.default_rng(0))
    assert found == pytest.approx(1 / 6 if mover else 5 / 6, abs=0.05)
