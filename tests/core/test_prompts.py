import io

import pytest

from fednode.core.errors import InputError
from fednode.core.prompts import ask


def read(answer):
    if answer not in ("call", "q"):
        raise InputError("no such move")
    return answer


def test_a_question_is_repeated_until_the_answer_is_a_move(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("what\n\n  CALL \n"))
    assert ask("call, q", read) == "call"
    assert capsys.readouterr().out == "call, q? what: no such move.\ncall, q? Enter a move.\ncall, q? "


def test_a_move_wins_over_a_word_that_quits(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("q\n"))
    assert ask("call, q", read) == "q"


@pytest.mark.parametrize("typed", ["Quit\ncall\n", "exit\ncall\n", ""])
def test_quitting_ends_the_input(typed, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    with pytest.raises(EOFError):
        ask("call, q", read)
