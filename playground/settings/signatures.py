"""Spells out a function's `**settings`, for libraries that read signatures: Typer and Gradio."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def with_settings(annotations: Mapping[str, Any]) -> Callable[[Function], Function]:
    """Declare one optional parameter for each annotation, in place of the function's `*` and `**` ones."""

    def declare(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        added = [
            inspect.Parameter(
                name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=annotation
            )
            for name, annotation in annotations.items()
        ]
        function.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        function.__annotations__ |= annotations
        return function

    return declare
