"""Whose history an event of the page belongs to."""

from hashlib import sha256

from gradio.context import LocalContext

from playground.serving.service import Service
from playground.traces.history.store import OWNER

_COOKIE = "playground-visitor"  # assets/visit.js sets it
_SHORTEST_SECRET = 16


def visitor(service: Service) -> str:
    """The owner is one visitor in all browsers. Others are known by a cookie, or else until a reload."""
    request = LocalContext.request.get(None)
    if request is None or service.access.caller_is_owner:
        return OWNER
    secret = dict(request.cookies).get(_COOKIE, "")
    secret = secret if len(secret) >= _SHORTEST_SECRET else f"page {request.session_hash}"
    return sha256(secret.encode(errors="replace")).hexdigest()
