"""The Revise mode's view of a text: its surprises, suggestions, alternatives, influences and differences."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from difflib import SequenceMatcher
from typing import Any

import gradio as gr

from playground.bundled import asset
from playground.engines.base import AlternativesRequest, InfluenceRequest, ReviewRequest, StudyRequest
from playground.engines.text.words import places_of
from playground.errors import PlaygroundError
from playground.settings.text import USUAL_STRENGTH
from playground.traces.feed import json_lines
from playground.ui.controls import PRIVATE, Values
from playground.ui.conversation import is_chat, last_prompt
from playground.ui.model_picker import ModelPicker
from playground.ui.screen import Screen

_ALTERNATIVES = 5
_BATCH_SECONDS = 0.25
_PIECES = re.compile(r"\w+|.", re.DOTALL)


class Reviser:
    """The text itself is in the prompt box. The browser keeps the locks and what Undo goes back to."""

    def __init__(self) -> None:
        self.view = gr.HTML(
            {},
            html_template=asset("revise/view.html").replace("{strength}", str(USUAL_STRENGTH)),
            js_on_load=asset("revise/view.js"),
            apply_default_css=False,
            elem_classes="reviser-box",
        )

    def wire(self, picker: ModelPicker, screen: gr.State) -> None:
        async def study(values: Values, event: gr.EventData) -> AsyncIterator[dict[str, Any]]:
            answer: dict[str, Any] = {"request": event.request}
            try:
                request = _request(event, values[screen])
                if isinstance(request, InfluenceRequest):
                    answer |= {"prompt": request.prompt, "answer": request.answer}
                async with values[screen].inspecting.turn() as adopt:
                    job = adopt(picker.submit(values, request))
                    async with aclosing(job.updates(_BATCH_SECONDS)) as updates:
                        async for _ in updates:
                            found, passes = (
                                (job.trace.findings, job.trace.usage.forward_passes) if job.trace else ([], 0)
                            )
                            waiting = None if job.status.stage == "running" else job.status.message
                            answer |= {"found": json_lines(found), "passes": passes, "waiting": waiting}
                            yield dict(answer)
                yield answer | {
                    "ended": "done" if job.trace and job.trace.finish_reason == "stop" else "stopped"
                }
            except PlaygroundError as error:
                yield answer | {"error": str(error)}

        self.view.asked(study, {screen, *picker.parts}, self.view, **PRIVATE)


def differences(before: str, after: str) -> list[tuple[str, str]]:
    """Both texts in pieces, word by word. A piece that stayed is the same on both sides."""
    old, new = _PIECES.findall(before), _PIECES.findall(after)
    matches = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [("".join(old[start:end]), "".join(new[first:last])) for _, start, end, first, last in matches]


def still_locked(text: str, phrases: list[str]) -> list[str]:
    """The page remembers a lock after its words have been edited away."""
    return [phrase for phrase in phrases if places_of(phrase, text)]


def _request(event: gr.EventData, screen: Screen) -> StudyRequest:
    if event.tool == "review":
        return ReviewRequest(prompt=event.text)
    if event.tool == "alternatives":
        return AlternativesRequest(prompt=event.text, start=event.start, end=event.end, count=_ALTERNATIVES)
    if event.tool == "influence":
        before = event.text[: event.start].rstrip(" ")
        return InfluenceRequest(prompt=before, answer=event.text[len(before) : event.end], raw=True)
    if not (screen.last and is_chat(screen.last)):
        raise PlaygroundError("There is no answer to explain. Generate one first.")
    return InfluenceRequest(prompt=last_prompt(screen.last), answer=screen.last.text)
