"""The command line. Heavy imports wait until a command needs them, so that --help is quick."""

import sys

import typer

from playground import process
from playground.cli.convert import convert
from playground.cli.doctor import doctor
from playground.cli.image import image
from playground.cli.models import models
from playground.cli.plugins import with_plugins
from playground.cli.replay import replay
from playground.cli.serve import serve
from playground.cli.sweep import sweep
from playground.cli.text import text
from playground.errors import PlaygroundError
from playground.status import log_to_stderr

COMMANDS = (
    serve,
    with_plugins(text),
    with_plugins(image),
    with_plugins(sweep),
    replay,
    convert,
    models,
    doctor,
)


def main() -> None:
    app = typer.Typer(
        help="Watch, steer and serve diffusion models. Without a command, it serves.",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in COMMANDS:
        app.command()(command)
    arguments = sys.argv[1:]
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help")):
        arguments.insert(0, "serve")

    log_to_stderr()
    process.prepare_for_models()
    try:
        app(arguments, prog_name="diffusion-playground")
    except PlaygroundError as error:
        sys.exit(f"Error: {error}")
