"""The rules of Sudoku. They check puzzles and make new ones; the model never sees them."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from math import inf
from random import Random

CELLS = 81
DIGITS = "123456789"
UNIT_NAMES = ("row", "column", "box")
# For each cell, its row, its column and its box, each counted from 0.
UNITS = tuple((cell // 9, cell % 9, cell // 27 * 3 + cell % 9 // 3) for cell in range(CELLS))

Digits = Sequence[int]  # 81 digits row by row, with 0 for a blank


class SearchTooLongError(Exception):
    pass


def solutions(grid: Digits, random: Random | None = None, most_guesses: float = inf) -> Iterator[Digits]:
    """Every way to complete a grid whose digits do not clash, in a random order if there is a `random`."""
    cells, guesses = list(grid), count(1)
    rows, columns, boxes = [0] * 9, [0] * 9, [0] * 9  # a bit for each digit that the unit holds

    def toggle(cell: int, digit: int) -> None:
        for used, unit in zip((rows, columns, boxes), UNITS[cell], strict=True):
            used[unit] ^= 1 << digit

    def taken(cell: int) -> int:
        row, column, box = UNITS[cell]
        return rows[row] | columns[column] | boxes[box]

    def places_of_digits(blanks: list[int]) -> Iterator[list[tuple[int, int]]]:
        """For each digit that a unit lacks, where it could go. Hard puzzles yield only to this."""
        free = {cell: ~taken(cell) for cell in blanks}
        for kind, used in enumerate((rows, columns, boxes)):
            for unit in range(9):
                own = [cell for cell in blanks if UNITS[cell][kind] == unit]
                lacking = (digit for digit in range(1, 10) if not used[unit] >> digit & 1)
                yield from ([(cell, digit) for cell in own if free[cell] >> digit & 1] for digit in lacking)

    def search(blanks: list[int]) -> Iterator[Digits]:
        if not blanks:
            yield tuple(cells)
            return
        cell = max(blanks, key=lambda blank: taken(blank).bit_count())
        moves = [(cell, digit) for digit in range(1, 10) if not taken(cell) >> digit & 1]
        if random:
            random.shuffle(moves)
        elif len(moves) > 1:
            moves = min(moves, *places_of_digits(blanks), key=len)
        for cell, digit in moves:
            if next(guesses) > most_guesses:
                raise SearchTooLongError
            cells[cell] = digit
            toggle(cell, digit)
            yield from search([blank for blank in blanks if blank != cell])
            toggle(cell, digit)

    for cell, digit in enumerate(grid):
        if digit:
            toggle(cell, digit)
    return search([cell for cell, digit in enumerate(grid) if not digit])


def random_solution(random: Random) -> Digits:
    return next(solutions([0] * CELLS, random))


def random_puzzle(clues: int, random: Random) -> tuple[Digits, Digits]:
    """A puzzle with this many clues, and its only solution. Below 24 clues it takes very long."""
    while True:
        solution = random_solution(random)
        puzzle = list(solution)
        for cell in random.sample(range(CELLS), CELLS):
            puzzle[cell] = 0
            if len(list(islice(solutions(puzzle), 2))) > 1:
                puzzle[cell] = solution[cell]
            if CELLS - puzzle.count(0) == clues:
                return puzzle, solution
