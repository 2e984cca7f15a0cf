"""An ordinary causal language model, one token a frame, for the diffusion models to be raced against."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from playground.engines.base import ModelInfo, Pins, Request
from playground.engines.text.in_process import EMPTY, InProcessEngine, TranscribedRun
from playground.engines.text.steering import Edits, as_edit, check_belongs, read_edits
from playground.engines.text.transcript import Transcribe
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.frames import Frame, Trace
from playground.sampling.processors import TextSoFar, processors_for
from playground.sampling.propose import Proposals, likeliest, propose
from playground.sampling.traits import SamplerTraits
from playground.sampling.upload import Upload
from playground.settings.description import whole_number
from playground.settings.text import TextSettings
from playground.traces.inspection import Candidate, Inspection, Look

_CONTROLS = ("length", "temperature", "top_p", "top_k", "seed", "frequency_penalty", "early_stop", "stop")
_OPTIONS = {"use_cache": True, "logits_to_keep": 1}  # for the models that take them


class AutoregressiveRun(TranscribedRun):
    def __init__(self, trace: Trace, prompt: list[int], transcribe: Transcribe) -> None:
        super().__init__(trace, prompt, transcribe)
        self.written: list[int] = []
        self.ahead: dict[int, int] = {}  # what a fork has left standing further on
        self.cache: Any = None
        self.cached = 0  # the tokens that it covers
        self.inspection: Inspection | None = None

    def write(self, token: int | None) -> bool:
        """Add the token and those that stand directly after it. True once the canvas is full."""
        self.written += [] if token is None else [token]
        while len(self.written) in self.ahead:
            self.written.append(self.ahead[len(self.written)])
        return len(self.written) == self.settings.length

    def branch(self, parent: Trace, step: int, edits: Edits) -> None:
        """Go on from a frame of `parent`."""
        frame = parent.frames[step]
        for earlier in parent.frames[1 : step + 1]:
            self.trace.append(replace(earlier.delta, finish_reason=None) if edits else earlier.delta)
        self.free_frames = step - frame.delta.forward_passes + bool(edits)
        self.transcript = edits.transcript_after(frame.cells, EMPTY, self.transcribe)
        self.resume_clock(frame.elapsed)
        standing = {
            position: cell.token_id for position, cell in enumerate(frame.cells) if cell.state != "noise"
        }
        self.ahead = {
            position: standing[position] for position in standing.keys() - edits.remask
        } | edits.pins
        full = self.write(None)
        if edits:
            self.trace.append(as_edit(self.delta(len(self.written) - full, full), frame.cells))
            self.resume_clock(self.trace.frames[-1].elapsed)
        else:
            self.transcript.take_changes()  # the parent's frames have told all of it


class AutoregressiveEngine(InProcessEngine[AutoregressiveRun]):
    steps_per_block = 1
    can_replay = True

    def __init__(
        self, info: ModelInfo, model: Any, vocabulary: Vocabulary, stop_ids: tuple[int, ...]
    ) -> None:
        super().__init__(info, model, vocabulary, stop_ids)
        self.controls = frozenset([*_CONTROLS, *["eos_penalty"] * bool(stop_ids)])
        self.defaults = {"length": TextSettings().length, "block_length": 1, "order": "left_to_right"}
        parameters = signature(model.forward).parameters
        self._cache_name = next((name for name in ("cache", "state") if name in parameters), None)
        self._options = {name: value for name, value in _OPTIONS.items() if name in parameters}

    def start(self, request: Request) -> AutoregressiveRun:
        return AutoregressiveRun(*self._prepare(request))

    def release(self, run: AutoregressiveRun) -> None:
        run.cache = None
        super().release(run)

    def start_fork(
        self, trace: Trace, step: int, pin: Pins | None, remask: Iterable[int] | None
    ) -> AutoregressiveRun:
        run = self.start(Request(trace.prompt, trace.settings))
        check_belongs(trace, run.trace, self._vocabulary_size)
        step = whole_number(step, "step", 0, len(trace.frames) - 1)
        run.branch(
            trace, step, read_edits(pin, remask, run.settings.length, self._vocabulary, self._vocabulary_size)
        )
        return run

    def start_inspection(self, trace: Trace, inspection: Inspection) -> AutoregressiveRun:
        """The model looks at a position once, in the step that writes it."""
        looked = inspection.rule == "next_token" and inspection.committed_at
        run = self.start_fork(trace, looked - 1 if looked else 0, None, None)
        run.inspection, run.trace.finish_reason = inspection, None if looked else "stop"
        return run

    def _advance(self, run: AutoregressiveRun) -> Frame:
        position, (token, confidence) = len(run.written), self._next_token(run)
        run.transcript.commit(position, token, confidence, "next_token")
        full = run.write(token)
        frame = run.publish(len(run.written) - 1 if full else position, settled=full)
        if run.inspection:
            run.trace.finish_reason = "stop"
        return frame

    @torch.inference_mode()
    def _next_token(self, run: AutoregressiveRun) -> tuple[int, float]:
        logits, settings, upload = self._logits(run), run.settings, Upload()
        draws = np.random.default_rng([len(run.written), 0, settings.seed]).random(1, dtype=np.float32)
        draw, none_barred = upload.floats(draws), logits.new_empty(0, dtype=torch.long)
        for process in processors_for(TextSoFar(settings, Counter(run.written), self._stop_ids), upload):
            process(logits)
        if run.inspection:
            top = likeliest(logits[0], none_barred, run.inspection.top)
            candidates = [Candidate(token, self._vocabulary.spell(token), share) for token, share in top]
            run.inspection.looks.append(Look(len(run.trace.frames), candidates))
        rows = propose(logits, none_barred, draw(logits.device), settings, SamplerTraits()).cpu()
        if rows.isnan().any():
            raise PlaygroundError("The model's output is not a number. Try dtype bfloat16 or float32.")
        proposals = Proposals(*rows.numpy())
        return int(proposals.token[0]), float(proposals.confidence[0])

    def _logits(self, run: AutoregressiveRun) -> Tensor:
        model = self._model
        tokens = run.prompt + run.written
        unseen = tokens if run.cache is None else tokens[run.cached :]
        cache = {self._cache_name: run.cache} if self._cache_name else {}
        run.cache = None  # a pass that fails may leave it half written
        output = model(input_ids=torch.tensor([unseen], device=model.device), **cache, **self._options)
        run.cache, run.cached = output.get(self._cache_name), len(tokens)
        logits: Tensor = output.logits[:, -1].float()
        return logits
