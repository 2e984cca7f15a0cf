"""An ordinary causal language model, one token a frame, for the diffusion models to be raced against."""

from collections import Counter
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from playground.engines.base import ForkRequest, InspectionRequest, ModelInfo, Request
from playground.engines.faults import not_a_number
from playground.engines.stock.engine import StockEngine
from playground.engines.text.resolver import TextResolver
from playground.engines.text.run import Setup, TextRun
from playground.engines.text.steering import Fork
from playground.engines.text.transcript import Transcript
from playground.engines.text.vocabulary import Vocabulary
from playground.frames import Delta, Frame
from playground.sampling.processors import TextSoFar, processors_for
from playground.sampling.propose import Proposals, likeliest, propose
from playground.sampling.traits import SamplerTraits
from playground.sampling.upload import Upload
from playground.settings.text import CONSTRAINTS
from playground.traces.inspection import Candidate, Inspection, Look

_CONTROLS = (
    *("length", "temperature", "top_p", "top_k", "min_p", "seed", "early_stop", "stop"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias"),
)
_OPTIONS = {"use_cache": True, "logits_to_keep": 1}  # for the models that take them


class AutoregressiveRun(TextRun[Transcript]):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.trace, setup.settings, setup.transcribe(setup.cells))
        self.prompt = [*setup.prompt.opening, *setup.prompt.tokens]
        self.guide = setup.guide
        self.written: list[int] = []
        self.ahead: dict[int, int] = {}  # what a fork has left standing further on
        self.cache: Any = None
        self.cached = 0  # the tokens that it covers
        self.inspection: Inspection | None = None
        self.trace.append(self.delta(block=0))

    def write(self, token: int | None) -> None:
        """Add the token, and those that stand directly after it."""
        self.written += [] if token is None else [token]
        while len(self.written) in self.ahead:
            self.written.append(self.ahead[len(self.written)])

    def restrict(self, logits: Tensor) -> None:
        """Bar the tokens after which no answer could fit the constraint."""
        if self.guide:
            position = len(self.written)
            canvas = [*self.written, *map(self.ahead.get, range(position, self.settings.length))]
            _, allowed = next(self.guide.options(canvas, [position]))
            self.guide.automaton.restrict(logits, torch.from_numpy(allowed[None]).to(logits.device))

    def delta_at(self, position: int) -> Delta:
        """Each position is a block of its own."""
        full = len(self.written) == self.settings.length
        return self.delta(len(self.written) - 1 if full else position, complete=full)

    def branch(self, fork: Fork) -> None:
        for delta in fork.script():
            self.trace.append(delta)
        self.forward_passes, cells = fork.frame.delta.forward_passes, enumerate(fork.frame.cells)
        standing = {p: c.token_id for p, c in cells if c.state != "noise" and p not in fork.edits.remask}
        self.ahead = standing | fork.edits.pins
        self.write(None)
        fork.arrive(self, lambda: self.delta_at(len(self.written)))


class AutoregressiveEngine(StockEngine[AutoregressiveRun]):
    can_replay = True

    def __init__(
        self, info: ModelInfo, model: Any, vocabulary: Vocabulary, stop_ids: tuple[int, ...]
    ) -> None:
        super().__init__(info, model, vocabulary, stop_ids)
        controls = frozenset([*_CONTROLS, *CONSTRAINTS, *["eos_penalty"] * bool(stop_ids)])
        self.resolver = self._with_thinking(
            TextResolver(controls, {"block_length": 1, "order": "left_to_right"})
        )
        parameters = signature(model.forward).parameters
        self._cache_name = next((name for name in ("cache", "state") if name in parameters), None)
        self._options = {name: value for name, value in _OPTIONS.items() if name in parameters}

    def start(self, request: Request) -> AutoregressiveRun:
        return AutoregressiveRun(self._set_up(request))

    def release(self, run: AutoregressiveRun) -> None:
        run.cache = None
        super().release(run)

    def start_fork(self, request: ForkRequest) -> AutoregressiveRun:
        fork = self._read_fork(request)
        run = AutoregressiveRun(fork.setup)
        run.branch(fork)
        return run

    def start_inspection(self, request: InspectionRequest) -> AutoregressiveRun:
        """The model looks at a position once, in the step that writes it."""
        inspection = request.inspection
        looked = inspection.rule == "next_token" and inspection.committed_at
        step = looked - 1 if looked else 0
        run = self.start_fork(ForkRequest(parent=request.trace, step=step, caps=request.caps))
        run.inspection, run.trace.finish_reason = inspection, None if looked else "stop"
        return run

    @torch.inference_mode()
    def _log_likelihood(self, setup: Setup, tokens: list[int], samples: int, seed: int) -> float:
        """It is exact, and takes one pass."""
        model, seen = self._open_model(), [*setup.prompt.opening, *setup.prompt.tokens, *tokens[:-1]]
        options = {"logits_to_keep": len(tokens)} if "logits_to_keep" in self._options else {}
        logits = model(input_ids=torch.tensor([seen], device=model.device), **options).logits
        return float(logits[0, -len(tokens) :].float().log_softmax(-1)[range(len(tokens)), tokens].sum())

    def _advance(self, run: AutoregressiveRun) -> Frame:
        position, (token, confidence) = len(run.written), self._next_token(run)
        run.transcript.commit(position, token, confidence, "next_token")
        run.write(token)
        run.forward_passes += 1
        frame = run.trace.append(run.delta_at(position))
        if run.inspection:
            run.trace.finish_reason = "stop"
        return frame

    @torch.inference_mode()
    def _next_token(self, run: AutoregressiveRun) -> tuple[int, float]:
        logits, settings, upload = self._logits(run), run.settings, Upload()
        draws = np.random.default_rng([len(run.written), 0, settings.seed]).random(1, dtype=np.float32)
        draw, none_barred = upload.floats(draws), logits.new_empty(0, dtype=torch.long)
        so_far = TextSoFar(settings, Counter(run.written), self._stop_ids, run.prompt)
        for process in processors_for(so_far, upload):
            process(logits)
        run.restrict(logits)
        if run.inspection:
            top = likeliest(logits[0], none_barred, run.inspection.top)
            candidates = [Candidate(token, self._vocabulary.spell(token), share) for token, share in top]
            run.inspection.looks.append(Look(len(run.trace.frames), candidates))
        if run.alternatives:
            run.note_alternatives(len(run.written), likeliest(logits[0], none_barred, run.alternatives))
        rows = propose(logits, none_barred, draw(logits.device), settings, SamplerTraits()).cpu()
        if rows.isnan().any():
            raise not_a_number()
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
