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
    adjust: Callable[[Settings], Settings] = dict,
) -> Runs:
    """`n` runs for each prompt, the i-th with seed + i."""
    if len(prompts) * n > MAX_CHOICES:
        message = f"n times the number of prompts may be up to {MAX_CHOICES}; got {len(prompts) * n}."
        raise PlaygroundError(message, "n")
    fields = Fields(body.model_extra or {})
    choice = choose_model(service, body.model, body.quantization)
    with fields.in_clients_words():
        engine = await Runs.engine(service, http, choice) if fields.need_engine else None
        settings = adjust(fields.settings(engine))
        seeds: list[Settings] = [{}]
        if n > 1:
            first = settings.get("seed", draw_seed())
            seeds = [{"seed": (first + i) % (MAX_SEED + 1)} for i in range(n)]
        requests = [Request(prompt, settings | seed, raw) for prompt in prompts for seed in seeds]
        return await Runs.begin(service, http, choice, requests)
