"""Whether the server can answer requests yet."""

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from playground.serving.backend import Backend


def health_router(backend: Backend) -> APIRouter:
    router = APIRouter(tags=["Server"])

    # Async, so that it never waits for a worker thread.
    @router.get("/health")
    @router.get("/healthz")
    async def health() -> JSONResponse:
        """200 once the default model has loaded, and 503 until then. It needs no key."""
        report = backend.health()
        return JSONResponse(report, status_code=200 if report["ok"] else 503)

    return router
