"""Who an event of the page comes from, and whose history it belongs to."""

from hashlib import sha256

from gradio.context import LocalContext

from playground.serving import space
from playground.serving.registry import SHORTEST_SECRET, VISITOR, VISITOR_COOKIE, Caller, caller_of
from playground.traces.history.room import OWNER

_KEPT = "Your runs are kept on this server, where its owner can read them. History lets you delete them."
_LINK = "If you started it, open the link with a token from its log, to get your history and any model."


def caller() -> Caller:
    """Outside an event, the page is being built for everyone to see."""
    request = LocalContext.request.get(None)
    return caller_of(request.request.scope) if request and request.request else VISITOR


def visitor() -> str:
    """The owner has one history in all browsers. Others are known by a cookie, or else until a reload."""
    if caller().is_owner:
        return OWNER
    request = LocalContext.request.get(None)
    assert request, "a history is used only within an event"
    secret = dict(request.cookies).get(VISITOR_COOKIE, "")
    secret = secret if len(secret) >= SHORTEST_SECRET else f"page {request.session_hash}"
    return sha256(secret.encode(errors="replace")).hexdigest()


def visitors_notice(keeps_runs: bool) -> str:
    """Empty for the owner."""
    if caller().is_owner:
        return ""
    said = [_KEPT] * keeps_runs
    return " ".join(said if space.on_a_space() else ["You are a visitor on this server.", *said, _LINK])
