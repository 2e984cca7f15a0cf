import json
from dataclasses import asdict
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table

from playground.cli.flags import flags
from playground.models.catalogue import KNOWN_IMAGE_MODELS, KNOWN_MODELS
from playground.models.spec import ModelSpec
from playground.settings.description import validate
from playground.settings.loading import LoadOptions
from playground.settings.signatures import with_settings
from playground.status import format_bytes


@with_settings({name: flags(LoadOptions)[name] for name in ("device", "dtype", "quantization")})
def models(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False, **holding: Any
) -> None:
    """List the known models, with the memory that each needs here. Others of these families load too."""
    from playground.models.outlook import outlook_of

    options = validate(LoadOptions, holding)
    rows = [(model, outlook_of(ModelSpec.parse(model.name, options), "text")) for model in KNOWN_MODELS]
    rows += [
        (model, outlook_of(ModelSpec.parse(model.name, options), "image")) for model in KNOWN_IMAGE_MODELS
    ]
    if as_json:
        print(json.dumps([asdict(model) | asdict(outlook) for model, outlook in rows], indent=2))
        return
    sizes = (Column(title, justify="right", no_wrap=True) for title in ("Size", "Memory"))
    table = Table(Column("Model", no_wrap=True), "Family", "Use", *sizes, "Fits", "Cached", box=None)
    for model, outlook in rows:
        size, memory = _count(model.parameters), format_bytes(outlook.bytes_needed or 0)
        fits = "yes" if outlook.fits else f"as {outlook.fits_with}" if outlook.fits_with else "no"
        table.add_row(model.name, model.family, model.use, size, memory, fits, "yes" * outlook.cached)
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)


def _count(parameters: float) -> str:
    return f"{parameters / 1e9:.2g}B" if parameters >= 1e7 else f"{parameters / 1e6:.2g}M"
