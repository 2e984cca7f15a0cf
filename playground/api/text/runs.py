"""What the text routes share: from a body to its runs."""

from collections.abc import Callable, Sequence
from typing import Any

from fastapi import Request as HttpRequest

from playground.api.models import choose_model
from playground.api.runs import Runs
from playground.api.text.bodies import MAX_CHOICES, TextBody
from playground.api.text.fields import Fields
from playground.engines.base import Prompt, Request
from playground.errors import PlaygroundError
from playground.serving.service import Service
from playground.settings.description import MAX_SEED, draw_seed

Settings = dict[str, Any]


async def begin_text(
    service: Service,
    http: HttpRequest,
    body: TextBody,
    prompts: Sequence[Prompt],
    n: int = 1,
    raw: bool = False,
    adjust: Callable[[Settings], Settings] = lambda settings: settings,
) -> Runs:
    """`n` runs for each prompt, the i-th with seed + i."""
    if len(prompts) * n > MAX_CHOICES:
        message = f"n times the number of prompts may be up to {MAX_CHOICES}; got {len(prompts) * n}."
        raise PlaygroundError(message, "n")
    fields = Fields(body.model_extra or {})
    choice = choose_model(service, body.model, body.quantization)
    with fields.in_clients_words():
        model = await Runs.describe(service, http, choice) if fields.need_model else None
        settings = adjust(fields.settings(model))
        choices = [settings]
        if n > 1:
            first = settings.get("seed", draw_seed())
            choices = [settings | {"seed": (first + i) % (MAX_SEED + 1)} for i in range(n)]
        requests = [Request(prompt, seeded, raw) for prompt in prompts for seeded in choices]
        return await Runs.begin(service, http, choice, requests)
