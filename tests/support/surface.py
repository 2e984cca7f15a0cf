"""What programs can rely on, as plain data: flags, routes, and the order of arguments."""

import inspect
from unittest.mock import patch

import typer
from gradio_client import Client

import playground
from playground import cli
from tests.support.clients import http
from tests.support.oracle import tiny

ENGINE_METHODS = ("stream", "generate", "fork", "inspect", "close")


def flags():
    apps = []
    with (
        patch.object(typer.Typer, "__call__", lambda app, *_, **__: apps.append(app)),
        patch("logging.getLogger"),
    ):
        cli.main()
    commands = typer.main.get_command(apps[0]).commands
    return {
        name: sorted(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))
        for name, command in commands.items()
    }


def routes(server):
    paths = http.get(server.url + "openapi.json").json()["paths"]
    return {path: sorted(methods) for path, methods in paths.items()}


def endpoints(server):
    client = Client(server.url, verbose=False, analytics_enabled=False)
    named = client.view_api(print_info=False, return_format="dict")["named_endpoints"]
    return {name: [p["parameter_name"] for p in endpoint["parameters"]] for name, endpoint in named.items()}


def signatures():
    """The arguments that may be passed by position, and apart from them all that have a name."""
    callables = {name: getattr(playground, name) for name in playground.__all__}
    callables |= {f"engine.{name}": getattr(tiny("llada"), name) for name in ENGINE_METHODS}
    described = {}
    for name, function in callables.items():
        parameters = inspect.signature(function).parameters.values()
        described[name] = {
            "positional": [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD],
            "named": sorted(
                p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
            ),
        }
    return described
