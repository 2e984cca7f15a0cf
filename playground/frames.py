"""What a run produces: one frame a step, stored as deltas in a trace."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from playground import data_uris

if TYPE_CHECKING:
    from PIL.Image import Image

State = Literal["given", "noise", "draft", "final"]
Rule = str  # what wrote a token: one of these, or a named rule
BUILT_IN_RULES = (
    *("given", "quota", "threshold", "entropy_bound", "edit", "next_token"),
    *("opener", "verified", "corrected", "step_limit", "forced", "unused"),
)
Alternatives = tuple[tuple[str, float], ...]  # the likeliest tokens at a commit, with their probabilities
FinishReason = Literal["stop", "length", "cancelled"]


class Record(dict[str, Any]):
    """A dict whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Cell(NamedTuple):
    """One position of the canvas."""

    token_id: int
    state: State
    piece: str = ""  # whole characters only: a split character shows in the cell that completes it
    confidence: float | None = None  # of the token; for noise, of the guess, to one decimal
    guess: str | None = None
    rule: Rule | None = None
    marker: str | None = None  # the spelling of a special token, whose piece is empty


class Pictures(NamedTuple):
    """What one step of an image run shows, as data URIs, one for each image of the run."""

    samples: tuple[str, ...] = ()  # the noisy sample
    images: tuple[str, ...] = ()  # the guess at the clean picture; in the last frame, the result as PNG
    blurred: bool = False  # the model's safety checker has not passed them all


@dataclass(frozen=True, slots=True)
class Delta:
    """What one step changed. Step 0 lists every cell."""

    step: int
    block: int = 0
    elapsed: float = 0.0
    cells: tuple[tuple[int, Cell], ...] = ()
    text: str = ""
    reasoning: str = ""
    span: tuple[int, int] = (0, 0)  # the block's first position, and the one after its last
    end: int | None = None  # where the answer stops, once a stop is known
    forward_passes: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0  # of the prompt, which earlier runs had computed
    finish_reason: FinishReason | None = None
    pictures: Pictures | None = None
    noise: float | None = None  # its share of an image run's sample, from 1 for pure noise to 0
    unblurred: tuple[Pictures, ...] = ()  # replaces the earlier steps' pictures, once the result has passed
    warnings: tuple[str, ...] = ()
    steered: bool = False  # a fork's edits, which cost no pass; text and reasoning start over with this frame
    alternatives: tuple[tuple[int, Alternatives], ...] = ()  # by position, for a request that asks for them
    candidates: tuple[tuple[int, Alternatives], ...] = ()  # the same, as the inspector measures them
    seed: int | None = None  # the one that a fork draws from, from this frame on
    findings: tuple[dict[str, Any], ...] = ()  # what a study has found in this step


class _GrowingText:
    """Its pieces are joined only when it is read, since joining at each step takes quadratic time."""

    def __init__(self) -> None:
        self.length = 0
        self._pieces: list[str] = []
        self._joined = 0, ""  # how many pieces, and their text: one value, so that threads may share it

    def add(self, piece: str) -> None:
        if piece:
            self._pieces.append(piece)
            self.length += len(piece)

    def first(self, length: int) -> str:
        count, text = self._joined
        if len(text) < length:
            new = self._pieces[count:]
            text += "".join(new)
            self._joined = count + len(new), text
        return text[:length]


class _Texts:
    def __init__(self) -> None:
        self.text, self.reasoning = _GrowingText(), _GrowingText()


class _History:
    """The deltas so far, indexed by position. It is only appended to, so other threads may read it."""

    def __init__(self) -> None:
        self._versions: list[list[tuple[int, Cell]]] = []
        self._texts = _Texts()

    def record(self, delta: Delta) -> Frame:
        for position, cell in delta.cells:
            if position == len(self._versions):
                self._versions.append([])
            self._versions[position].append((delta.step, cell))
        texts = self._texts = _Texts() if delta.steered else self._texts
        texts.text.add(delta.text)
        texts.reasoning.add(delta.reasoning)
        return Frame(
            delta, self._versions, texts, len(self._versions), texts.text.length, texts.reasoning.length
        )


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Frame:
    """The state of a run after one step. Step 0 is the start, before any pass."""

    delta: Delta
    _versions: list[list[tuple[int, Cell]]]
    _texts: _Texts
    _cell_count: int
    _text_length: int
    _reasoning_length: int

    @property
    def step(self) -> int:
        return self.delta.step

    @property
    def block(self) -> int:
        return self.delta.block

    @property
    def elapsed(self) -> float:
        """Seconds since the first step began."""
        return self.delta.elapsed

    @property
    def text(self) -> str:
        """The committed start of the answer. It only grows, unless a fork edits it."""
        return self._texts.text.first(self._text_length)

    @property
    def reasoning(self) -> str:
        return self._texts.reasoning.first(self._reasoning_length)

    @property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(
            versions[bisect_right(versions, self.step, key=itemgetter(0)) - 1][1]
            for versions in self._versions[: self._cell_count]
        )

    @property
    def token_ids(self) -> list[int]:
        """The canvas without the prompt, with the mask id at noise."""
        return [cell.token_id for cell in self.cells]

    @property
    def images(self) -> list[Image]:
        """The model's guess at each clean picture. In the last frame, the results."""
        return [data_uris.to_image(uri) for uri in (self.delta.pictures or Pictures()).images]

    @property
    def noise(self) -> float | None:
        """Its share of the samples, from 1 for pure noise to 0."""
        return self.delta.noise

    @property
    def samples(self) -> list[Image]:
        """The noisy samples after this step."""
        return [data_uris.to_image(uri) for uri in (self.delta.pictures or Pictures()).samples]

    def to_dict(self) -> dict[str, Any]:
        if pictures := self.delta.pictures:
            listed = {"samples": list(pictures.samples), "images": list(pictures.images)}
            about = {"step": self.step, "elapsed": self.elapsed, "noise": self.noise}
            return about | listed | {"blurred": pictures.blurred}
        cells = self.cells
        return {
            "step": self.step,
            "block": self.block,
            "elapsed": self.elapsed,
            "text": self.text,
            "reasoning": self.reasoning,
            "cells": [cell._asdict() for cell in cells],
            "token_ids": [cell.token_id for cell in cells],
        }

    def __repr__(self) -> str:
        return f"Frame(step={self.step}, block={self.block}, text={self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # A frame travels as a snapshot, so that it does not drag the whole run along.
        whole = replace(
            self.delta, cells=tuple(enumerate(self.cells)), text=self.text, reasoning=self.reasoning
        )
        return _lone_frame, (whole, self.delta)


def _lone_frame(whole: Delta, delta: Delta) -> Frame:
    return replace(_History().record(whole), delta=delta)


def edit_between(before: Frame, steered: Delta) -> dict[str, Any]:
    """The arguments with which `fork` gets from a frame to the steered one after it."""
    ids, cells = dict(enumerate(before.token_ids)), dict(steered.cells if steered.steered else ())
    pinned = (p for p, cell in cells.items() if cell.rule == "given" or cell.token_id != ids.get(p))
    return {
        "step": before.step,
        "pin": {p: cells[p].token_id for p in pinned if cells[p].state != "noise"},
        "remask": [position for position, cell in cells.items() if cell.state == "noise"],
    } | ({} if steered.seed is None else {"seed": steered.seed})


class RunRecord:
    """The frames of one run, with what is needed to repeat it. A `Trace` is one that can save itself."""

    def __init__(
        self,
        model: str,
        prompt: Any,
        settings: Mapping[str, Any],
        prompt_tokens: int,
        deltas: Iterable[Delta],
    ) -> None:
        self.model = model
        self.prompt = prompt
        self.settings = Record(settings)
        self.made_with = Record()  # the model's revision, precision and so on
        self.frames: list[Frame] = []
        self.finish_reason: FinishReason | None = None
        self.prompt_tokens = prompt_tokens
        self._history = _History()
        for delta in deltas:
            self.append(delta)

    def append(self, delta: Delta) -> Frame:
        for step, pictures in enumerate(delta.unblurred):
            earlier = self.frames[step]
            self.frames[step] = replace(earlier, delta=replace(earlier.delta, pictures=pictures))
        frame = self._history.record(delta)
        self.frames.append(frame)
        self.finish_reason = delta.finish_reason
        return frame

    @property
    def text(self) -> str:
        return self.frames[-1].text

    @property
    def reasoning(self) -> str:
        return self.frames[-1].reasoning

    @property
    def images(self) -> list[Image]:
        return self.frames[-1].images

    @property
    def warnings(self) -> list[str]:
        return [warning for frame in self.frames for warning in frame.delta.warnings]

    @property
    def findings(self) -> list[Record]:
        return [Record(found) for frame in self.frames for found in frame.delta.findings]

    @property
    def edits(self) -> list[dict[str, Any]]:
        """What forks have changed by hand, in order, as the arguments with which `fork` repeats it."""
        return [
            edit_between(before, frame.delta)
            for before, frame in pairwise(self.frames)
            if frame.delta.steered or frame.delta.seed is not None
        ]

    @property
    def kind(self) -> Literal["text", "image"]:
        return "text" if self.frames[0].delta.pictures is None else "image"

    @property
    def usage(self) -> Record:
        last = self.frames[-1].delta
        return Record(
            prompt_tokens=self.prompt_tokens,
            completion_tokens=last.completion_tokens,
            forward_passes=last.forward_passes,
            cached_tokens=last.cached_tokens,
        )

    def summary(self) -> dict[str, Any]:
        """The result as plain data, without the frames."""
        return {
            "model": self.model,
            "text": self.text,
            "reasoning": self.reasoning,
            "finish_reason": self.finish_reason,
            "usage": dict(self.usage),
            "settings": dict(self.settings),
            "elapsed": self.frames[-1].elapsed,
        } | ({"warning": " ".join(self.warnings)} if self.warnings else {})

    def to_records(self) -> list[dict[str, Any]]:
        """A row for each change of a cell, as `pandas.DataFrame` takes them. Step 0 lists every cell."""
        return [
            {"step": frame.step, "block": frame.block, "elapsed": frame.elapsed, "position": position}
            | cell._asdict()
            for frame in self.frames
            for position, cell in frame.delta.cells
        ]

    def __repr__(self) -> str:
        return f"Trace(frames={len(self.frames)}, finish_reason={self.finish_reason!r}, text={self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        deltas = [frame.delta for frame in self.frames]
        arguments = (self.model, self.prompt, self.settings, self.prompt_tokens, deltas)
        return type(self), arguments, {"finish_reason": self.finish_reason, "made_with": self.made_with}
