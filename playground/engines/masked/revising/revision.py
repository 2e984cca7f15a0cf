"""A run that returns part of a text to noise and unmasks it again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from playground.engines.masked.revising.questions import Reader, Script, Study
from playground.engines.masked.revising.review import surprises
from playground.engines.masked.run import MakeSampler, MaskedRun
from playground.engines.text.run import Setup
from playground.engines.text.words import Part, SplitText, places_of
from playground.errors import PlaygroundError
from playground.frames import Cell, Delta, Frame
from playground.settings.text import TextSettings
from playground.traces.trace import Trace

Noised = Callable[[Sequence[Cell], Mapping[int, str]], Setup]  # from the cells and the loose text


class RevisionRun(MaskedRun):
    """Frame 0 is the text. The first steps find its most surprising parts, which then become the holes."""

    def __init__(
        self, setup: Setup, make_sampler: MakeSampler, reader: Reader, noised: Noised, noise: Cell
    ) -> None:
        # Until the holes are known, a canvas of nothing else stands in for them.
        super().__init__(replace(setup, cells=[noise] * len(setup.cells)), make_sampler)
        self.trace = Trace(
            setup.trace.model, setup.trace.prompt, setup.trace.settings, setup.trace.prompt_tokens, ()
        )
        self.trace.append(Delta(0, cells=tuple(enumerate(setup.cells))))
        self._original, self._noised, self._noise = setup.cells, noised, noise
        self._text = SplitText(
            setup.settings.revise or "", [(cell.token_id, cell.piece) for cell in setup.cells]
        )
        self._study = Study(self._choose(reader, setup.settings), reader.shifted)
        self.trials = self._study  # type: ignore[assignment]

    def record_trials(self, scores: list[Any], filler: int) -> Frame:
        self._study.note(scores)
        self.forward_passes += bool(scores)
        if self._study.questions:
            return self.trace.append(
                Delta(len(self.trace.frames), 0, self.elapsed(), forward_passes=self.forward_passes)
            )
        setup, self.trials = self._with_holes(self._study.result), None
        self.transcript = setup.transcribe(setup.cells)
        self.transcript.ends_in_given_text = True  # so it ends with "stop": nothing was cut off
        if self._study.result:
            listed, self.sampler = self.sampler.listed, self._make_sampler(setup)
            self.sampler.forward_passes, self.sampler.listed = self.forward_passes, listed
        delta = self.delta(0, complete=not self._study.result, span=range(0))
        return self.trace.append(
            replace(delta, cells=tuple(one for one in delta.cells if one[1].state == "noise"))
        )

    def _choose(self, reader: Reader, settings: TextSettings) -> Script[list[Part]]:
        locked = {at for phrase in settings.lock for span in self._places_of(phrase) for at in span}
        free = [part for part in self._text.parts if locked.isdisjoint(range(part.start, part.end))]
        wanted = (settings.strength or 0) * sum(len(part.tokens) for part in self._text.parts)
        if not wanted or wanted >= sum(len(part.tokens) for part in free):
            return free if wanted else []
        surprise, chosen = (yield from surprises(reader, self._text, free)), list[Part]()
        for part in sorted(free, key=lambda part: -surprise[part]):
            if chosen and wanted < len(part.tokens) / 2:
                break
            chosen.append(part)
            wanted -= len(part.tokens)
        return chosen

    def _places_of(self, phrase: str) -> list[range]:
        if not (places := places_of(phrase, self._text.text)):
            raise PlaygroundError(f"lock names {phrase!r:.80}, which is not in the text.", "lock")
        return places

    def _with_holes(self, parts: Sequence[Part]) -> Setup:
        """What their tokens held besides the parts themselves, such as a space, stays as loose text."""
        cells, text, loose = list(self._original), self._text, dict[int, str]()
        for part in sorted(parts, key=lambda part: part.start):
            first, stop = part.tokens.start, part.tokens.stop
            cells[first:stop] = [self._noise] * len(part.tokens)
            loose[first] = loose.get(first, "") + text.text[text.edges[first] : part.start]
            loose[stop] = text.text[part.end : text.edges[stop]]
        return self._noised(cells, {position: kept for position, kept in loose.items() if kept})
