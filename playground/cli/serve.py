from typing import Any

from playground.cli.flags import flags
from playground.serving.options import ServeOptions
from playground.settings.description import validate
from playground.settings.signatures import with_settings


@with_settings(flags(ServeOptions))
def serve(**given: Any) -> None:
    """Serve the page and the API. Each option can also be set as PLAYGROUND_<NAME>, or in .env."""
    options = validate(ServeOptions, given)

    from playground import launch

    launch.serve(options)
