"""A text run, and the deltas that tell of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from playground.engines.base import Run
from playground.engines.text.prompts import EncodedPrompt, Hole
from playground.engines.text.transcript import Transcribe
from playground.frames import Alternatives, Cell, Delta, FinishReason
from playground.sampling.constraints.guide import Guide
from playground.sampling.denoiser import Reuse
from playground.settings.text import TextSettings
from playground.traces.trace import Trace

NO_TOKEN = -1  # the id of a cell that holds no token, where the masked families have their mask's
EMPTY = Cell(NO_TOKEN, "noise")


@dataclass(frozen=True)
class Setup:
    """A request that has been read and resolved: all that its run starts from."""

    trace: Trace  # still without frames
    settings: TextSettings
    prompt: EncodedPrompt
    cells: Sequence[Cell]
    transcribe: Transcribe
    loose_text: Mapping[int, str] = field(default_factory=dict)  # as `ParsedCanvas` has it
    guide: Guide | None = None
    ranged_holes: Sequence[Hole] = ()  # those whose length the model chooses
    reuse: Reuse = field(default_factory=Reuse)

    @property
    def word_starts(self) -> frozenset[int]:
        """The positions whose token is to bring a typed space."""
        return frozenset(position for position, text in self.loose_text.items() if text[-1].isspace())


class Changes(Protocol):
    """What a run needs of its transcript, whether that is read from tokens or from a runner's text."""

    end: int | None
    stopped: bool
    completion_tokens: int
    ends_in_given_text: bool

    def take_changes(self) -> tuple[tuple[tuple[int, Cell], ...], str, str]: ...


TranscriptT = TypeVar("TranscriptT", bound=Changes)


class TextRun(Run, Generic[TranscriptT]):
    def __init__(self, trace: Trace, settings: TextSettings, transcript: TranscriptT) -> None:
        super().__init__(trace)
        self.settings, self.transcript = settings, transcript
        self.forward_passes = 0
        self.reuse = Reuse()
        self.alternatives = 0  # how many to list with each commit
        self._spell_alternative: Callable[[int], str] = str
        self._listed: list[tuple[int, Alternatives]] = []
        self.keeps_candidates = False
        self.new_seed: int | None = None  # for the next delta to tell of
        self._candidates: list[tuple[int, Alternatives]] = []

    def list_alternatives(self, count: int, spell: Callable[[int], str]) -> None:
        self.alternatives, self._spell_alternative = count, spell

    def reseed(self, seed: int) -> None:
        self.settings = self.settings.model_copy(update={"seed": seed})

    def keep_candidates(self, spell: Callable[[int], str]) -> None:
        self.keeps_candidates, self._spell_alternative = True, spell

    def note_candidates(self, position: int, ranked: Sequence[tuple[int, float]]) -> None:
        """Rounded, so that a trace stays small."""
        spelt = tuple((self._spell_alternative(token), round(share, 3)) for token, share in ranked)
        self._candidates.append((position, spelt))

    def note_alternatives(self, position: int, ranked: Sequence[tuple[int, float]]) -> None:
        self._listed.append(
            (position, tuple((self._spell_alternative(token), p) for token, p in ranked if p > 0))
        )

    def span(self, block: int) -> range:
        start = block * self.settings.block_length
        return self.on_canvas(range(start, start + self.settings.block_length))

    def on_canvas(self, span: range) -> range:
        return range(max(span.start, 0), min(span.stop, self.settings.length))

    def delta(self, block: int, complete: bool = False, span: range | None = None) -> Delta:
        """All that has changed since the last one. `complete` says that no block is left to fill."""
        transcript, span = self.transcript, self.span(block) if span is None else self.on_canvas(span)
        cells, text, reasoning = transcript.take_changes()
        listed, self._listed = self._listed, []
        candidates, self._candidates = self._candidates, []
        seed, self.new_seed = self.new_seed, None
        return Delta(
            step=len(self.trace.frames),
            block=block,
            elapsed=self.elapsed(),
            cells=cells,
            text=text,
            reasoning=reasoning,
            span=(span.start, span.stop),
            end=transcript.end,
            forward_passes=self.forward_passes,
            completion_tokens=transcript.completion_tokens,
            cached_tokens=min(self.reuse.tokens, self.trace.prompt_tokens),
            finish_reason=self._finish_reason(complete),
            alternatives=tuple(listed),
            candidates=tuple(candidates),
            seed=seed,
        )

    def _finish_reason(self, complete: bool) -> FinishReason | None:
        if complete:
            return "stop" if self.transcript.stopped or self.transcript.ends_in_given_text else "length"
        return "stop" if self.transcript.stopped and self.settings.early_stop else None
