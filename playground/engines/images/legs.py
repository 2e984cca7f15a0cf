"""A run as legs: stretches of steps in which the prompt, the seed and the guidance stay the same."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from playground.engines.images.prompt_marks import steps_of_changes, worded_after
from playground.errors import PlaygroundError
from playground.settings.description import checked, whole_number
from playground.settings.images import MOST_LEGS, STEERED, ImageSettings
from playground.traces.trace import Trace

TEXTS = ("prompt", "negative_prompt", "variation_prompt")


class Leg(NamedTuple):
    start: int  # the steps that are taken before it
    prompt: str
    negative_prompt: str
    variation_prompt: str
    seed: int
    guidance_scale: float


def legs_of(prompt: str, settings: ImageSettings) -> list[Leg]:
    """One starts at each fork, and wherever a mark in a prompt changes its words."""
    steps, last = settings.steps_run, dict(settings) | {"prompt": prompt}
    if late := [step for step in map(int, settings.until) if step > steps]:
        raise PlaygroundError(
            f"until names step {late[0]}, and the run has only {steps}. Raise steps.", "until"
        )
    starts = {0, *map(int, settings.until)}
    for held in [_held_after(start, last) for start in starts]:
        starts = starts.union(*(steps_of_changes(held[name], steps) for name in TEXTS))
    legs: list[Leg] = []
    for start in sorted(starts):
        held = _held_after(start, last)
        prompt, negative, other = (worded_after(held[name], start, steps) for name in TEXTS)
        leg = Leg(start, prompt, negative, other, held["seed"], held["guidance_scale"])
        if not legs or leg[1:] != legs[-1][1:]:
            legs.append(leg)
    if len(legs) > MOST_LEGS:
        message = f"A run can change its course at {MOST_LEGS - 1} steps at most; got {len(legs) - 1}."
        raise PlaygroundError(message, "prompt")
    redraws = len({leg.seed for leg in legs}) > 1
    if settings.variation == 1 and settings.variation_seed is not None and redraws and not settings.morph:
        message = "At variation 1 all the noise is the variation seed's, so a new seed would change nothing."
        raise PlaygroundError(message, "seed")
    return legs


def forked(parent: Trace, step: Any, changes: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The prompt and the settings of a run that is its parent up to a step. `changes` may hold a prompt."""
    if parent.kind != "image":
        raise PlaygroundError("This trace is of a text, and the model makes pictures.", "model")
    step = whole_number(step, "step", 0, len(parent.frames) - 1)
    last = {
        **ImageSettings().model_dump(),
        **checked(ImageSettings, parent.settings),
        "prompt": parent.prompt,
    }
    until = {int(at): dict(values) for at, values in last["until"].items()}
    now = _held_after(step, last)
    changed = [
        name
        for name, value in changes.items()
        if any(value != held[name] for held in (now, *(_held_after(at, last) for at in until if at > step)))
    ]
    if step and (fixed := next((name for name in changed if name not in STEERED), None)):
        cause = f"{fixed} shapes a run from its start, so it can change only at step 0"
        raise PlaygroundError(f"{cause}. At a later step, change {', '.join(STEERED)}.", fixed)
    if changed and step and parent.frames[step].delta.finish_reason:
        raise PlaygroundError(f"No step is left after step {step}. Fork at an earlier one.", "step")
    for name in changed:
        before = _held_after(step - 1, last)[name]
        for values in (values for at, values in until.items() if at >= step):
            values.pop(name, None)
        if step and before != changes[name]:
            until.setdefault(step, {})[name] = before
    last |= {"until": {str(at): until[at] for at in sorted(until) if until[at]}}
    last |= {name: changes[name] for name in changed}
    return last.pop("prompt"), last


def _held_after(taken: int, last: Mapping[str, Any]) -> dict[str, Any]:
    """The prompt and the settings of the next step. `last` has those that the run ends with."""
    held = dict(last)
    for step in sorted(map(int, last["until"]), reverse=True):
        held |= last["until"][str(step)] if step > taken else {}
    return held
