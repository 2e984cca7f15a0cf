"""Puts the routes, and the guards that cover the page too, in front of Gradio."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from threading import Event
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from playground.api.errors import ErrorReply, answer_errors
from playground.api.guards.body_limit import BodyLimit
from playground.api.guards.collector_pause import pausing_the_collector
from playground.api.guards.cross_site import CrossSiteGate
from playground.api.guards.key import KeyGate
from playground.api.guards.owner import OwnerGate, OwnerToken
from playground.api.guards.upload_quota import UploadQuota
from playground.api.paths import route_path, with_prefix
from playground.api.routes import routers
from playground.serving import space
from playground.serving.backend import Backend


def build_api(backend: Backend) -> FastAPI:
    api = FastAPIOffline(  # its OpenAPI page asks no other host for anything
        title="Diffusion Playground",
        summary="OpenAI's routes for diffusion models, with each step's frame one flag away.",
        version="1",
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": ErrorReply}, "5XX": {"model": ErrorReply}},
        # KeyGate checks the key. This only tells the OpenAPI page of it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if backend.options.api_key else [],
    )
    answer_errors(api)
    for router in routers(backend):
        api.include_router(router)
    return api


def front_door(
    backend: Backend, token: OwnerToken, launched: Event
) -> Callable[[Any], AbstractAsyncContextManager[None]]:
    """A lifespan for Gradio's app, which runs before the port opens.

    Middleware passed to `launch` would sit inside Gradio's own CORS layer, which admits every origin
    on a public address. So the finished stack is wrapped instead.
    """
    api, options = build_api(backend), backend.options
    origins = [origin.rstrip("/").lower() for origin in options.cors_origin]
    # A Space without a key is there for anyone to call, from any site.
    open_to_all_sites = "*" in origins or (space.on_a_space() and not options.api_key)

    @asynccontextmanager
    async def lifespan(page: Any) -> AsyncIterator[None]:
        gradio = pausing_the_collector(_without_cors(page.middleware_stack))
        app = _dispatch(api, _in_gradios_context(api, page.get_blocks()), gradio)
        if options.api_key:
            app = KeyGate(app, options.api_key, options.port, launched)
        app = BodyLimit(OwnerGate(UploadQuota(app), token, options))
        if not open_to_all_sites:
            app = CrossSiteGate(app, origins)
        if origins:
            app = CORSMiddleware(app, origins, ["*"], ["*"], expose_headers=["Retry-After"])
        page.middleware_stack = app
        yield

    return lifespan


def _dispatch(api: FastAPI, routes: ASGIApp, page: ASGIApp) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        path, whole = route_path(scope), with_prefix(scope)
        is_the_page = path == "/" and scope.get("method") != "POST"
        ours = (
            scope["type"] == "http"
            and not is_the_page
            and (
                f"{path}/".startswith("/v1/")
                or any(route.matches(whole)[0] is not Match.NONE for route in api.routes)
            )
        )
        await (routes(whole, receive, send) if ours else page(scope, receive, send))

    return app


def _in_gradios_context(api: ASGIApp, page: Any) -> ASGIApp:
    """ZeroGPU reads from there whose quota to use. Gradio sets it only for its own events."""
    import gradio as gr
    from gradio.context import LocalContext

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        LocalContext.request.set(gr.Request(Request(scope)))
        LocalContext.blocks.set(page)  # by which the forked process finds the server's sockets, to close them
        await api(scope, receive, send)

    return app


def _without_cors(page: ASGIApp) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_closed(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = message.get("headers", [])
                message["headers"] = [h for h in headers if not h[0].lower().startswith(b"access-control-")]
            await send(message)

        await page(scope, receive, send_closed)

    return app
