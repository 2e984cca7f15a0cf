"""Two runs of one prompt, computed one after the other so that each time is its own."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from playground import catalog
from playground.engines.base import Prompt
from playground.frames import Frame, Trace
from playground.settings.description import draw_seed
from playground.settings.images import PICTURES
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
        differing = next((left.step for left, right in pairs if not _agree(left, right)), None)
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


def _agree(left: Frame, right: Frame) -> bool:
    """Results are compared by their pixels, since a PNG also holds its settings."""
    if (left.token_ids, left.text) != (right.token_ids, right.text):
        return False
    return left.delta.pictures == right.delta.pictures or _pixels(left) == _pixels(right)


def _pixels(frame: Frame) -> list[tuple[tuple[int, int], bytes]]:
    return [(image.size, image.convert("RGB").tobytes()) for image in (*frame.samples, *frame.images)]


def differing_settings(comparison: Comparison) -> list[dict[str, Any]]:
    """For each side, the settings in which it differs from the other."""
    left, right = (
        {name: trace.made_with.get(name) or None for name in ("quantization", "adapter")} | trace.settings
        for trace in (comparison.left, comparison.right)
    )
    names = [name for name in left if name not in PICTURES and left[name] != right.get(name)]
    return [{name: side.get(name) for name in names} for side in (left, right)]


def sides(
    left: Mapping[str, Any], right: Mapping[str, Any], shared: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Each side's settings. They share a seed unless each has its own, so that luck is not what differs."""
    common, *own = (
        {name: v for name, v in given.items() if v is not None} for given in (shared, left, right)
    )
    seed = next((given["seed"] for given in (common, *own) if "seed" in given), draw_seed())
    return [{"seed": seed} | common | side for side in own]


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
