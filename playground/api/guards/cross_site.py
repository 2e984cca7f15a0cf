"""Refuses what another website has a browser send. CORS only hides the reply: a form is posted regardless."""

import os
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from playground.api.errors import error_response
from playground.serving.addresses import host_and_port

_ONLY_READ = ("GET", "HEAD", "OPTIONS")
# A sandboxed frame's origin is "null". Desktop apps and extensions have schemes of their own.
_WEBSITES = ("http:", "https:", "null")


class CrossSiteGate:
    def __init__(self, app: ASGIApp, allowed: Collection[str]) -> None:
        self._app, self._allowed = app, allowed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan" and scope.get("method") not in _ONLY_READ:
            headers = Headers(scope=scope)
            origin = headers.get("origin", "null")
            if origin not in self._allowed and is_from_another_site(headers):
                app = WebSocketClose(1008) if scope["type"] == "websocket" else _refusal(origin)
        await app(scope, receive, send)


def is_from_another_site(headers: Headers) -> bool:
    origin = headers.get("origin")
    if origin and not origin.lower().startswith(_WEBSITES):
        return False
    # The browser's own verdict holds behind any proxy, but it is sent only over HTTPS or to localhost.
    if verdict := headers.get("sec-fetch-site"):
        return verdict not in ("same-origin", "none")
    if not origin:
        return False
    forwarded = headers.get("x-forwarded-host", "").partition(",")[0].strip()
    own = (headers.get("host", ""), forwarded, os.getenv("GRADIO_ROOT_PATH", ""))
    host, port = host_and_port(origin)
    # Proxies often pass the host on without its port.
    return not host or not {(host, port), (host, None)} & set(map(host_and_port, own))


def _refusal(origin: str) -> ASGIApp:
    message = (
        f"Pages of {origin:.200} may not call this server. --cors-origin allows a site. "
        "If this is the server's own address, have the proxy pass on the Host header."
    )
    return error_response(HTTPException(403, message))
