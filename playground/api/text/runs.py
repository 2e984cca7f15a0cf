"""What the text routes share: from a body to its runs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fastapi import Request as HttpRequest

from playground.api.models import choose_model
from playground.api.runs import Runs
from playground.api.text.bodies import MAX_CHOICES, TextBody
from playground.api.text.fields import Fields
from playground.engines.base import Prompt, Request
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError
from playground.serving.service import Service
from playground.settings.description import MAX_SEED, draw_seed

Settings = dict[str, Any]


class TextCall:
    """Making one checks the body's settings, before any model is waited for."""

    def __init__(self, service: Service, http: HttpRequest, body: TextBody, alternatives: int = 0) -> None:
        self._service, self._http, self._alternatives = service, http, alternatives
        self.fields = Fields(body.model_extra or {})
        self._choice = choose_model(service, body.model, body.quantization)

    async def model(self) -> ModelDescription:
        return await Runs.describe(self._service, self._http, self._choice)

    async def settings(self) -> Settings:
        with self.fields.in_clients_words():
            return self.fields.settings(await self.model() if self.fields.need_model else None)

    async def begin(self, asked: Sequence[tuple[Prompt, Settings]], n: int = 1, raw: bool = False) -> Runs:
        """`n` runs for each prompt, the i-th with seed + i."""
        if len(asked) * n > MAX_CHOICES:
            message = f"n times the number of prompts may be up to {MAX_CHOICES}; got {len(asked) * n}."
            raise PlaygroundError(message, "n")
        first = asked[0][1].get("seed", self._service.caps.defaults.get("seed", draw_seed()))
        seeds = [{"seed": (first + i) % (MAX_SEED + 1)} for i in range(n)]
        request = partial(Request, raw=raw, ceiling=self.fields.ceiling, alternatives=self._alternatives)
        with self.fields.in_clients_words():
            requests = [
                request(prompt, settings | seed if n > 1 else settings)
                for prompt, settings in asked
                for seed in seeds
            ]
            return await Runs.begin(self._service, self._http, self._choice, requests)
