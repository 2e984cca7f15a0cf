"""What DiffusionGemma and the autoregressive baseline share: a transformers model, and a transcript."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch

from playground.engines.base import ModelInfo, Request, Run, RunT
from playground.engines.loading.hardware import return_freed_memory
from playground.engines.text.answer import Answer
from playground.engines.text.maskless import NO_TOKEN, MasklessEngine, needs_a_prompt
from playground.engines.text.prompts import encode_prompt
from playground.engines.text.transcript import Transcribe, Transcript
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.frames import Cell, Delta, FinishReason, Frame, Trace
from playground.settings.text import TextSettings

EMPTY = Cell(NO_TOKEN, "noise")


class TranscribedRun(Run):
    """It fills its canvas block by block, at one pass a frame."""

    def __init__(self, trace: Trace, prompt: list[int], transcribe: Transcribe) -> None:
        super().__init__(trace)
        self.prompt, self.transcribe = prompt, transcribe
        self.settings = TextSettings(**trace.settings)
        self.transcript = transcribe([EMPTY] * self.settings.length)
        self.free_frames = 0  # those of a fork's edits
        self.publish(block=0)

    def span(self, block: int) -> range:
        start = block * self.settings.block_length
        return range(start, min(start + self.settings.block_length, self.settings.length))

    def publish(self, block: int, settled: bool = False, drafts: Sequence[tuple[int, Cell]] = ()) -> Frame:
        return self.trace.append(self.delta(block, settled, drafts))

    def delta(self, block: int, settled: bool, drafts: Sequence[tuple[int, Cell]] = ()) -> Delta:
        transcript, span, step = self.transcript, self.span(block), len(self.trace.frames)
        cells, text, reasoning = transcript.take_changes()
        reason: FinishReason | None = None
        if (settled and span.stop == self.settings.length) or (
            transcript.stopped and self.settings.early_stop
        ):
            reason = "stop" if transcript.stopped else "length"
        return Delta(
            step=step,
            block=block,
            elapsed=self.elapsed() if step else 0.0,
            cells=(*cells, *drafts),
            text=text,
            reasoning=reasoning,
            span=(span.start, span.stop),
            end=transcript.end,
            forward_passes=step - self.free_frames,
            completion_tokens=transcript.completion_tokens,
            finish_reason=reason,
        )


class InProcessEngine(MasklessEngine[RunT]):
    def __init__(
        self, info: ModelInfo, model: Any, vocabulary: Vocabulary, stop_ids: tuple[int, ...]
    ) -> None:
        self.info, self._model, self._vocabulary, self._stop_ids = info, model, vocabulary, stop_ids
        self._vocabulary_size: int = model.config.get_text_config().vocab_size

    def step(self, runs: Sequence[RunT]) -> list[Frame]:
        if self._model is None:
            raise PlaygroundError("This engine has been closed. Load the model again.")
        for run in runs:
            run.start_clock()
        try:
            return [self._advance(run) for run in runs]
        except torch.OutOfMemoryError:
            raise PlaygroundError(
                "The device ran out of memory. Shorten the prompt, or use quantization."
            ) from None

    def close(self) -> None:
        self._model = None
        return_freed_memory()

    @abstractmethod
    def _advance(self, run: RunT) -> Frame: ...

    def _prepare(self, request: Request) -> tuple[Trace, list[int], Transcribe]:
        settings = self.resolve(request.settings)
        prompt = encode_prompt(request.prompt, self._vocabulary, self._vocabulary_size, request.raw)
        if not prompt.tokens:
            raise needs_a_prompt()
        tokens, length = [*prompt.opening, *prompt.tokens], settings["length"]
        # The last block is computed whole, also where the length cuts it.
        self.check_context(len(tokens), length, -length % settings["block_length"])

        def transcribe(cells: Sequence[Cell]) -> Transcript:
            answer = Answer(settings["stop"], (), prompt.text)
            return Transcript(cells, self._vocabulary, self._stop_ids, answer, prompt.drops_leading_space)

        return Trace(self.info.name, prompt.source, settings, len(tokens), ()), tokens, transcribe
