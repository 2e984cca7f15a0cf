"""Every router that the server mounts."""

from fastapi import APIRouter

from playground.api.handler import inference_router
from playground.api.health import health_router
from playground.api.images.routes import images_router
from playground.api.metrics import metrics_router
from playground.api.models import models_router
from playground.api.text.completions import completions_router
from playground.api.text.generate import generate_router
from playground.serving.service import Service


def routers(service: Service) -> list[APIRouter]:
    return [
        completions_router(service),
        generate_router(service),
        inference_router(service),
        images_router(service),
        models_router(service),
        health_router(service),
        metrics_router(service),
    ]
