"""The masked engine, with a puzzle for its prompt. The clues are the given cells of an 81-cell canvas."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from playground.engines.base import Continuation, DecisionRequest, Prompt, Request
from playground.engines.masked import configs
from playground.engines.masked.engine import MaskedEngine
from playground.engines.masked.families import Family
from playground.engines.masked.loader import MaskedLoader
from playground.engines.masked.run import MaskedRun
from playground.engines.sudoku.grids import CELLS
from playground.engines.sudoku.puzzles import as_text, only_solution, read_puzzle
from playground.engines.text.prompts import EncodedPrompt, ParsedCanvas
from playground.engines.text.run import Setup
from playground.engines.text.transcript import Transcript
from playground.errors import PlaygroundError
from playground.frames import Cell
from playground.models.catalogue import SUDOKU
from playground.models.repository import Repository
from playground.settings.loading import LoadOptions
from playground.settings.text import CONSTRAINTS, REVISING

_FAMILY = Family(
    SUDOKU.family,
    configs.masked_lm,
    head="masked",
    writes_special_tokens=False,
    defaults={"length": CELLS},
    fast={"threshold": 0.999},
)


class SudokuEngine(MaskedEngine):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        fixed = {"canvas", "length", "lookahead", *REVISING, *CONSTRAINTS}
        self.resolver = replace(self.resolver, controls=self.controls - fixed)

    def begin(self, request: Request) -> MaskedRun:
        """The solution goes on the trace, for the player to mark wrong cells. The model never sees it."""
        run = super().begin(request)
        if solution := only_solution(read_puzzle(run.trace.prompt)):
            run.trace.made_with["solution"] = as_text(solution)
        return run

    def continuation_ids(self, prompt: Prompt, continuation: Continuation, raw: bool) -> list[int]:
        grid, puzzle = [int(digit) for digit in re.findall("[1-9]", str(continuation))], read_puzzle(prompt)
        if len(grid) != CELLS or any(
            clue not in (0, digit) for clue, digit in zip(puzzle, grid, strict=True)
        ):
            raise PlaygroundError("The continuation must be 81 digits that keep the clues.", "continuation")
        return grid

    def start_decisions(self, request: DecisionRequest) -> NoReturn:
        raise PlaygroundError(f"{self.info.name} only solves puzzles. Choose a text model.", "model")

    def _set_up(self, request: Request) -> Setup:
        setup = super()._set_up(request)

        def transcribe(cells: Sequence[Cell]) -> Transcript:
            transcript = setup.transcribe(cells)
            transcript.ends_in_given_text = True  # so a full grid ends with "stop": nothing was cut off
            return transcript

        return replace(setup, transcribe=transcribe)

    def _read_input(self, request: Request) -> tuple[EncodedPrompt, ParsedCanvas]:
        puzzle = read_puzzle(request.prompt)
        tokens = [(digit, str(digit)) if digit else None for digit in puzzle]
        return EncodedPrompt(as_text(puzzle), []), ParsedCanvas(tokens)


class SudokuLoader(MaskedLoader):
    _engine_class: type[MaskedEngine] = SudokuEngine

    def __init__(self, repository: Repository, options: LoadOptions) -> None:
        super().__init__(repository, options.model_copy(update={"family": "masked-lm"}))
        self._family = _FAMILY
