"""What a request or a model is waiting for."""

from collections.abc import Callable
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


def format_bytes(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e6:.0f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"
