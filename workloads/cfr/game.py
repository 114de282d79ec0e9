"""What a game must provide."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

State = TypeVar("State")

CHANCE, END = -1, -2


class Game(Protocol[State]):
    """Two players, zero sum, perfect recall. No method may change the state that it is given."""

    def start(self) -> State: ...

    def turn(self, state: State) -> int:
        """0, 1, CHANCE or END."""

    def chances(self, state: State) -> Sequence[tuple[str, float]]:
        """The outcomes of a chance event, with their probabilities."""

    def actions(self, state: State) -> Sequence[str]: ...

    def after(self, state: State, move: str) -> State:
        """For an action or an outcome."""

    def knowledge(self, state: State) -> str:
        """All that the player to act knows: the name of the information set."""

    def payoff(self, state: State) -> float:
        """The first player's, at the end."""
