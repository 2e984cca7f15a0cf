"""Two runs of one prompt, computed one after the other so that each time is its own."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from playground import catalog
from playground.engines.base import Prompt
from playground.frames import Frame, Trace
from playground.settings.description import draw_seed
from playground.settings.loading import LoadOptions
from playground.traces.notebook import players


@dataclass(frozen=True)
class Comparison:
    left: Trace
    right: Trace

    @property
    def first_difference(self) -> int | None:
        """The first step at which the runs differ, or None if they agree throughout."""
        pairs = zip(self.left.frames, self.right.frames, strict=False)
        differing = next((left.step for left, right in pairs if _content(left) != _content(right)), None)
        shorter = min(self.left, self.right, key=lambda trace: len(trace.frames))
        if (
            differing is None
            and len(self.left.frames) != len(self.right.frames)
            and shorter.finish_reason != "cancelled"
        ):
            return len(shorter.frames)
        return differing

    @property
    def differing_positions(self) -> list[int]:
        """Where the final canvases read differently."""
        left, right = ([cell.piece for cell in trace.frames[-1].cells] for trace in (self.left, self.right))
        return [p for p in range(max(len(left), len(right))) if left[p : p + 1] != right[p : p + 1]]

    def _repr_html_(self) -> str:
        return players(self.left, self.right)


def _content(frame: Frame) -> Any:
    return frame.token_ids, frame.text, frame.delta.pictures


def sides(
    left: Mapping[str, Any], right: Mapping[str, Any], shared: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Each side's settings. They share a seed unless one has its own, so that luck is not what differs."""
    common = {"seed": draw_seed()} | {name: v for name, v in shared.items() if v is not None}
    return [common | dict(side) for side in (left, right)]


def compare(prompt: Prompt, left: Mapping[str, Any], right: Mapping[str, Any], **shared: Any) -> Comparison:
    """Each side takes `model`, the options of `load` and any setting; `shared` holds for both."""
    traces, holding = [], None
    with ExitStack() as loaded:
        for settings in sides(left, right, shared):
            wanted = {
                name: settings.pop(name) for name in ("model", *LoadOptions.model_fields) if name in settings
            }
            if wanted != holding:
                loaded.close()  # one model at a time
                engine, holding = loaded.enter_context(catalog.load(**wanted)), wanted
            traces.append(engine.generate(prompt, **settings))
    return Comparison(*traces)
