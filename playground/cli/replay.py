import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from playground.cli.terminal import animate
from playground.errors import PlaygroundError
from playground.frames import Frame
from playground.traces.files import open_trace
from playground.traces.trace import Trace

_LONGEST_PAUSE = 5


def replay(
    file: Annotated[Path, typer.Argument(help="A trace saved as JSON or HTML.")],
    speed: Annotated[float, typer.Option(min=0.01, help="1 is the pace at which it was recorded.")] = 1,
) -> None:
    """Play a saved text run in the terminal, without a model. Into a pipe it prints the text."""
    trace = open_trace(file)
    if trace.kind != "text":
        raise PlaygroundError("This is a trace of images. Drop it on the page to play it.")
    if sys.stdout.isatty():
        animate(_paced(trace, speed), trace)
    else:
        print(trace.text)


def _paced(trace: Trace, speed: float) -> Iterator[Frame]:
    shown_at = 0.0
    for frame in trace.frames:
        time.sleep(min((frame.elapsed - shown_at) / speed, _LONGEST_PAUSE))
        shown_at = frame.elapsed
        yield frame
