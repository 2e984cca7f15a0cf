"""How every engine with a tokenizer reads a request, or a fork of an earlier run."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import isnan
from typing import Any, TypeVar

import torch

from playground.engines.base import (
    Continuation,
    CountRequest,
    Engine,
    ForkRequest,
    ModelInfo,
    Prompt,
    Request,
    RunT,
)
from playground.engines.text.answer import Answer
from playground.engines.text.ceiling import fitted
from playground.engines.text.constraints import Guides, MatchTranscript, check_room
from playground.engines.text.edits import EditReader
from playground.engines.text.messages import checked_text
from playground.engines.text.prefixes import Prefixes
from playground.engines.text.prompts import (
    EncodedPrompt,
    ParsedCanvas,
    encode_prompt,
    parse_canvas,
    text_as_canvas,
)
from playground.engines.text.resolver import TextResolver
from playground.engines.text.run import EMPTY, Setup, TextRun
from playground.engines.text.steering import Fork, check_belongs, seed_at
from playground.engines.text.transcript import Transcribe, Transcript
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import OutOfMemoryError, PlaygroundError, not_a_number
from playground.frames import Cell
from playground.sampling.constraints.guide import Guide
from playground.settings.caps import Caps
from playground.settings.description import MAX_SEED, whole_number
from playground.settings.text import MAX_LENGTH, TextSettings, constraint_in
from playground.traces.trace import Trace

_MOST_COUNTED = 1_000_000

Result = TypeVar("Result")


class TextEngine(Engine[RunT]):
    resolver: TextResolver
    _noise = EMPTY  # what a position starts as
    _stop_strings: tuple[str, ...] = ()  # the model's own

    def __init__(
        self, info: ModelInfo, vocabulary: Vocabulary, vocabulary_size: int, stop_ids: tuple[int, ...]
    ) -> None:
        self.info, self._stop_ids = replace(info, takes_tools=vocabulary.template.has_tools), stop_ids
        self._vocabulary, self._vocabulary_size = vocabulary, vocabulary_size
        self._guides = Guides(vocabulary, vocabulary_size, stop_ids)
        self.prefixes = Prefixes()

    @property
    def vocabulary(self) -> Vocabulary:
        return self._vocabulary

    @property
    def document_start(self) -> int:
        """The token after which a text with no context is scored."""
        return next(iter((*self._vocabulary.opening, *self._stop_ids, *self._vocabulary.encode("\n"))))

    def begin(self, request: Request) -> RunT:
        run = super().begin(request)
        if isinstance(run, TextRun):
            run.reuse.scope = request.scope
            if request.alternatives:
                run.list_alternatives(request.alternatives, self._vocabulary.spell)
            if request.keeps_candidates:
                run.keep_candidates(self._vocabulary.spell)
        return run

    def keep_prompts_within(self, room: int) -> None:
        self.prefixes.limit(room)

    def count_tokens(self, request: Request) -> int:
        prompt = self._encode(request)
        closing = prompt.closing if "canvas" in self.controls else ()
        return len(prompt.opening) + len(prompt.tokens) + len(closing)

    def score(
        self,
        prompt: Prompt,
        continuation: Continuation,
        *,
        raw: bool = False,
        samples: int = 128,
        seed: int = 0,
    ) -> float:
        samples, seed = whole_number(samples, "samples", 1, 100_000), whole_number(seed, "seed", 0, MAX_SEED)
        tokens = self.continuation_ids(prompt, continuation, raw)
        if not tokens:
            return 0.0
        settings = self.scoring_settings(len(tokens))
        likelihood = self._log_likelihood(self._set_up(Request(prompt, settings, raw)), tokens, samples, seed)
        if isnan(likelihood):
            raise not_a_number()
        return likelihood

    def continuation_ids(self, prompt: Prompt, continuation: Continuation, raw: bool) -> list[int]:
        """The tokens that would stand on the canvas. A text is cut up together with its prompt."""
        vocabulary, limits = self._vocabulary, (self._vocabulary_size, self.info.context)
        if not isinstance(continuation, str):
            ids = encode_prompt(continuation, vocabulary, *limits) if isinstance(continuation, list) else None
            if not (ids and ids.are_ids):
                message = f"The continuation must be text or a list of token ids; got {continuation!r:.80}."
                raise PlaygroundError(message, "continuation")
            return ids.tokens
        before = self._encode(Request(prompt, raw=raw))
        whole = vocabulary.encode(before.text + checked_text(continuation, "continuation"))
        if continuation and not before.are_ids and whole[: len(before.tokens)] == before.tokens:
            return whole[len(before.tokens) :]
        return vocabulary.encode(continuation)

    def scoring_settings(self, length: int) -> dict[str, Any]:
        """The settings with which the model sees as much of a continuation as it did in training."""
        return {"length": length}

    def _log_likelihood(self, setup: Setup, tokens: list[int], samples: int, seed: int) -> float:
        raise PlaygroundError(f"{self.info.name} cannot score a text.", "model")

    def _with_room(self, step: Callable[[], Result]) -> Result:
        """A step that runs out of memory has committed nothing, so it can be taken again."""
        for _ in ("with the earlier prompts", "without them"):
            with suppress(torch.OutOfMemoryError):
                return step()
            if not self.prefixes.drop():
                break
        raise OutOfMemoryError(
            "The device ran out of memory. Use a shorter prompt or length, or quantization."
        )

    def _with_thinking(self, resolver: TextResolver) -> TextResolver:
        """`thinking` is a control where the chat template has such a switch."""
        template, others = self._vocabulary.template, resolver.controls - {"thinking"}
        if not template.can_think:
            return replace(resolver, controls=others)
        defaults = {**resolver.defaults, "thinking": template.thinks}
        return replace(resolver, controls=others | {"thinking"}, defaults=defaults)

    def _encode(self, request: Request) -> EncodedPrompt:
        usually = False if constraint_in(request.settings) else request.caps.defaults.get("thinking")
        thinking = request.settings.get("thinking", usually)
        # A count is asked for in order to learn whether the prompt fits.
        limits = (
            self._vocabulary_size,
            _MOST_COUNTED if isinstance(request, CountRequest) else self.info.context,
        )
        return encode_prompt(
            request.prompt, self._vocabulary, *limits, request.raw, thinking, self.info.takes_pictures
        )

    def _positions_beyond(self, settings: TextSettings, offset: int) -> int:
        """How far the model sees past a canvas that starts at `offset`."""
        return -settings.length % settings.block_length  # the last block is computed whole

    def _under_ceiling(
        self, request: Request, prompt: EncodedPrompt, cells: Sequence[Cell]
    ) -> dict[str, Any]:
        """The length, and any settings that it needs, for a request that gives only a ceiling."""
        if request.ceiling is None or "length" in request.settings:
            return {}
        if (holes := sum(cell.state == "noise" for cell in cells)) > request.ceiling:
            message = f"The canvas has {holes:,} masks, and the answer may have {request.ceiling:,} tokens."
            raise PlaygroundError(message, "length")
        if cells:
            return {}
        offset = len(prompt.opening) + len(prompt.tokens)

        def room_for(settings: TextSettings) -> int:
            return self.info.context - offset - len(prompt.closing) - self._positions_beyond(settings, offset)

        can_stop = bool(self._stop_ids or self._stop_strings)
        return fitted(request.ceiling, request.settings, self.resolver, request.caps, room_for, can_stop)

    def _check_takes_effect(self, settings: TextSettings, prompt: EncodedPrompt) -> None:
        if settings.thinking and not (prompt.opens_a_turn or self._vocabulary.template.thinks):
            message = "thinking needs a chat in which the model begins a new answer. Leave it out."
            raise PlaygroundError(message, "thinking")
        if (highest := max(map(int, settings.logit_bias), default=0)) >= self._vocabulary_size:
            message = f"logit_bias takes token ids from 0 to {self._vocabulary_size - 1}; got {highest}."
            raise PlaygroundError(message, "logit_bias")

    def _read_input(self, request: Request) -> tuple[EncodedPrompt, ParsedCanvas]:
        """The prompt, and the canvas if the request has one."""
        prompt = self._encode(request)
        if "canvas" not in self.controls:  # such a model reads nothing after what it writes
            return replace(prompt, closing=()), ParsedCanvas()
        return prompt, self._read_canvas(request.settings)

    def _set_up(self, request: Request) -> Setup:
        prompt, canvas = self._read_input(request)
        cells = [
            Cell(token[0], "given", token[1], rule="given") if token else self._noise
            for token in canvas.tokens
        ]
        settings = self._settings_for(request, prompt, cells)
        self._check_takes_effect(settings, prompt)
        if not cells and not prompt.tokens:
            raise nothing_to_generate_from("canvas" in self.controls)
        if guide := self._guides.find(dict(settings)):
            if "length" not in request.settings and settings.length < 2 * guide.automaton.shortest:
                # The default length would leave little room beyond the shortest answer that fits.
                longer = min(settings.length + guide.automaton.shortest, request.ceiling or MAX_LENGTH)
                settings = self._settings_for(replace(request, ceiling=longer), prompt, cells)
                guide = self._guides.find(dict(settings)) or guide
            check_room(guide, settings.length)

        prompt_tokens = len(prompt.opening) + len(prompt.tokens) + len(prompt.closing)
        return Setup(
            trace=Trace(self.info.name, prompt.as_given, settings.model_dump(), prompt_tokens, ()),
            settings=settings,
            prompt=prompt,
            cells=cells or [self._noise] * settings.length,
            transcribe=self._transcriber(settings, prompt, canvas, guide),
            loose_text=canvas.loose_text,
            guide=guide,
            ranged_holes=[hole for hole in canvas.holes if hole.least < hole.most],
        )

    def _settings_for(self, request: Request, prompt: EncodedPrompt, cells: Sequence[Cell]) -> TextSettings:
        """The request's own settings, then those that its prompt, canvas and ceiling imply, then defaults."""
        implied: dict[str, Any] = {"length": len(cells)} if cells else {}
        if prompt.are_ids:
            implied["lookahead"] = "off"
        if not prompt.opens_a_turn:
            implied["thinking"] = False
        implied |= self._under_ceiling(request, prompt, cells)
        return self.resolver.resolve(self.info.name, {**implied, **request.settings}, request.caps)

    def _transcriber(
        self, settings: TextSettings, prompt: EncodedPrompt, canvas: ParsedCanvas, guide: Guide | None
    ) -> Transcribe:
        def transcribe(cells: Sequence[Cell]) -> Transcript:
            if guide:
                return MatchTranscript(cells, self._vocabulary, self._stop_ids, guide.automaton)
            answer = Answer(settings.stop, self._stop_strings, prompt.text)
            return Transcript(
                cells, self._vocabulary, self._stop_ids, answer, prompt.drops_leading_space, canvas.loose_text
            )

        return transcribe

    def _set_up_again(self, trace: Trace, caps: Caps) -> Setup:
        if trace.settings.get("revise"):
            raise PlaygroundError(
                "A revision is not forked or recomputed. Lock some words, and revise again."
            )
        setup = self._set_up(_repeating(trace, trace.settings, caps))
        check_belongs(trace, setup, self._vocabulary_size)
        return setup

    def _read_fork(self, request: ForkRequest) -> Fork:
        parent, setup = request.parent, self._set_up_again(request.parent, request.caps)
        step = whole_number(request.step, "step", 0, len(parent.frames) - 1)
        edits = EditReader(request, step, setup, self._vocabulary, self._vocabulary_size).read()
        if self._noise.token_id in edits.pins.values():
            raise PlaygroundError("The mask cannot be pinned. Use remask.", "pin")
        seed = request.settings.get("seed", seed_at(parent, step))
        if not edits.room.size:
            return Fork(setup, parent, step, edits, self._noise, seed)
        settings = edits.room.settings(setup, "steps" in self.controls)
        settings["steps"] = settings["steps"] and request.caps.top("steps", settings["steps"])
        longer = self._set_up(_repeating(parent, settings, request.caps))
        parent = edits.room.parent(setup, parent.frames[step], longer, self._noise)
        return Fork(longer, parent, len(parent.frames) - 1, edits, self._noise, seed)

    def _check_context(self, setup: Setup, beyond: int) -> None:
        """`beyond` counts the positions that the model sees after the canvas."""
        prompt_tokens, length = setup.trace.prompt_tokens, setup.settings.length
        room = self.info.context - prompt_tokens - beyond
        if length > room:
            parts = f"The prompt ({prompt_tokens:,} tokens) and length ({length:,})"
            parts += f", with {beyond:,} positions after them," if beyond else ""
            cure = f"Use a length of at most {room:,}, shorten" if room > 0 else "Shorten"
            cure += " the prompt or start a new chat"
            message = f"{parts} exceed the model's context of {self.info.context:,} tokens. {cure}."
            raise PlaygroundError(message, "length")

    def _read_canvas(self, given: Mapping[str, Any]) -> ParsedCanvas:
        if "revise" in given and "canvas" in given:
            raise PlaygroundError("canvas cannot be used with revise. Leave one of them out.", "canvas")
        if "revise" in given:
            canvas = text_as_canvas(given["revise"], self._vocabulary)
        elif "canvas" in given:
            canvas = parse_canvas(given["canvas"], self._vocabulary)
        else:
            return ParsedCanvas()
        if given.get("length", length := len(canvas.tokens)) != length:
            source, setting = ("revise", "revise") if "revise" in given else ("The canvas", "length")
            message = f"{source} sets length, here to {length}; got {given['length']}. Leave length out."
            raise PlaygroundError(message, setting)
        return canvas


def _repeating(trace: Trace, settings: Mapping[str, Any], caps: Caps) -> Request:
    """The request that repeats a trace. The server's defaults are dropped, as they could change it."""
    return Request(
        trace.prompt, settings, trace.made_with.get("raw") is True, caps=replace(caps, defaults={})
    )


def nothing_to_generate_from(fills_holes: bool) -> PlaygroundError:
    cure = "Give a prompt, or a canvas with [MASK] holes" if fills_holes else "Give a prompt"
    return PlaygroundError(f"There is nothing to generate from. {cure}.", "prompt")
