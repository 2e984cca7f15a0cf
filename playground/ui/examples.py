"""Prompts that show each kind of model at its best."""

from playground.engines.description import ModelDescription
from playground.engines.loading.known_models import SUDOKU
from playground.engines.sudoku.puzzles import READY

COUNT = 3

# Keyed by whether the model chats, and whether the page is filling in blanks.
_EXAMPLES: dict[tuple[bool, bool], tuple[str, str, str]] = {
    (True, False): (
        "Why is the sky blue?",
        "Write a Python function that tests for primes.",
        "Lily runs 12 km an hour for 4 hours. How far does she get?",
    ),
    (True, True): (
        "The capital of France is [MASK].",
        "Dear Sam, [MASK*24] See you on Sunday!",
        "It began with [MASK*12] and that is why we never went back.",
    ),
    (False, False): (
        "Once upon a time, in a small village by the sea, there lived",
        "The best way to learn a new language is",
        "Scientists have discovered that",
    ),
    (False, True): (
        "The capital of France is [MASK].",
        "She opened the [MASK] and saw [MASK*5] in the garden.",
        "Water [MASK] at 100 degrees and [MASK] at zero.",
    ),
}


def titles(model: ModelDescription, filling: bool) -> tuple[str, ...]:
    return tuple(READY) if model.info.family == SUDOKU.family else _EXAMPLES[model.info.chats, filling]


async def prompt_of(title: str) -> str:
    return READY.get(title, title)


def hint(model: ModelDescription, filling: bool) -> str:
    if model.info.family == SUDOKU.family:
        return "Type a puzzle: 81 cells, row by row, with . or 0 for a blank"
    if filling:
        return (
            "Write a text with holes: [MASK] for one token, [MASK*8] for eight, [MASK*1..8] for up to eight"
        )
    return "Ask something" if model.info.chats else "Start a text, and the model continues it"
