"""DiffusionGemma, through transformers' own class and sampler."""

import codecs
from collections.abc import Iterator
from functools import partial
from typing import Any

from playground.engines.base import ModelInfo, Request
from playground.engines.gemma.loop import Pass, authors_settings, generate
from playground.engines.library_loop import LibraryLoop
from playground.engines.text.in_process import EMPTY, InProcessEngine, TranscribedRun
from playground.engines.text.transcript import Transcribe
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.frames import Cell, Frame, Rule, Trace


class GemmaRun(TranscribedRun):
    """An accepted token is a draft, since the next pass may drop it. The rest is noise, with a guess."""

    def __init__(
        self, trace: Trace, prompt: list[int], transcribe: Transcribe, vocabulary: Vocabulary
    ) -> None:
        super().__init__(trace, prompt, transcribe)
        self.loop: LibraryLoop[Pass | None] | None = None
        self._vocabulary = vocabulary
        self._block = 0
        self._shown: dict[int, Cell] = {}

    def record(self, made: Pass) -> Frame:
        block, span = self._block, self.span(self._block)
        if made.finished is None:
            cells = dict(zip(span, self._drafts(made), strict=False))
            changed = [
                (position, cell) for position, cell in cells.items() if cell != self._shown.get(position)
            ]
            self._shown = cells
            return self.publish(block, drafts=changed)
        for index, position in enumerate(span):
            token = made.finished[index]
            # The library pads what follows a stop token, whatever the model made of it.
            confidence = made.best_confidence[index] if token == made.best[index] else None
            rule: Rule = "entropy_bound" if made.accepted[index] else "quota"
            self.transcript.commit(position, token, confidence, rule)
        self._block += 1
        return self.publish(block, settled=True)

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


class GemmaEngine(InProcessEngine[GemmaRun]):
    controls = frozenset(
        {"length", "steps", "block_length", "temperature", "entropy_bound", "seed", "early_stop", "stop"}
    )

    def __init__(
        self, info: ModelInfo, model: Any, vocabulary: Vocabulary, stop_ids: tuple[int, ...]
    ) -> None:
        super().__init__(info, model, vocabulary, stop_ids)
        authors = authors_settings(model)
        declared = authors.eos_token_id if isinstance(authors.eos_token_id, list) else [authors.eos_token_id]
        self._ends = [token for token in declared if token in stop_ids]
        self.steps_per_block = authors.max_denoising_steps
        self.defaults = {
            "length": model.config.canvas_length,
            "block_length": model.config.canvas_length,
            "temperature": authors.t_max,
            "entropy_bound": authors.sampler_config.entropy_bound,
        }

    def start(self, request: Request) -> GemmaRun:
        if request.settings.get("entropy_bound") == "off":
            message = (
                f"{self.info.name} accepts tokens by entropy_bound alone. Set it to a number from 0 to 100."
            )
            raise PlaygroundError(message, "entropy_bound")
        return GemmaRun(*self._prepare(request), self._vocabulary)

    def release(self, run: GemmaRun) -> None:
        if run.loop:
            run.loop.close()
            run.loop = None
        super().release(run)

    def _advance(self, run: GemmaRun) -> Frame:
        run.loop = run.loop or LibraryLoop(
            partial(generate, self._model, run.prompt, run.settings, self._ends)
        )
        made = run.loop.advance()
        assert made, "a run ends with its last block, before the library's loop returns"
        return run.record(made)
