"""Decides who is calling. The owner has the link's token, or is the user who started the server."""

import asyncio
import hmac
import secrets
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from playground.api.guards.cross_site import is_from_another_site
from playground.api.paths import route_path
from playground.serving import space
from playground.serving.addresses import is_addressed_to_loopback
from playground.serving.options import ServeOptions
from playground.serving.peers import OwnConnections
from playground.serving.registry import CALLER, SHORTEST_SECRET, VISITOR_COOKIE, Caller

_CONNECTIONS_KEPT = 256


class OwnerToken:
    def __init__(self, given: str | None = None) -> None:
        self.value = given or secrets.token_urlsafe(24)
        self.cookie = hmac.new(self.value.encode(), b"owner", "sha256").hexdigest()
        self._for_one_use: str | None = None

    def for_one_use(self) -> str:
        """For a browser's command line, which other users of the machine can read."""
        self._for_one_use = secrets.token_urlsafe(24)
        return self._for_one_use

    def redeems(self, offered: str) -> bool:
        if self._for_one_use and _same(offered, self._for_one_use):
            self._for_one_use = None
            return True
        return _same(offered, self.value)


class OwnerGate:
    """It refuses nobody, and only notes the caller on the request."""

    def __init__(self, app: ASGIApp, token: OwnerToken, options: ServeOptions) -> None:
        self._app, self._token = app, token
        self._cookie = f"playground-owner-{options.port}"  # browsers share cookies between a host's ports
        self._own = OwnConnections() if options.on_loopback and not space.on_a_space() else None
        self._verdicts: dict[int, tuple[Any, bool]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            connection = HTTPConnection(scope)
            if (scope["method"], route_path(scope)) == ("GET", "/") and "token" in connection.query_params:
                app = self._follow_link(connection)
            else:
                is_owner = self._has_token(connection) or await self._is_same_user(connection)
                scope[CALLER] = Caller(is_owner, _identity(connection, is_owner))
        await app(scope, receive, send)

    def _follow_link(self, connection: HTTPConnection) -> Response:
        """The token moves into a cookie, and so leaves the address bar."""
        rest = connection.url.remove_query_params("token").query
        response = RedirectResponse("./" + f"?{rest}" * bool(rest), 303, {"Cache-Control": "no-store"})
        if self._token.redeems(connection.query_params["token"]):
            secure = connection.scope["scheme"] == "https"
            response.set_cookie(
                self._cookie, self._token.cookie, httponly=True, secure=secure, samesite="lax"
            )
        return response

    def _has_token(self, connection: HTTPConnection) -> bool:
        headers = connection.headers
        if _same(_bearer(headers), self._token.value):
            return True
        has_cookie = _same(connection.cookies.get(self._cookie, ""), self._token.cookie)
        return has_cookie and not is_from_another_site(headers)

    async def _is_same_user(self, connection: HTTPConnection) -> bool:
        scope = connection.scope
        client, server = scope.get("client"), scope.get("server")
        # Looking takes milliseconds, and no GET answers the owner in another way than a visitor.
        if (
            not (self._own and client and server)
            or scope["method"] == "GET"
            or _is_proxied(scope, connection.headers)
        ):
            return False
        # The server makes one such tuple for each connection. An equal one may be another user's.
        known, verdict = self._verdicts.get(client[1], (None, False))
        if known is not client:
            verdict = await asyncio.to_thread(self._own.has, tuple(client), tuple(server))
            if len(self._verdicts) >= _CONNECTIONS_KEPT:
                self._verdicts.clear()
            self._verdicts[client[1]] = client, verdict
        return verdict


def key_of(headers: Mapping[str, str]) -> str:
    return _bearer(headers) or headers.get("x-api-key", "")


def _bearer(headers: Mapping[str, str]) -> str:
    return headers.get("authorization", "").partition(" ")[2].strip()


def _identity(connection: HTTPConnection, is_owner: bool) -> str | None:
    """A visitor is known only by a secret. Many share an address, or a key such as "EMPTY"."""
    offered = key_of(connection.headers), connection.cookies.get(VISITOR_COOKIE, "")
    if not is_owner and max(map(len, offered)) < SHORTEST_SECRET:
        return None
    return sha256(ascii((is_owner, *offered)).encode()).hexdigest()


def _is_proxied(scope: Scope, headers: Mapping[str, str]) -> bool:
    """nginx adds no header by default, but it speaks HTTP 1.0, which no browser or client library does."""
    return scope.get("http_version") == "1.0" or not is_addressed_to_loopback(headers)


def _same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode(errors="replace"))
