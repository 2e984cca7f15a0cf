import json
import sys
from typing import Annotated, Any

import typer

import playground
from playground.cli.flags import SaveFlag, check_save_flag, flags
from playground.cli.terminal import animate, print_as_committed
from playground.engines.base import Request
from playground.errors import PlaygroundError
from playground.settings.description import checked, validate
from playground.settings.loading import LoadOptions
from playground.settings.signatures import with_settings
from playground.settings.text import TextSettings


@with_settings(flags(TextSettings) | flags(LoadOptions))
def text(
    prompt: Annotated[
        str, typer.Argument(help="The prompt; - reads standard input. Optional with --canvas.")
    ] = "",
    model: Annotated[str | None, typer.Option(help="A hub id or a folder.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    save: SaveFlag = None,
    **settings: Any,
) -> None:
    """Generate text. It animates in a terminal, and prints plain text into a pipe."""
    holding = validate(LoadOptions, {name: settings.pop(name) for name in LoadOptions.model_fields})
    given = checked(TextSettings, settings)  # before standard input is waited for
    check_save_flag(save)
    request = Request(sys.stdin.read().removesuffix("\n") if prompt == "-" else prompt, given)
    engine = playground.load(model, **holding.model_dump())
    if engine.info.kind != "text":
        raise PlaygroundError(f"{model} makes images. Use the image command.", "model")
    run = engine.begin(request)
    frames = engine.frames(run)
    if as_json:
        *_, last = frames
        print(json.dumps(run.trace.summary() | {"token_ids": last.token_ids}))
    elif sys.stdout.isatty():
        animate(frames, run.trace)
    else:
        print_as_committed(frames)
    if save:
        run.trace.save(save)
