"""Narde's rules by brute force, in plain Python: what the kernels are tested and timed against."""

from collections.abc import Iterator

Board = tuple[int, ...]  # 24 counts from the mover's side
Steps = tuple[tuple[int, int], ...]  # (point, die)

OPPOSING_PATH = [*range(12, 0, -1), *range(24, 12, -1)]


def walled(board: Board) -> bool:
    """Whether six points in a row are held with no opposing checker beyond them."""
    path = [board[point - 1] for point in OPPOSING_PATH]
    return any(
        all(count > 0 for count in path[start : start + 6]) and all(count >= 0 for count in path[start + 6 :])
        for start in range(len(path) - 5)
    )


def moved(board: Board, point: int, die: int) -> Board | None:
    after = list(board)
    after[point - 1] -= 1
    if point > die:
        if board[point - die - 1] < 0:
            return None
        after[point - die - 1] += 1
    else:
        highest = max(place for place in range(1, 25) if board[place - 1] > 0)
        if highest > 6 or point not in (die, highest):
            return None
    return None if walled(tuple(after)) else tuple(after)


def sequences(board: Board, dice: tuple[int, ...], from_head: int) -> Iterator[tuple[Steps, Board]]:
    """Every order of steps, whether or not it could go on."""
    yield (), board
    for die in set(dice):
        rest = dice[: dice.index(die)] + dice[dice.index(die) + 1 :]
        for point in range(1, 25):
            if board[point - 1] > 0 and (point < 24 or from_head) and (after := moved(board, point, die)):
                for steps, end in sequences(after, rest, from_head - (point == 24)):
                    yield ((point, die), *steps), end


def plays(board: Board, dice: tuple[int, ...], from_head: int) -> list[tuple[Steps, Board]]:
    """The legal ways to play the dice that are left."""
    found = list(sequences(board, dice, from_head))
    used = [len(steps) if max(end) > 0 else len(dice) for steps, end in found]
    most = max(used)
    longest = [play for play, count in zip(found, used, strict=True) if count == most]
    larger = [(steps, end) for steps, end in longest if most == 1 and steps[0][1] == max(dice)]
    return larger or longest


def first_steps(board: Board, dice: tuple[int, ...], from_head: int) -> set[tuple[int, int]]:
    return {steps[0] for steps, _ in plays(board, dice, from_head) if steps}


def legal_boards(board: Board, dice: tuple[int, int]) -> set[Board]:
    double = dice[0] == dice[1]
    from_head = 2 if double and dice[0] in (3, 4, 6) and board[23] == 15 else 1
    return {end for _, end in plays(board, dice * 2 if double else dice, from_head)}
