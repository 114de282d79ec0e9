"""Moves as people write them: `raise 6, call / check, bet 8`."""

import math
import re

from fednode.core.errors import InputError
from fednode.workloads.cfr.holdem.rules import CALL, CHIP, DEAL, FOLD, Betting, Rules, chips

MAX_LENGTH = 2000

_WORDS = {
    **dict.fromkeys(("fold", "folds", "f"), "fold"),
    **dict.fromkeys(("check", "checks", "x", "k"), "check"),
    **dict.fromkeys(("call", "calls", "limp"), "call"),
    **dict.fromkeys(("bet", "bets", "b", "raise", "raises", "r"), "raise"),
    **dict.fromkeys(("allin", "a", "shove", "jam", "push"), "all in"),
    "c": "check or call",
}
_MOVE = re.compile(r"([a-z]+)(?:\s*to)?\s*(\d*\.?\d+)?")


def name_of(state: Betting, move: int) -> str:
    if move == FOLD:
        return "fold"
    if move == CALL:
        return "call" if state.owed else "check"
    return f"{'raise' if state.level else 'bet'} {chips(move)}"


def split_moves(text: str) -> list[str]:
    if len(text) > MAX_LENGTH:
        raise InputError(f"the actions have {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    joined = re.sub(r"all[\s_-]*in", "allin", text.lower())
    return re.findall(r"[a-z]+(?:\s+to\b)?(?:\s*[\d.][^\s,;/|a-z-]*)?|[^\s,;/|-]+", joined)


def read_move(rules: Rules, state: Betting, text: str) -> int:
    """One entry of `split_moves`, which must be legal here."""
    match = _MOVE.fullmatch(text)
    if not match or match[1] not in _WORDS:
        raise InputError("that is not a move; write fold, check, call, bet AMOUNT, raise AMOUNT or all-in")
    if state.turn >= DEAL:
        raise InputError("the betting is over")
    word, move = _WORDS[match[1]], CALL
    if word == "check" and state.owed:
        raise InputError(f"there is a bet of {chips(state.owed)} to call")
    if word == "call" and not state.owed:
        raise InputError("there is no bet to call")
    if word == "fold":
        move = FOLD
    elif word == "all in":
        move = rules.sized(state, math.inf)
    elif word == "raise":
        bounds = rules.raise_bounds(state)
        if not match[2] and bounds and bounds[0] < bounds[1]:
            raise InputError(f"it needs an amount from {chips(bounds[0])} to {chips(bounds[1])}")
        if match[2] and not 1 <= float(match[2]) * CHIP < math.inf:
            raise InputError("that amount cannot be bet")
        move = round(float(match[2]) * CHIP) if match[2] else bounds[0] if bounds else 1
    rules.check(state, move)
    return move
