"""An ordinary causal language model, one token a frame, for the diffusion models to be raced against."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from inspect import signature
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from playground.devices.hardware import return_freed_memory
from playground.engines.base import ForkRequest, InspectionRequest, ModelInfo, Request
from playground.engines.text.engine import TextEngine
from playground.engines.text.prefixes import Snapshot
from playground.engines.text.resolver import TextResolver
from playground.engines.text.run import Setup, TextRun
from playground.engines.text.steering import Fork
from playground.engines.text.transcript import Transcript
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import engine_closed, not_a_number
from playground.frames import Delta, Frame
from playground.sampling.processors import TextSoFar, processors_for
from playground.sampling.propose import Proposals, likeliest, propose
from playground.sampling.traits import SamplerTraits
from playground.sampling.upload import Upload
from playground.settings.text import CONSTRAINTS
from playground.traces.inspection import CANDIDATES, Candidate, Inspection, Look

_CONTROLS = (
    *("length", "temperature", "top_p", "top_k", "min_p", "seed", "early_stop", "stop"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias"),
)
_READ_AT_ONCE = 512  # tokens
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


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


class AutoregressiveEngine(TextEngine[AutoregressiveRun]):
    can_replay = True

    def __init__(
        self, info: ModelInfo, model: Any, vocabulary: Vocabulary, stop_ids: tuple[int, ...]
    ) -> None:
        super().__init__(info, vocabulary, model.config.get_text_config().vocab_size, stop_ids)
        self._model = model
        controls = frozenset([*_CONTROLS, *CONSTRAINTS, *["eos_penalty"] * bool(stop_ids)])
        self.resolver = self._with_thinking(
            TextResolver(controls, {"block_length": 1, "order": "left_to_right"})
        )
        self._parameters = frozenset(signature(model.forward).parameters)
        self._cache_name = next((name for name in ("cache", "state") if name in self._parameters), None)
        # Some recurrent layers go on from their state only one token at a time.
        config = model.config.get_text_config()
        only_attends = set(getattr(config, "layer_types", None) or ()) <= _ATTENTION_LAYERS
        self._reads_in_parts = (
            "cache" in self._parameters and only_attends and hasattr(config, "num_attention_heads")
        )
        # With longrope, the keys of a prompt's start change once the text grows long.
        self._can_resume = self._reads_in_parts and "longrope" not in str(
            getattr(config, "rope_parameters", "")
        )

    def start(self, request: Request) -> AutoregressiveRun:
        return AutoregressiveRun(self._set_up(request))

    def step(self, runs: Sequence[AutoregressiveRun]) -> list[Frame]:
        self._open_model()
        for run in runs:
            run.start_clock()
        return [self._with_room(partial(self._advance, run)) for run in runs]

    def close(self) -> None:
        self._model = None
        self.prefixes.limit(0)
        return_freed_memory()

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
        """It is exact."""
        seen = [*setup.prompt.opening, *setup.prompt.tokens, *tokens[:-1]]
        logits = self._read(seen, None, rows=len(tokens)).logits
        return float(logits[0, -len(tokens) :].float().log_softmax(-1)[range(len(tokens)), tokens].sum())

    def _open_model(self) -> Any:
        if self._model is None:
            raise engine_closed()
        return self._model

    def _set_up(self, request: Request) -> Setup:
        setup = super()._set_up(request)
        self._check_context(setup, 0)
        return setup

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
        if run.keeps_candidates:
            run.note_candidates(len(run.written), likeliest(logits[0], none_barred, CANDIDATES))
        if run.alternatives:
            run.note_alternatives(len(run.written), likeliest(logits[0], none_barred, run.alternatives))
        rows = propose(logits, none_barred, draw(logits.device), settings, SamplerTraits()).cpu()
        if rows.isnan().any():
            raise not_a_number()
        proposals = Proposals(*rows.numpy())
        return int(proposals.token[0]), float(proposals.confidence[0])

    def _logits(self, run: AutoregressiveRun) -> Tensor:
        tokens = run.prompt + run.written
        cache, run.cache = run.cache, None  # a pass that fails may leave it half written
        output = (
            self._begin(run, tokens) if cache is None else self._read(tokens[run.cached :], cache, rows=1)
        )
        run.cache, run.cached = output.get(self._cache_name), len(tokens)
        logits: Tensor = output.logits[:, -1].float()
        return logits

    def _begin(self, run: AutoregressiveRun, tokens: list[int]) -> Any:
        """The first pass, from what an earlier prompt has left."""
        if not (self._can_resume and (scope := run.reuse.scope)):
            return self._read(tokens, None, rows=1)
        marks, cache = np.array(tokens, dtype=np.int64), None
        if match := self.prefixes.find(scope, marks, len(tokens) - 1):
            cache = DynamicCache(config=self._open_model().config)
            for number, layer in enumerate(match.layers()):
                cache.update(*layer, number)
            run.reuse.note(match.length)
        output = self._read(tokens[match.length if match else 0 :], cache, rows=1)
        if snapshot := _snapshot_of(output.get(self._cache_name), len(tokens)):
            self.prefixes.keep(scope, marks, snapshot, match)
        return output

    def _read(self, tokens: list[int], cache: Any, rows: int) -> Any:
        """The output for the last `rows`. A mask takes memory for each pair, so a long text goes in parts."""
        starts = range(0, len(tokens) - rows + 1, _READ_AT_ONCE) if self._reads_in_parts else range(1)
        for start, stop in pairwise(starts):
            cache = self._pass(tokens[start:stop], cache, 1)[self._cache_name]
        return self._pass(tokens[starts[-1] :], cache, rows)

    def _pass(self, tokens: list[int], cache: Any, rows: int) -> Any:
        model, wanted = self._open_model(), {"use_cache": True, "logits_to_keep": rows}
        options = {name: value for name, value in wanted.items() if name in self._parameters}
        options |= {self._cache_name: cache} if self._cache_name else {}
        return model(input_ids=torch.tensor([tokens], device=model.device), **options)


def _snapshot_of(cache: Any, length: int) -> Snapshot | None:
    """None for a cache of a model's own kind, which may hold more than keys and values."""
    layers: list[Any] = cache.layers if type(cache) is DynamicCache else []
    kinds = DynamicLayer, DynamicSlidingWindowLayer
    if not (layers and all(type(layer) in kinds and layer.is_initialized for layer in layers)):
        return None
    is_whole = all(layer.keys.shape[2] == length for layer in layers)
    return Snapshot([(layer.keys, layer.values) for layer in layers], 0 if is_whole else length)
