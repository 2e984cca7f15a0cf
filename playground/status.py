"""What a request or a model is waiting for."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Status:
    stage: Literal["downloading", "loading", "queued", "running"]
    message: str
    fraction: float | None = None


Progress = Callable[[Status], None]


def ignore_progress(status: Status) -> None:
    pass


def log_to_stderr() -> None:
    log = logging.getLogger("playground")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False


def format_bytes(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.1f} GB"
    if count >= 1e6:
        return f"{count / 1e6:.0f} MB"
    return f"{count / 1e3:.0f} kB" if count >= 1e3 else f"{count:.0f} bytes"


@contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[str, int, int], None]]:
    """Gives a function that takes a message and the numbers done and in all. A pipe gets no bar."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    message = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(20), progress.TimeElapsedColumn(), message
    hidden = not (shown and (console.is_terminal or console.is_jupyter))
    with progress.Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("Starting")
        yield lambda text, done, total: bar.update(task, description=text, completed=done, total=total)
