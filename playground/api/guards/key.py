"""One key for the routes, gradio_client and the page. Whatever is not listed as open is closed."""

import hmac
from threading import Event
from urllib.parse import parse_qs

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from playground.api.errors import BadKeyError, error_response
from playground.api.paths import route_path
from playground.bundled import asset

_OPEN = ("/health", "/healthz")
_CALLED_BY_LAUNCH = "/gradio_api/startup-events"


def _token(key: bytes) -> bytes:
    """Of one length whatever the key's, so that a comparison tells nothing. It is also the page's cookie."""
    return hmac.new(key, b"diffusion-playground", "sha256").hexdigest().encode()


class KeyGate:
    def __init__(self, app: ASGIApp, key: str, port: int, launched: Event) -> None:
        self._app, self._token, self._launched = app, _token(key.encode()), launched
        self._cookie = f"playground-key-{port}"  # browsers share cookies between a host's ports
        self._form = asset("unlock.html")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp
        if scope["type"] == "http" and (scope["method"], route_path(scope)) == ("POST", "/unlock"):
            app = await self._unlock(Request(scope, receive))
        elif (
            scope["type"] == "http" and route_path(scope) == "/unlock"
        ):  # reopened from the browser's history
            app = RedirectResponse("./", status_code=303)
        elif scope["type"] == "lifespan" or self._admits(HTTPConnection(scope)):
            app = self._app
        elif scope["type"] == "websocket":
            app = WebSocketClose(1008)
        elif route_path(scope) in ("/", "/docs") and scope["method"] != "POST":
            app = self._ask()
        else:
            app = error_response(BadKeyError("A valid key is needed. Send it as: Authorization: Bearer KEY."))
        await app(scope, receive, send)

    def _admits(self, connection: HTTPConnection) -> bool:
        path, headers = route_path(connection.scope), connection.headers
        if path in _OPEN or (path == _CALLED_BY_LAUNCH and not self._launched.is_set()):
            return True
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        keys = [bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
        tokens = [_token(key.encode("latin-1")) for key in keys]
        tokens.append(connection.cookies.get(self._cookie, "").encode())
        return any(hmac.compare_digest(token, self._token) for token in tokens)

    async def _unlock(self, request: Request) -> Response:
        try:
            fields = parse_qs((await request.body()).decode(errors="replace"), max_num_fields=8)
        except (ClientDisconnect, HTTPException, ValueError):
            fields = {}
        if not hmac.compare_digest(_token(fields.get("key", [""])[0].encode()), self._token):
            return self._ask("That is not the key.")
        response = RedirectResponse("./", status_code=303)
        secure = request.scope["scheme"] == "https"
        response.set_cookie(self._cookie, self._token.decode(), httponly=True, secure=secure, samesite="lax")
        return response

    def _ask(self, complaint: str = "") -> Response:
        return HTMLResponse(self._form.replace("$complaint", complaint), 401, {"WWW-Authenticate": "Bearer"})
