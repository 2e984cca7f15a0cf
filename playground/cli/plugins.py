"""The --plugin flag of the commands that run a model in their own process."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from playground.sampling.plugins import PLUGIN_HELP, load_plugins

_FLAG = Annotated[list[str] | None, typer.Option("--plugin", help=PLUGIN_HELP, metavar="FILE")]


def with_plugins(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command, assigned=("__name__", "__doc__"))
    def run(plugin: list[str] | None, **arguments: Any) -> None:
        load_plugins(plugin or ())
        command(**arguments)

    signature = inspect.signature(command)
    flag = inspect.Parameter("plugin", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_FLAG)
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), flag])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | {"plugin": _FLAG}
    return run
