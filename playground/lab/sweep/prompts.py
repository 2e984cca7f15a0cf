"""The prompts of a sweep, from whichever of its arguments gives them."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError
from playground.lab.cases import Case, CaseReader, expected_answers
from playground.lab.prompt_files import cases_in
from playground.settings.holes import has_holes


def given_cases(prompt: Any, expected: Any, prompts: Any, reader: CaseReader, encoding: Any) -> list[Case]:
    if not isinstance(prompt, str):
        message = f"prompt must be text, and several go in prompts; got {prompt!r:.80}."
        raise PlaygroundError(message, "prompt")
    if encoding is not None and not isinstance(prompts, str | PathLike):
        raise PlaygroundError("encoding is that of a file of prompts. Give one, or leave it out.", "encoding")
    answers = expected_answers(expected, "The prompt")
    if prompts is None:
        row = {"prompt": prompt, "expected": answers}
        return reader.cases([("The prompt", row)]) if prompt.strip() else [Case(prompt, None, answers)]
    if prompt.strip() or answers:
        raise PlaygroundError("Give either one prompt and its answer, or a file or list of them.", "prompts")
    if isinstance(prompts, str | PathLike):
        return cases_in(Path(prompts), reader, encoding)
    if isinstance(prompts, Sequence) and prompts:
        return reader.cases((f"Prompt {number}", item) for number, item in enumerate(prompts, 1))
    raise PlaygroundError(f"prompts must be a file or a list of prompts; got {prompts!r:.80}.", "prompts")


def with_canvases(
    cases: list[Case], fill: bool | None, canvas: str | None, sets_length: bool
) -> tuple[list[Case], list[str]]:
    """The cases with their holes in their canvases, and warnings.

    Without `fill`, holes are meant if most prompts have them, and no setting says otherwise.
    """
    if canvas is not None and (fill or any(case.canvas for case in cases)):
        raise PlaygroundError("The prompts have their own holes. Leave canvas out.", "canvas")
    holed = sum(map(_has_holes, cases))
    if fill or (fill is None and 2 * holed >= len(cases) and canvas is None and not sets_length):
        filled = (lambda case: not case.canvas) if fill else _has_holes
        return [
            replace(case, prompt="", canvas=case.text or None) if filled(case) else case for case in cases
        ], []
    warning = (
        f"[MASK] is ordinary text in {holed:,} of the prompts. To fill holes, set fill and leave length out."
    )
    return [replace(case, canvas=case.canvas or canvas) for case in cases], [warning] * bool(holed)


def _has_holes(case: Case) -> bool:
    return not case.canvas and isinstance(case.prompt, str) and has_holes(case.prompt)
