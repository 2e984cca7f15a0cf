"""What is worth saying about a finished run, with the settings that would mend it."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

from playground.settings.caps import NO_CAPS, Caps
from playground.settings.text import CONSTRAINTS, MAX_LENGTH
from playground.traces.trace import Trace, as_trace

if TYPE_CHECKING:
    from playground.engines.masked.families import Family

_SURE, _UNSURE = 0.9, 0.5
_LOOP_SPAN = 4  # tokens


@dataclass(frozen=True)
class Advice:
    message: str
    action: str
    fix: dict[str, Any]


def advise(trace: Trace, caps: Caps = NO_CAPS) -> list[Advice]:
    """The most useful first. Only settings that the model honours, within a server's caps, are suggested."""
    if (
        as_trace(trace).kind != "text"
        or trace.finish_reason not in ("stop", "length")
        or trace.settings.get("revise")
    ):
        return []
    honoured = set(trace.made_with.get("controls") or ())
    found = [*_empty(trace), *_large_block(trace), *_loops(trace), *_too_careful(trace), *_cut(trace, caps)]
    return [advice for advice in found if advice.fix.keys() <= honoured]


def _empty(trace: Trace) -> Iterator[Advice]:
    last = trace.frames[-1]
    on_a_stop_token = last.delta.end is not None and any(
        cell.marker for cell in last.cells[last.delta.end :][:1]
    )
    if on_a_stop_token and not trace.text.strip() and not trace.reasoning:
        penalty = min(max(2 * trace.settings.eos_penalty, 5), 100)
        message = "The answer is empty: a stop token came before any text."
        yield Advice(message, f"Set the end penalty to {penalty:g}", {"eos_penalty": penalty})


def _large_block(trace: Trace) -> Iterator[Advice]:
    """A model that learnt short blocks always suffers from long ones. Others must be unsure or loop."""
    settings, family = trace.settings, _family(trace)
    usual = family.defaults.get("block_length") if family else None
    # Blanks and answer formats have long blocks by default, since they gain from them.
    if any(settings.get(name) for name in ("canvas", *CONSTRAINTS)):
        return
    if not family or not usual or min(settings.block_length, settings.length) < 4 * usual:
        return
    learnt_short_blocks = family.traits.block_causal or not family.writes_special_tokens
    last = trace.frames[-1]
    confidences = [cell.confidence or 0 for cell in last.cells[: last.delta.end] if cell.state == "final"]
    if learnt_short_blocks or len(confidences) < usual or fmean(confidences) < _UNSURE or any(_loops(trace)):
        message = (
            f"Blocks of {settings.block_length} tokens are long for this model, which is used to {usual}."
        )
        yield Advice(message, f"Set the block length to {usual}", {"block_length": usual})


def _loops(trace: Trace) -> Iterator[Advice]:
    last = trace.frames[-1]
    tokens = [cell.token_id for cell in last.cells[: last.delta.end] if cell.state == "final"]
    spans = [tuple(tokens[start : start + _LOOP_SPAN]) for start in range(len(tokens) - _LOOP_SPAN + 1)]
    if len(spans) >= 8 and len(set(spans)) <= 0.6 * len(spans):
        penalty = min(trace.settings.frequency_penalty + 1, 10)
        yield Advice(
            "The text loops.", f"Set the frequency penalty to {penalty:g}", {"frequency_penalty": penalty}
        )


def _too_careful(trace: Trace) -> Iterator[Advice]:
    steps = [[cell for _, cell in frame.delta.cells if cell.state != "noise"] for frame in trace.frames[1:]]
    singles = [cells[0] for cells in steps if len(cells) == 1]
    sure = sum(cell.rule == "quota" and (cell.confidence or 0) >= _SURE for cell in singles)
    threshold = trace.settings.threshold
    is_careful = len(steps) >= 4 and sure > len(steps) / 2 and (threshold == "off" or threshold > _SURE)
    if is_careful and not _inflates_confidence(trace):
        message = f"{sure} of {len(steps)} passes committed a single token that the model was sure of."
        yield Advice(message, f"Set the threshold to {_SURE}", {"threshold": _SURE})


def _inflates_confidence(trace: Trace) -> bool:
    """Some families read confidence after temperature and filters, where nearly every token seems sure."""
    settings, family = trace.settings, _family(trace)
    sharpens = 0 < settings.temperature < 1 or settings.top_p < 1 or settings.top_k > 0
    return sharpens and family is not None and family.traits.scores_filtered


def _cut(trace: Trace, caps: Caps) -> Iterator[Advice]:
    settings = trace.settings
    room = int(trace.made_with.get("context") or MAX_LENGTH) - trace.usage.prompt_tokens
    room -= 0 if settings.lookahead == "off" else settings.lookahead
    length = min(2 * settings.length, room, caps.top("length", MAX_LENGTH))
    if trace.finish_reason == "length" and not settings.canvas and length > settings.length:
        fix = {"length": length}
        if "steps" in (trace.made_with.get("controls") or ()):
            fix["steps"] = min(
                round(settings.steps * length / settings.length), caps.top("steps", 2 * MAX_LENGTH)
            )
        only_thought = trace.reasoning and not trace.text.strip()
        cause = "The thinking used up all" if only_thought else "The answer was cut at"
        yield Advice(f"{cause} {settings.length} tokens.", f"Set the length to {length}", fix)


def _family(trace: Trace) -> "Family | None":
    from playground.engines.masked.families import FAMILIES  # it loads torch

    return FAMILIES.get(trace.made_with.get("family", ""))
