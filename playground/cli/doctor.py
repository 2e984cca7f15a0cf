from typing import Annotated, Any

import typer

from playground.cli.flags import flags
from playground.errors import PlaygroundError
from playground.serving.options import ServeOptions
from playground.settings.description import validate
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.settings.signatures import with_settings

_OPTIONS = ("device", "dtype", "quantization")
_OF_A_MODEL = ("family", "adapter", "revision")


@with_settings({name: flags(LoadOptions)[name] for name in _OPTIONS + _OF_A_MODEL})
def doctor(
    model: Annotated[
        str | None, typer.Option(help="Test this text model's trained weights. It is downloaded if need be.")
    ] = None,
    **given: Any,
) -> None:
    """Check the hardware and the install, offline. It exits with 1 if something is wrong."""
    own = {name: value for name in _OF_A_MODEL if (value := given.pop(name, None))}
    if own and not model:
        raise PlaygroundError(f"{min(own)} belongs to one model. Name it with --model.", min(own))
    options = validate(LoadOptions, validate(ServeOptions, given).model_dump(include=set(_OPTIONS)) | own)
    if options.quantization in GGUF_TYPES and not model:
        message = f"doctor tests torch, and {options.quantization} runs on llama.cpp. Use quantization none."
        raise PlaygroundError(message, "quantization")

    from playground.engines.checkup import examine

    is_well = True
    for finding in examine(options, model):
        print(finding, flush=True)
        is_well &= not finding.is_a_fault
    raise typer.Exit(0 if is_well else 1)
