"""Questions to a person who plays a game in the terminal."""

from collections.abc import Callable
from typing import TypeVar

from fednode.core.errors import InputError

Move = TypeVar("Move")


def ask(question: str, read: Callable[[str], Move]) -> Move:
    """Ask until `read` takes the answer, which it gets in lower case, without raising InputError.

    Quitting raises EOFError, as the end of the input does. A game's own move wins over a word that quits.
    """
    while True:
        answer = input(f"{question}? ").strip().lower()
        try:
            return read(answer)
        except InputError as error:
            if answer in ("q", "quit", "exit"):
                raise EOFError from None
            print(f"{answer:.40}: {error}." if answer else "Enter a move.")
