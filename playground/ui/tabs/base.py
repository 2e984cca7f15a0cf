"""What the Text and Image tabs share: a model that loads when it is chosen, and runs that can be opened."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import Any

import gradio as gr

from playground.engines.description import ModelDescription
from playground.traces.history.keeper import Shown
from playground.ui.controls import PRIVATE, Updates, Values, applied
from playground.ui.latest import Latest
from playground.ui.model_line import model_line, not_yet_loaded
from playground.ui.panel import Panel
from playground.ui.player import Player
from playground.ui.screen import Origin
from playground.ui.show import Show

_REOPENED = "From the history."


class ModelTab(ABC):
    player: Player
    drafted: list[Any]  # what a reload keeps
    inputs: set[Any]
    _panel: Panel
    _adapted: list[Any]  # the outputs of `_adapt`

    def __init__(self) -> None:
        self._loading = gr.State(Latest())
        self._line = model_line()

    @property
    def model_menu(self) -> gr.Dropdown:
        return self._panel.picker.model

    @property
    def outputs(self) -> list[Any]:
        """The components that `open` updates."""
        return [self._line, self.player.view, *self._adapted]

    async def open(self, values: Values, run: Shown, origin: Origin) -> Updates:
        """Show a saved run, and set the tab up to go on from it. Its model is named, and not loaded."""
        updates = self._take_up(values, run, origin)
        message = _REOPENED if origin == "history" else None
        feed = await self.player.open(values[self.player.screen], run, origin, message)
        return updates | {self.player.view: feed, self._line: not_yet_loaded(run.trace.model)}

    def load_after(self, listen: Callable[..., Any], unasked: bool = False) -> None:
        load = self._load_unless_restored if unasked else self._load
        loading = listen(load, {self._loading, *self._panel.inputs}, self._line, **PRIVATE)
        self._adapt_after(loading.then)

    def meet_loaded_model_after(self, listen: Callable[..., Any]) -> None:
        """If an opened run's model is loaded already, the tab is fitted to it at once."""
        self._meet_after(listen, self._meet_loaded_model)

    def _meet_after(self, listen: Callable[..., Any], meet: Callable[..., Any]) -> None:
        self._panel.finish_adapting(listen(meet, self.inputs, [self._line, *self._adapted], **PRIVATE).then)

    def _adapt_after(self, listen: Callable[..., Any]) -> None:
        self._panel.finish_adapting(listen(self._adapt, self.inputs, self._adapted, **PRIVATE).then)

    def _adapt(self, values: Values) -> Updates:
        picker = self._panel.picker
        if model := picker.description(values):
            return self._fit(values, model) | picker.accept(values, model)
        undone = {} if values[self._loading].busy else picker.go_back(values)
        return self._fit_without_model(values) | undone or {picker.model: gr.skip()}

    async def _settled(self, show: Show, values: Values) -> Values:
        """The values to run: those that the tab will show once it has caught up with the model."""
        picker = self._panel.picker
        if self._panel.is_restored(values):
            return values
        if picker.is_new_choice(values):
            await show.wait_for(picker.start_load(values))
        elif picker.description(values) is None:  # the run itself loads it
            return values
        return applied(values, await asyncio.to_thread(self._adapt, values))

    @abstractmethod
    def _fit(self, values: Values, model: ModelDescription) -> Updates:
        """Fit the tab to the loaded model."""

    def _fit_without_model(self, values: Values) -> Updates:
        return {}

    @abstractmethod
    def _take_up(self, values: Values, run: Shown, origin: Origin) -> Updates:
        """A saved run's prompt and settings."""

    def _wire_model(self) -> None:
        for chosen in self._panel.picker.choices:
            self.load_after(chosen)
        self._line.cancelled(self._panel.picker.cancel_download, self._loading, **PRIVATE)
        begun = self.player.view.begun
        self._meet_after(begun, self._meet_restored_model)
        self._panel.free_seed_after(begun)

    async def _load(self, values: Values) -> AsyncIterator[dict[str, Any]]:
        async for line in self._panel.picker.load(values, values[self._loading]):
            yield line

    async def _load_unless_restored(self, values: Values) -> AsyncIterator[dict[str, Any]]:
        """A file must not start a download, not even by way of a reload."""
        if self._panel.is_restored(values) and self._panel.picker.description(values) is None:
            yield not_yet_loaded(values[self._panel.picker.model])
            return
        async for line in self._load(values):
            yield line

    async def _meet_loaded_model(self, values: Values) -> Updates:
        if self._panel.picker.description(values) is None:
            return {self._line: gr.skip()}
        return await self._meet_restored_model(values)

    async def _meet_restored_model(self, values: Values) -> Updates:
        """An opened run only names its model, which the first new run then loads."""
        if not self._panel.is_restored(values):
            return {self._line: gr.skip()}
        lines = [line async for line in self._load(values)]
        return {self._line: lines[-1] if lines else gr.skip()} | await asyncio.to_thread(self._adapt, values)
