"""Frames in a terminal."""

import re
from collections.abc import Iterable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from playground.frames import Frame
from playground.traces.trace import Trace

# A model's output must not be able to drive the terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNSURE = 0.5


def animate(frames: Iterable[Frame], trace: Trace) -> None:
    console = Console()
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for frame in frames:
            live.update(_canvas(frame), refresh=True)
    console.print(Text(_CONTROL_CHARACTERS.sub("", trace.text)), soft_wrap=True)
    usage, seconds = trace.usage, trace.frames[-1].elapsed
    figures = f"{usage.completion_tokens} tokens, {usage.forward_passes} passes, {seconds:.1f} s"
    Console(stderr=True).print(Text(f"{figures}, seed {trace.settings.seed}", style="dim"))


def print_as_committed(frames: Iterable[Frame]) -> None:
    for frame in frames:
        print(frame.delta.text, end="", flush=True)
    print()


def _canvas(frame: Frame) -> Text:
    canvas, changed = Text(), dict(frame.delta.cells)
    for position, cell in enumerate(frame.cells[: frame.delta.end]):
        piece = _CONTROL_CHARACTERS.sub("", cell.piece)
        if cell.state == "noise":
            canvas.append(" ░░░", "cyan" if position in range(*frame.delta.span) else "dim")
        elif cell.state == "given":
            canvas.append(piece)
        else:
            colour = "yellow" if (cell.confidence or 0) < _UNSURE else "blue"
            canvas.append(piece, f"{colour} reverse" if position in changed else colour)
    return canvas
