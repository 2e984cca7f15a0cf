"""What the text routes share: from a body to its runs."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from fastapi import Request as HttpRequest

from playground.api.models import choose_model
from playground.api.runs import Runs
from playground.api.text.bodies import MAX_CHOICES, ChatBody, CompletionBody, TextBody
from playground.api.text.fields import Fields
from playground.engines.base import Prompt, Request
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError
from playground.serving.backend import Backend
from playground.settings.description import MAX_SEED, draw_seed

GivenSettings = dict[str, Any]


class TextCall:
    """Making one checks the body's settings, before any model is waited for."""

    def __init__(self, backend: Backend, http: HttpRequest, body: TextBody, alternatives: int = 0) -> None:
        self._backend, self._http, self._alternatives = backend, http, alternatives
        self.fields = Fields(body.model_extra or {})
        self._choice = choose_model(backend, http, body.model, body.quantization, adapter=body.adapter)

    @classmethod
    async def checked(cls, backend: Backend, http: HttpRequest, body: ChatBody | CompletionBody) -> Self:
        # Without a stream, diffusing asks for the finished text, which is what the plain reply holds.
        if body.frames and not body.stream:
            raise PlaygroundError("frames are sent only in a stream. Add stream: true.", "frames")
        call = cls(backend, http, body, body.alternatives or 0)
        if body.alternatives is not None and not (await call.model()).info.gives_confidence:
            raise PlaygroundError("This model's runner does not report logprobs. Leave it out.", "logprobs")
        return call

    async def model(self) -> ModelDescription:
        return await Runs.describe(self._backend, self._http, self._choice)

    async def settings(self) -> GivenSettings:
        with self.fields.in_clients_words():
            return self.fields.settings(await self.model() if self.fields.need_model else None)

    async def begin(
        self, asked: Sequence[tuple[Prompt, GivenSettings]], n: int = 1, raw: bool = False
    ) -> Runs:
        """`n` runs for each prompt, the i-th with seed + i."""
        if len(asked) * n > MAX_CHOICES:
            message = f"n times the number of prompts may be up to {MAX_CHOICES}; got {len(asked) * n}."
            raise PlaygroundError(message, "n")
        first = asked[0][1].get("seed", self._backend.caps.defaults.get("seed", draw_seed()))
        seeds = [{"seed": (first + i) % (MAX_SEED + 1)} for i in range(n)]
        request = partial(Request, raw=raw, ceiling=self.fields.ceiling, alternatives=self._alternatives)
        with self.fields.in_clients_words():
            requests = [
                request(prompt, settings | seed if n > 1 else settings)
                for prompt, settings in asked
                for seed in seeds
            ]
        return await self.submit(requests)

    async def submit(self, requests: Sequence[Request]) -> Runs:
        with self.fields.in_clients_words():
            return await Runs.begin(self._backend, self._http, self._choice, requests)
