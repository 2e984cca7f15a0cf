"""DiffusionGemma, through transformers' own class and sampler."""

import codecs
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from playground.engines.base import ModelInfo, Request
from playground.engines.gemma.loop import Pass, authors_settings, generate
from playground.engines.gemma.pictures import PictureReader
from playground.engines.library_loop import LibraryLoop
from playground.engines.loading.repository import Repository
from playground.engines.stock.engine import StockEngine
from playground.engines.text.prompts import EncodedPrompt
from playground.engines.text.resolver import TextResolver
from playground.engines.text.run import EMPTY, Setup, TextRun
from playground.engines.text.transcript import Transcript
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.frames import Cell, Frame, Rule

_CONTROLS = frozenset(
    {"length", "steps", "block_length", "temperature", "entropy_bound", "seed", "early_stop", "stop"}
)


class GemmaRun(TextRun[Transcript]):
    """An accepted token is a draft, since the next pass may drop it. The rest is noise, with a guess."""

    def __init__(self, setup: Setup, vocabulary: Vocabulary) -> None:
        super().__init__(setup.trace, setup.settings, setup.transcribe(setup.cells))
        self.prompt = [*setup.prompt.opening, *setup.prompt.tokens]
        self.pictures = setup.prompt.model_inputs
        self.loop: LibraryLoop[Pass | None] | None = None
        self._vocabulary = vocabulary
        self._block = 0
        self._shown: dict[int, Cell] = {}
        self.trace.append(self.delta(block=0))

    def record(self, made: Pass) -> Frame:
        block, span = self._block, self.span(self._block)
        self.forward_passes += 1
        if made.finished is None:
            cells = dict(zip(span, self._drafts(made), strict=False))
            changed = tuple((p, cell) for p, cell in cells.items() if cell != self._shown.get(p))
            self._shown = cells
            return self.trace.append(replace(self.delta(block), cells=changed))
        for index, position in enumerate(span):
            token = made.finished[index]
            # The library pads what follows a stop token, whatever the model made of it.
            confidence = made.best_confidence[index] if token == made.best[index] else None
            rule: Rule = "entropy_bound" if made.accepted[index] else "quota"
            self.transcript.commit(position, token, confidence, rule)
            if self.alternatives:
                self.note_alternatives(position, made.alternatives[index])
        self._block += 1
        return self.trace.append(self.delta(block, complete=span.stop == self.settings.length))

    def _drafts(self, made: Pass) -> Iterator[Cell]:
        vocabulary, decoder = self._vocabulary, codecs.getincrementaldecoder("utf-8")(errors="ignore")
        for index, accepted in enumerate(made.accepted):
            if accepted:
                token, confidence = made.drawn[index], round(made.drawn_confidence[index], 3)
                piece, marker = decoder.decode(vocabulary.token_bytes(token)), vocabulary.markers.get(token)
                yield Cell(token, "draft", piece, confidence, None, "entropy_bound", marker)
            else:
                decoder.reset()
                guess = vocabulary.token_bytes(made.best[index]).decode(errors="ignore")
                yield EMPTY._replace(confidence=round(made.best_confidence[index], 1), guess=guess)


class GemmaEngine(StockEngine[GemmaRun]):
    _pictures: PictureReader | None = None

    def __init__(
        self, info: ModelInfo, model: Any, vocabulary: Vocabulary, stop_ids: tuple[int, ...]
    ) -> None:
        super().__init__(info, model, vocabulary, stop_ids)
        authors = authors_settings(model)
        declared = authors.eos_token_id if isinstance(authors.eos_token_id, list) else [authors.eos_token_id]
        self._ends = [token for token in declared if token in stop_ids]
        defaults = {
            "length": model.config.canvas_length,
            "block_length": model.config.canvas_length,
            "temperature": authors.t_max,
            "entropy_bound": authors.sampler_config.entropy_bound,
        }
        resolver = TextResolver(_CONTROLS, defaults, steps_per_block=authors.max_denoising_steps)
        self.resolver = self._with_thinking(resolver)

    def read_side_files(self, repository: Repository) -> None:
        if PictureReader.suits(self._model.config, self._vocabulary):
            self._pictures = PictureReader(repository, self._model.config)
            self.info = replace(self.info, takes_pictures=True)

    def start(self, request: Request) -> GemmaRun:
        setup = self._set_up(request)
        if setup.settings.entropy_bound == "off":
            message = (
                f"{self.info.name} accepts tokens by entropy_bound alone. Set it to a number from 0 to 100."
            )
            raise PlaygroundError(message, "entropy_bound")
        return GemmaRun(setup, self._vocabulary)

    def release(self, run: GemmaRun) -> None:
        if run.loop:
            run.loop.close()
            run.loop = None
        run.pictures = {}
        super().release(run)

    def _encode(self, request: Request) -> EncodedPrompt:
        prompt = super()._encode(request)
        return self._pictures.expand(prompt) if self._pictures else prompt

    def _advance(self, run: GemmaRun) -> Frame:
        run.loop = run.loop or LibraryLoop(
            partial(
                generate, self._model, run.prompt, run.pictures, run.settings, self._ends, run.alternatives
            )
        )
        made = run.loop.advance()
        assert made, "a run ends with its last block, before the library's loop returns"
        return run.record(made)
