"""From noise to a picture."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from playground.engines.base import Request
from playground.errors import PlaygroundError
from playground.frames import Trace
from playground.serving.jobs import Job
from playground.serving.service import Service
from playground.settings.images import PICTURES
from playground.traces.image_files import saved_settings
from playground.ui.controls import PRIVATE, Values, tell
from playground.ui.model_picker import model_line, not_yet_loaded
from playground.ui.player import player
from playground.ui.prompt_row import prompt_box, start_and_stop
from playground.ui.session import Latest
from playground.ui.stage import Stage, save_shown
from playground.ui.starting_picture import editor_value, picture_editor
from playground.ui.tabs.image_panel import ImagePanel
from playground.ui.uploads import uploaded

_EXAMPLES = (
    "A lighthouse at dusk, oil painting",
    "A red fox in the snow, photograph",
    "A cosy library, isometric illustration",
)


@dataclass
class Session:
    stage: Stage = field(default_factory=Stage)
    load: Latest = field(default_factory=Latest)


class ImageTab:
    def __init__(self, service: Service, tab: gr.Tab) -> None:
        self._session = gr.State(Session())
        self._line = model_line()
        with gr.Row(elem_classes="workbench"):
            with gr.Column(scale=1, min_width=320, elem_classes="bench-main"):
                self._lay_out_prompt()
                self._editor = picture_editor()
                self._player = player("image", ["files"])
            with gr.Column(scale=0, min_width=320, elem_classes="bench-side"):
                self._panel = ImagePanel(service)
        self._inputs = {self._session, self._prompt, self._editor, *self._panel.inputs}
        self._adapted = [self._prompt, self._example_row, self._editor, *self._panel.inputs]
        self.restore_inputs, self.restore_outputs = self._inputs, [self._line, self._player, *self._adapted]
        self._wire(tab)

    def take_pictures(self, target: gr.HTML, tabs: gr.Tabs) -> None:
        def receive(values: Values, event: gr.EventData) -> dict[Any, Any]:
            return self._receive(values, event.file, restore=True) | {tabs: gr.update(selected="image")}

        self._then_load(target.dropped(receive, self._inputs, [tabs, *self._adapted], **PRIVATE).then)

    async def restore(self, values: Values, trace: Trace) -> dict[Any, Any]:
        """Play a saved run and take up its settings."""
        updates, _ = self._panel.restore(
            values,
            trace.settings | {"model": trace.model, "quantization": trace.made_with.get("quantization")},
        )
        start_from = (
            {name: trace.settings.get(name) for name in PICTURES} if trace.settings.get("image") else {}
        )
        feed = await values[self._session].stage.replay(trace, to_repeat=True)
        return updates | {
            self._prompt: str(trace.prompt),
            self._editor: start_from,
            self._player: feed,
            self._line: not_yet_loaded(trace.model),
        }

    def _lay_out_prompt(self) -> None:
        with gr.Row(elem_classes="prompt-row"):
            self._prompt = prompt_box(placeholder="Describe a picture")
            self._generate, self._stop = start_and_stop()
        with gr.Row(elem_classes="examples", visible=False) as self._example_row:
            self._examples = [gr.Button(text, size="sm", scale=0, min_width=0) for text in _EXAMPLES]

    def _wire(self, tab: gr.Tab) -> None:
        panel, inputs, adapted = self._panel, self._inputs, self._adapted
        for chosen in (tab.select, panel.model.input, panel.quantization.input):
            self._then_load(chosen)
        panel.reset.click(panel.restore_defaults, set(panel.inputs), panel.inputs, **PRIVATE)

        def receive(values: Values, event: gr.EventData) -> dict[Any, Any]:
            return self._receive(values, event.file, restore=False)

        self._editor.picked(receive, inputs, adapted, **PRIVATE).then(self._adapt, inputs, adapted, **PRIVATE)
        self._editor.edited(self._adapt, inputs, adapted, **PRIVATE)

        gr.on([self._generate.click, self._prompt.submit], self._run, inputs, self._player, **PRIVATE)
        for example in self._examples:
            example.click(lambda text: text, example, self._prompt, **PRIVATE).then(
                self._run, inputs, self._player, **PRIVATE
            )
        self._player.begun(self._meet_restored_model, inputs, [self._line, *adapted], **PRIVATE)
        self._player.save(save_shown, self._session, self._player, **PRIVATE)
        self._stop.click(_stop, self._session, **PRIVATE)

    def _then_load(self, listen: Any) -> None:
        chosen = {self._session, self._panel.model, self._panel.quantization}
        loading = listen(self._load, chosen, self._line, **PRIVATE)
        loading.then(self._adapt, self._inputs, self._adapted, **PRIVATE)

    async def _load(self, values: Values) -> AsyncIterator[dict[str, Any]]:
        async for line in self._panel.load(values, values[self._session].load):
            yield line

    async def _meet_restored_model(self, values: Values) -> dict[Any, Any]:
        """A dropped trace only names its model, which the first run then loads."""
        if not self._panel.awaits_model(values):
            return {self._line: gr.skip()}
        lines = [line async for line in self._load(values)]
        return {self._line: lines[-1]} | await asyncio.to_thread(
            self._adapt, values
        )  # it unpacks the picture

    def _receive(self, values: Values, file: Any, restore: bool) -> dict[Any, Any]:
        """A PNG that was saved here may restore its settings. Any other picture is one to start from."""
        try:
            file = uploaded(file)
            if restore and (saved := saved_settings(file)):
                updates, note = self._panel.restore(values, saved)
                tell(gr.Info, note)
                return updates | {self._prompt: str(saved.get("prompt", "")), self._editor: {}}
            model = self._panel.description(values)
            if model and "image" not in model.controls:
                raise PlaygroundError(f"{model.info.name} cannot start from a picture. Pick another model.")
            return {self._editor: editor_value(file)}
        except PlaygroundError as error:
            tell(gr.Warning, str(error))
            return {self._editor: gr.skip()}

    def _pictures(self, values: Values) -> dict[str, Any]:
        """The picture and the mask, as far as the page shows them for this model."""
        model, start_from = self._panel.description(values), values[self._editor] or {}
        shown = [name for name in PICTURES if model is None or name in model.controls]
        return {name: start_from[name] for name in shown if start_from.get(name)}

    def _adapt(self, values: Values) -> dict[Any, Any]:
        """Fit the page to the loaded model and the starting picture."""
        updates = self._panel.adapt(values, self._pictures(values), values[self._session].load.busy)
        if resolver := self._panel.resolver(values):
            for component in (self._prompt, self._example_row):
                updates[component] = gr.update(visible=resolver.takes_prompt)
            start_from, maskable = values[self._editor] or {}, "mask" in resolver.controls
            updates[self._editor] = gr.update(visible="image" in resolver.controls or "hidden")
            if start_from.get("maskable", True) != maskable:  # sent back unchanged, it could undo a stroke
                updates[self._editor]["value"] = start_from | {"maskable": maskable}
        return updates or {self._prompt: gr.skip()}

    async def _run(self, values: Values) -> AsyncIterator[str]:
        panel, resolver = self._panel, self._panel.resolver(values)
        prompt = values[self._prompt] or "" if resolver is None or resolver.takes_prompt else ""

        def start() -> Job:
            request = Request(prompt, panel.settings(values, self._pictures(values)), kind="image")
            return panel.submit(values, request)

        async with aclosing(values[self._session].stage.play(start)) as texts:
            async for text in texts:
                yield text


async def _stop(session: Session) -> None:
    session.stage.run.cancel()
