"""One flag for each setting."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from playground.atomic import check_writable
from playground.settings.description import Control, controls
from playground.traces.export import format_of

_ALIASES = {"quantization": ["--quant"]}
_METAVARS = {"integer": "N", "number": "X"}


SaveFlag = Annotated[
    Path | None, typer.Option(help="Save the run as .json, .html, .gif, .png or .svg.", metavar="FILE")
]


def check_save_flag(path: Path | None) -> None:
    if path:
        format_of(path)
        check_writable(path)


def flags(model: type[BaseModel]) -> dict[str, Any]:
    return {name: _flag(control) for name, control in controls(model).items()}


def _flag(control: Control) -> Any:
    name = control.name.replace("_", "-")
    if control.kind == "boolean":
        return Annotated[bool | None, typer.Option(f"--{name}/--no-{name}", help=control.help)]
    limited = control.choices or control.high is not None
    option = typer.Option(
        f"--{name}",
        *_ALIASES.get(control.name, []),
        help=f"{control.help} Takes {control.accepted}." if limited else control.help,
        metavar=_METAVARS.get(control.kind, "TEXT"),
    )
    # Values stay text here, so that they are checked, and refused, in the same words as everywhere else.
    return Annotated[list[str] | None, option] if control.kind == "array" else Annotated[str | None, option]
