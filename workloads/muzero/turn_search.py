"""A search over whole turns, which compares the values of positions before the opponent's roll."""

from collections.abc import Callable

import numpy as np

from fednode.workloads.muzero.config import CANDIDATES
from fednode.workloads.muzero.narde.position import MOVES, ODDS, ROLLING, STAGE
from fednode.workloads.muzero.narde.rules import Rules
from fednode.workloads.muzero.narde.turns import whole_turns

Values = Callable[[np.ndarray], np.ndarray]  # of positions, for the player who has just moved


def best_moves(rules: Rules, values_of: Values, positions: np.ndarray, plies: int) -> np.ndarray:
    """The first move of the best way to finish each turn."""
    turns = whole_turns(rules, positions)
    values = values_of(turns.ends)
    if plies == 2:
        kept = _leading(turns.origins, values, CANDIDATES)
        going_on = kept[turns.ends[kept, STAGE] == ROLLING]
        if len(going_on):
            values[going_on] = after_replies(rules, values_of, turns.ends[going_on])
        return turns.first_moves[kept[_leading(turns.origins[kept], values[kept], 1)]]
    return turns.first_moves[_leading(turns.origins, values, 1)]


def after_replies(rules: Rules, values_of: Values, ends: np.ndarray) -> np.ndarray:
    """What positions before a roll are worth, if the opponent plays each of its 21 rolls as well as it can."""
    expected = np.zeros(len(ends))
    for roll, odds in enumerate(ODDS, MOVES):
        replies = whole_turns(rules, rules.step(ends, np.full(len(ends), roll)))
        values = values_of(replies.ends)
        expected -= odds * values[_leading(replies.origins, values, 1)]
    return expected


def _leading(origins: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The indices of up to `count` largest values of each origin. `origins` is sorted."""
    ranks = np.arange(len(origins)) - np.searchsorted(origins, origins)
    return np.lexsort((-values, origins))[ranks < count]
