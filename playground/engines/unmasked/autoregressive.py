"""An ordinary causal language model, one token a frame, for the diffusion models to be raced against."""

from collections import Counter
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from playground.engines.base import ModelInfo, Request
from playground.engines.transcript import Transcript
from playground.engines.unmasked.in_process import InProcessEngine, TranscribedRun
from playground.engines.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.frames import Frame, Trace
from playground.sampling.propose import Proposals, propose
from playground.sampling.sampler import Sampler
from playground.settings import TextSettings

_CONTROLS = ("length", "temperature", "top_p", "top_k", "seed", "frequency_penalty", "early_stop", "stop")
_OPTIONS = {"use_cache": True, "logits_to_keep": 1}  # for the models that take them


class AutoregressiveRun(TranscribedRun):
    def __init__(self, trace: Trace, prompt: list[int], transcript: Transcript) -> None:
        super().__init__(trace, prompt, transcript)
        self.written: list[int] = []
        self.cache: Any = None  # of every token but the last


class AutoregressiveEngine(InProcessEngine[AutoregressiveRun]):
    steps_per_block = 1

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

    def _advance(self, run: AutoregressiveRun) -> Frame:
        position, (token, confidence) = len(run.written), self._next_token(run)
        run.written.append(token)
        run.transcript.commit(position, token, confidence, "next_token")
        return run.publish(position, settled=True)

    @torch.inference_mode()
    def _next_token(self, run: AutoregressiveRun) -> tuple[int, float]:
        logits, settings = self._logits(run), run.settings
        if settings.frequency_penalty and run.written:
            uses = Counter(run.written)
            logits[0, list(uses)] -= settings.frequency_penalty * logits.new_tensor(list(uses.values()))
        if settings.eos_penalty:
            logits[0, list(self._stop_ids)] -= settings.eos_penalty
        draw = np.random.default_rng([len(run.written), 0, settings.seed]).random(1, dtype=np.float32)
        none_barred = logits.new_empty(0, dtype=torch.long)
        rows = propose(
            logits, none_barred, torch.from_numpy(draw).to(logits.device), settings, Sampler()
        ).cpu()
        if rows.isnan().any():
            raise PlaygroundError("The model's output is not a number. Try dtype bfloat16 or float32.")
        proposals = Proposals(*rows.numpy())
        return int(proposals.token[0]), float(proposals.confidence[0])

    def _logits(self, run: AutoregressiveRun) -> Tensor:
        model = self._model
        unseen = run.prompt + run.written if run.cache is None else run.written[-1:]
        cache = {self._cache_name: run.cache} if self._cache_name else {}
        run.cache = None  # a pass that fails may leave it half written
        output = model(input_ids=torch.tensor([unseen], device=model.device), **cache, **self._options)
        run.cache = output.get(self._cache_name)
        logits: Tensor = output.logits[:, -1].float()
        return logits
