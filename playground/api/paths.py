"""A request's path, where a proxy serves the app under a prefix that it may or may not strip."""

from starlette.types import Scope


def route_path(scope: Scope) -> str:
    """Without the prefix."""
    path: str = scope.get("path", "")
    prefix = _prefix(scope)
    return path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path


def with_prefix(scope: Scope) -> Scope:
    """As ASGI wants it, with the prefix in the path. Starlette finds no static file otherwise."""
    return {**scope, "root_path": _prefix(scope), "path": _prefix(scope) + route_path(scope)}


def _prefix(scope: Scope) -> str:
    return str(scope.get("root_path", "")).rstrip("/")
