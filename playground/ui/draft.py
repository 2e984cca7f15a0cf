"""What a reload keeps: the controls' values, and the runs on show. Each browser tab stores its own."""

import json
from asyncio import wrap_future
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from hashlib import sha256
from typing import Any

import gradio as gr

from playground.bundled import asset
from playground.errors import PlaygroundError
from playground.serving.backend import Backend
from playground.traces.history.keeper import Keeper
from playground.ui.controls import PRIVATE, Updates, Values
from playground.ui.model_picker import PickerState
from playground.ui.panel import PanelState
from playground.ui.player import Player
from playground.ui.visitors import visitor


class PageDraft:
    def __init__(
        self, backend: Backend, keeper: Keeper, components: Sequence[Any], players: Sequence[Player]
    ) -> None:
        self._backend, self._keeper = backend, keeper
        self._components, self._players = list(components), players
        self._saved = gr.JSON(visible=False)

    def wire(self, on_opening: Callable[..., Any], visit: gr.HTML) -> Callable[..., Any]:
        """Gives a listener that fires once the saved draft has been put back."""
        views = [player.view for player in self._players]
        screens = {player.screen for player in self._players}
        visit.drafted(None, self._components, js=self._script("saveDraft"), **PRIVATE)
        reading = on_opening(None, None, self._saved, js=self._script("readDraft"), **PRIVATE)
        returned = reading.then(
            self._put_back, {self._saved, *screens}, [*self._components, *views], **PRIVATE
        )
        returned.then(None, js=self._script("allowSaving"), **PRIVATE)
        listen: Callable[..., Any] = returned.then
        return listen

    def _script(self, function: str) -> str:
        """A draft is dropped once the page has other controls, or the server other models."""
        options = self._backend.options
        shape = [
            [component.label for component in self._components],
            [part.name for state in (PanelState, PickerState) for part in fields(state)],
        ]
        served = [options.model, options.image_model, options.quantization, repr(self._backend.caps)]
        key = "playground-" + sha256(json.dumps([shape, served]).encode()).hexdigest()[:16]
        players = json.dumps([player.view.elem_id for player in self._players])
        return f"(...values) => {{ {asset('draft.js')} return {function}('{key}', {players}, values); }}"

    async def _put_back(self, values: Values) -> Updates:
        saved = values[self._saved] or {}
        pairs = zip(self._components, saved.get("values", ()), strict=False)
        updates = {component: _update_to(component, value) for component, value in pairs}
        for player, run_id in zip(self._players, saved.get("runs", ()), strict=False):
            with suppress(PlaygroundError):  # it has left the history
                if run_id:
                    run = await wrap_future(self._keeper.reopen(visitor(), str(run_id)))
                    updates[player.view] = await player.open(
                        values[player.screen], run, "file" if run.from_file else "run", ""
                    )
        return updates or {self._components[0]: gr.skip()}


def _update_to(component: Any, value: Any) -> Any:
    """The value may lie within a model's limits and not the widget's own, so those are widened."""
    if isinstance(component, gr.Slider):
        if not isinstance(value, int | float):
            return gr.skip()
        return gr.update(
            value=value, minimum=min(value, component.minimum), maximum=max(value, component.maximum)
        )
    is_closed = isinstance(component, gr.Dropdown) and not component.allow_custom_value
    if is_closed and value not in [choice for _, choice in component.choices]:
        return gr.update(value=value, choices=[*component.choices, (value, value)])
    return gr.update(value=value)
