"""Prompts that show each kind of model at its best."""

from contextlib import suppress

import gradio as gr

from playground.engines.description import ModelDescription
from playground.engines.loading.known_models import SUDOKU
from playground.engines.sudoku.puzzles import READY
from playground.errors import PlaygroundError
from playground.serving.service import Service
from playground.ui.controls import Updates
from playground.ui.model_menu import default_choice, picked

COUNT = 3

# What Compare and Sweep open with.
TEXT = "Scientists have discovered that"
BLANKS = "She opened the [MASK] and saw [MASK*5] in the garden."
PICTURE = "A lighthouse at dusk, oil painting"
PUZZLE = next(iter(READY.values()))

PICTURES = (PICTURE, "A red fox in the snow, photograph", "A cosy library, isometric illustration")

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
        TEXT,
    ),
    (False, True): (
        "The capital of France is [MASK].",
        BLANKS,
        "Water [MASK] at 100 degrees and [MASK] at zero.",
    ),
}


def solves_puzzles(model: ModelDescription) -> bool:
    return model.info.family == SUDOKU.family


def names_a_solver(service: Service, choice: str | None) -> bool:
    """Whether the model in a dropdown takes puzzles. It need not be loaded."""
    name = picked(choice) or default_choice(service, "text")
    with suppress(PlaygroundError):  # a bad name, which the run explains
        if model := service.describe(name):
            return solves_puzzles(model)
    return name == SUDOKU.name


def replacing(prompt: gr.Textbox, typed: str | None, example: str) -> Updates:
    """Put this example in the place of another one. A prompt of the user's own stays."""
    is_replaced = typed != example and (typed or "") in ("", TEXT, BLANKS, PICTURE, PUZZLE)
    return {prompt: example if is_replaced else gr.skip()}


def titles(chats: bool, solves: bool, filling: bool) -> tuple[str, ...]:
    return tuple(READY) if solves else _EXAMPLES[chats, filling]


async def prompt_of(title: str) -> str:
    return READY.get(title, title)


def hint(chats: bool, solves: bool, filling: bool) -> str:
    if solves:
        return "Type a puzzle: 81 cells, row by row, with . or 0 for a blank"
    if filling:
        return (
            "Write a text with holes: [MASK] for one token, [MASK*8] for eight, [MASK*1..8] for up to eight"
        )
    return "Ask something" if chats else "Start a text, and the model continues it"
