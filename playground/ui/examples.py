"""Prompts that show each kind of model at its best."""

import gradio as gr

from playground.engines.description import ModelDescription
from playground.engines.sudoku.puzzles import READY
from playground.models.catalogue import SUDOKU
from playground.serving.backend import Backend
from playground.serving.registry import ModelChoice
from playground.ui.controls import Updates
from playground.ui.model_menu import default_choice, picked
from playground.ui.visitors import caller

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


TO_REVISE = (
    "She poured herself a cup of gravel and sat down to read.",
    "The medicine had no affect, so the doctor told him to get plenty of rust.",
    "It was a very good day, and we all went home happy.",
)
TWO_WORDS = "They moved to the city of [MASK*2]."  # in one step, ModernBERT writes "New Angeles"


def is_an_example(typed: str) -> bool:
    return typed in (*TO_REVISE, *READY.values(), *(one for some in _EXAMPLES.values() for one in some))


def solves_puzzles(model: ModelDescription) -> bool:
    return model.info.family == SUDOKU.family


def names_a_solver(backend: Backend, choice: str | None) -> bool:
    """Whether the model in a dropdown takes puzzles. It need not be loaded."""
    name = picked(choice) or default_choice(backend, "text")
    if model := backend.describe(caller(), ModelChoice(name)):
        return solves_puzzles(model)
    return name == SUDOKU.name


def replacing(prompt: gr.Textbox, typed: str | None, example: str) -> Updates:
    """Put this example in the place of another one. A prompt of the user's own stays."""
    is_replaced = typed != example and (typed or "") in ("", TEXT, BLANKS, PICTURE, PUZZLE)
    return {prompt: example if is_replaced else gr.skip()}


def titles(chats: bool, solves: bool, filling: bool) -> tuple[str, ...]:
    return tuple(READY) if solves else _EXAMPLES[chats, filling]


def prompt_of(title: str) -> str:
    return READY.get(title, title)


def hint(chats: bool, solves: bool, filling: bool) -> str:
    if solves:
        return "Type a puzzle: 81 cells, row by row, with . or 0 for a blank"
    if filling:
        return (
            "Write a text with holes: [MASK] for one token, [MASK*8] for eight, [MASK*1..8] for up to eight"
        )
    return "Ask something" if chats else "Start a text, and the model continues it"
