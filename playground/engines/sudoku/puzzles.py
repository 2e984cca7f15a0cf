"""Puzzles as people type them."""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from playground.engines.sudoku.grids import CELLS, UNIT_NAMES, UNITS, Digits, SearchTooLongError, solutions
from playground.errors import PlaygroundError

# Each has one solution.
READY = {
    "36 clues": "9.26.....148.726..365.......5..3.1.4.3.1.425...12..39.523.867..81......379.......",
    "30 clues": "8.........954.3..114.8...5.9..1...8668...71............297.8...5..9.1.2....54.93.",
    "26 clues": "2.....94.6.7....32.3.......1..4.....925..6..3.68.......9....6.5..2.65.8.3..7.....",
}

_LAYOUT = re.compile(r"""[\s|+,;"'\[\]\u2500-\u257f-]""")  # what may stand between cells
_BLANKS = ".0_*?"
_MOST_GUESSES = 40_000  # about two seconds, and enough for the hardest puzzles that are known


def as_text(grid: Digits) -> str:
    return "".join(str(digit or ".") for digit in grid)


def read_puzzle(prompt: Any) -> Digits:
    """From text, from the last message of a chat, or from 81 numbers."""
    if isinstance(prompt, list | tuple) and prompt:
        prompt = prompt[-1].get("content") if isinstance(prompt[-1], Mapping) else " ".join(map(str, prompt))
    cells = _LAYOUT.sub("", prompt) if isinstance(prompt, str) else ""
    if stray := re.search(f"[^1-9{_BLANKS}]", cells):
        raise _not_a_puzzle(f"This one has {stray[0]!r} in cell {stray.start() + 1}")
    if len(cells) != CELLS:
        raise _not_a_puzzle(f"This one has {len(cells):,}")
    grid = [0 if cell in _BLANKS else int(cell) for cell in cells]
    for kind, name in enumerate(UNIT_NAMES):
        clues = [(units[kind], digit) for units, digit in zip(UNITS, grid, strict=True) if digit]
        if clash := next((clue for clue in clues if clues.count(clue) > 1), None):
            message = f"The puzzle has {clash[1]} twice in {name} {clash[0] + 1}. Change or blank one."
            raise PlaygroundError(message, "prompt")
    if all(grid):
        raise PlaygroundError("The puzzle has no blanks. Write . or 0 for each cell to fill.", "prompt")
    return grid


def only_solution(puzzle: Digits) -> Digits | None:
    """None if it has several, or if finding out takes long. One that has none is refused."""
    try:
        found = list(islice(solutions(puzzle, most_guesses=_MOST_GUESSES), 2))
    except SearchTooLongError:
        return None
    if not found:
        raise PlaygroundError("The puzzle has no solution. Check its clues, or blank some.", "prompt")
    return None if found[1:] else found[0]


def _not_a_puzzle(fault: str) -> PlaygroundError:
    form = "81 cells, row by row, each 1 to 9, or . or 0 for a blank"
    message = f"sudoku is a small teaching model, whose prompt is a puzzle: {form}. {fault}."
    return PlaygroundError(f"{message} Try {READY['36 clues']}", "prompt")
