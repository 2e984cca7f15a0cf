"""Two runs, computed one after the other so that each time is its own."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from playground.atomic import write_atomically
from playground.engines.base import Prompt
from playground.errors import PlaygroundError
from playground.frames import Frame
from playground.loading import load
from playground.models.spec import Source
from playground.settings.adapters import Adapter
from playground.settings.description import draw_seed
from playground.settings.images import PICTURES
from playground.settings.loading import LoadOptions
from playground.traces.export import notebook_players, pair_as_html
from playground.traces.trace import Trace, as_trace


@dataclass(frozen=True)
class Comparison:
    left: Trace
    right: Trace

    def __post_init__(self) -> None:
        for side in (self.left, self.right):
            as_trace(side)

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

    def export(self, file_format: str) -> bytes:
        """A PNG has the results of two image runs. Each side is headed by what sets it apart."""
        from playground.traces import gif, sheets

        both, labels = [self.left, self.right], labels_of(self)
        if self.left.kind != self.right.kind:
            raise PlaygroundError("A text and a picture cannot be saved together. Save each run by itself.")
        if file_format == "html":
            return pair_as_html(both, labels).encode()
        if file_format == "gif":
            return gif.side_by_side(both, labels)
        if (file_format, self.left.kind) == ("png", "image"):
            return sheets.runs_as_png(both, labels)
        raise PlaygroundError(
            f"A comparison is saved as .html or .gif, or its pictures as .png; got .{file_format}."
        )

    def save(self, path: str | PathLike[str]) -> None:
        write_atomically(path, self.export(Path(path).suffix.lower().removeprefix(".")))

    def _repr_html_(self) -> str:
        return notebook_players(self.left, self.right)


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


def labels_of(comparison: Comparison) -> list[str]:
    """For each side, what sets it apart. A fork's record is too long to show, so its steps stand for it."""
    both, labels = (comparison.left, comparison.right), []
    for trace, settings in zip(both, differing_settings(comparison), strict=True):
        forks = settings.pop("until", None)
        parts = [Source.parse(trace.model).last_part] if both[0].model != both[1].model else []
        parts += (
            [f"{trace.prompt:.200}"] if trace.kind == "image" and both[0].prompt != both[1].prompt else []
        )
        if settings.get("adapter"):
            settings["adapter"] = " ".join(
                f"{one.stem}:{one.weight:g}" for one in map(Adapter.parse, settings["adapter"])
            )
        parts += [f"{name}={value!s:.40}" for name, value in settings.items()]
        parts += [f"forked at step {' and '.join(forks)}"] if forks else []
        labels.append(", ".join(parts) or "The same settings")
    return labels


def sides(
    left: Mapping[str, Any], right: Mapping[str, Any], shared: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Each side's settings. They share a seed unless each has its own, so that luck is not what differs."""
    for name, side in (("left", left), ("right", right)):
        if not isinstance(side, Mapping):
            raise PlaygroundError(f'{name} must be settings, such as {{"steps": 8}}; got {side!r:.80}.', name)
    common, *own = (
        {name: v for name, v in given.items() if v is not None} for given in (shared, left, right)
    )
    seed = next((given["seed"] for given in (common, *own) if "seed" in given), draw_seed())
    return [{"seed": seed} | common | side for side in own]


def compare(prompt: Prompt, left: Mapping[str, Any], right: Mapping[str, Any], **shared: Any) -> Comparison:
    """Each side takes `model`, `prompt`, the options of `load` and any setting; `shared` holds for both."""
    traces, holding = [], None
    with ExitStack() as loaded:
        for settings in sides(left, right, shared):
            wanted = {
                name: settings.pop(name) for name in ("model", *LoadOptions.model_fields) if name in settings
            }
            if wanted != holding:
                loaded.close()  # one model at a time
                engine, holding = loaded.enter_context(load(**wanted)), wanted
                engine.keep_prompts_within(0)  # or the second run would have a head start
            traces.append(engine.generate(settings.pop("prompt", prompt), **settings))
    return Comparison(*traces)
