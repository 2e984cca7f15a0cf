"""Which model a request gets, and the routes that list them."""

from time import time
from typing import Any

from fastapi import APIRouter
from fastapi import Request as HttpRequest

from playground.api.errors import NotReadyError
from playground.engines.base import KINDS, Kind
from playground.serving.backend import Backend
from playground.serving.registry import VISITOR, ModelChoice, UnknownModelError, caller_of


def choose_model(
    backend: Backend,
    http: HttpRequest,
    name: str | None,
    quantization: str | None = None,
    kind: Kind = "text",
    adapter: str | list[str] | None = None,
) -> ModelChoice:
    """Raises the 400, 404 or 503."""
    caller, registry = caller_of(http.scope), backend.registry
    needs_default = registry.find_served(name, kind) == registry.find_served(None, kind)
    if kind == "text" and needs_default and not (health := backend.health())["ok"]:
        raise NotReadyError(f"The model is not ready. {health['message']}")
    loaded = backend.describe(caller, ModelChoice(name, kind=kind)) if quantization else None
    choice = ModelChoice(name or None, quantization, kind)
    choice = registry.narrow_to_known(caller, choice, loaded.info.quantization if loaded else None)
    return choice if adapter is None else registry.with_known_adapters(caller, choice, adapter)


def models_router(backend: Backend) -> APIRouter:
    router, started = APIRouter(tags=["Models"]), int(time())

    def described() -> dict[str, dict[str, Any]]:
        models = {}
        for kind in KINDS:
            for public_id in backend.registry.served(kind):
                loaded = backend.describe(VISITOR, ModelChoice(public_id, kind=kind))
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
        if found := models.get(backend.registry.public_id(model)):
            return found
        message = f"The model {model!r:.200} is not served here. Served: {', '.join(models) or 'none yet'}."
        raise UnknownModelError(message, "model")

    return router
