"""Every router that the server mounts."""

from fastapi import APIRouter

from playground.api.anthropic.routes import anthropic_router
from playground.api.decisions import decisions_router
from playground.api.handler import inference_router
from playground.api.health import health_router
from playground.api.images.routes import images_router
from playground.api.metrics import metrics_router
from playground.api.models import models_router
from playground.api.responses.routes import responses_router
from playground.api.text.completions import completions_router
from playground.api.text.generate import generate_router
from playground.serving.backend import Backend


def routers(backend: Backend) -> list[APIRouter]:
    return [
        completions_router(backend),
        responses_router(backend),
        anthropic_router(backend),
        decisions_router(backend),
        generate_router(backend),
        inference_router(backend),
        images_router(backend),
        models_router(backend),
        health_router(backend),
        metrics_router(backend),
    ]
