"""Which model a request gets, and the routes that list them."""

from dataclasses import dataclass
from time import time
from typing import Any

from fastapi import APIRouter

from playground.api.errors import NotReadyError
from playground.engines.base import KINDS, Kind
from playground.serving.access import UnknownModelError
from playground.serving.service import Service


@dataclass(frozen=True)
class ModelChoice:
    name: str | None  # None is the default, which for images may not have been chosen yet
    quantization: str | None
    kind: Kind
    offered: bool


def choose_model(
    service: Service, name: str | None, quantization: str | None = None, kind: Kind = "text"
) -> ModelChoice:
    """An offered model, as it is offered, or as the page has loaded it for such a caller.

    Raises the 400, 404 or 503.
    """
    access, options = service.access, service.options
    locations = list(access.ids(kind).values())
    is_default = not name or access.location(name) in locations[:1]
    if kind == "text" and (is_default or not locations) and not (health := service.health())["ok"]:
        raise NotReadyError(f"The model is not ready. {health['message']}")
    used = service.quantizations_used(name, kind)
    offered = not name or access.location(name) in locations
    if used and not offered and quantization is None and options.quantization not in used:
        quantization = used[-1]
    if not options.allow_any_model and (quantization or options.quantization) not in used:
        if name and not used:
            access.check_offered(name, kind)
        loaded = service.describe(name, kind=kind)
        usual = options.quantization if offered or loaded else used[-1]
        held = loaded.info.quantization if loaded else usual  # a GGUF file has its own
        if quantization not in (None, held, usual):
            raise access.other_quantization(held)
        quantization = None
    return ModelChoice(name or None, quantization, kind, offered)


def models_router(service: Service) -> APIRouter:
    router, started = APIRouter(tags=["Models"]), int(time())

    def described() -> dict[str, dict[str, Any]]:
        models = {}
        for kind in KINDS:
            for public_id in service.access.ids(kind):
                loaded = service.describe(public_id, kind=kind)
                model = {"id": public_id, "object": "model", "created": started, "owned_by": "playground"}
                model |= {"kind": kind, "loaded": loaded is not None}
                if loaded and loaded.info.context:
                    model["max_model_len"] = loaded.info.context
                models[public_id] = model
        return models

    @router.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        """The served models, with the default first."""
        return {"object": "list", "data": list(described().values())}

    @router.get("/v1/models/{model:path}")
    async def retrieve_model(model: str) -> dict[str, Any]:
        models = described()
        if found := models.get(service.access.public_id(model)):
            return found
        message = f"The model {model!r:.200} is not served here. Served: {', '.join(models) or 'none yet'}."
        raise UnknownModelError(message, "model")

    return router
