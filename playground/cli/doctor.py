from typing import Any

import typer

from playground.cli.flags import flags
from playground.errors import PlaygroundError
from playground.serving.options import ServeOptions
from playground.settings.description import validate
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.settings.signatures import with_settings

_OPTIONS = ("device", "dtype", "quantization")


@with_settings({name: flags(LoadOptions)[name] for name in _OPTIONS})
def doctor(**given: Any) -> None:
    """Check the hardware and the install, offline. It exits with 1 if something is wrong."""
    as_served = validate(ServeOptions, given)
    options = validate(LoadOptions, as_served.model_dump(include=set(_OPTIONS)))
    if options.quantization in GGUF_TYPES:
        message = f"doctor tests torch, and {options.quantization} runs on llama.cpp. Use quantization none."
        raise PlaygroundError(message, "quantization")

    from playground.engines.checkup import examine

    is_well = True
    for finding in examine(options):
        print(finding, flush=True)
        is_well &= not finding.is_a_fault
    raise typer.Exit(0 if is_well else 1)
