"""What text and image models share when their layers are compiled."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from playground.errors import short_cause


def own_copy(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled code is filed under a function's code object, with a limit. So each model gets a copy."""
    return FunctionType(function.__code__.replace(), function.__globals__)


def failed_path_notice(step_path: str, error: Exception) -> str:
    return f"Steps are slower than this card allows, since {step_path} failed: {short_cause(error)}."
