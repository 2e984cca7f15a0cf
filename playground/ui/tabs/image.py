"""From noise to a picture."""

from collections.abc import AsyncIterator
from typing import Any

import gradio as gr

from playground.engines.base import Request
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError
from playground.serving.backend import Backend
from playground.settings.images import PICTURES
from playground.traces.history.keeper import Keeper, Shown
from playground.traces.image_files import saved_settings, unrestored_settings
from playground.ui import examples
from playground.ui.controls import PRIVATE, Updates, Values, applied, tell
from playground.ui.player import Player
from playground.ui.prompt_row import prompt_box, start_and_stop
from playground.ui.screen import Origin, Screen
from playground.ui.show import Show
from playground.ui.starting_picture import editor_value, picture_editor
from playground.ui.tabs.base import ModelTab
from playground.ui.tabs.image_panel import ImagePanel
from playground.ui.uploads import uploaded


class ImageTab(ModelTab):
    _panel: ImagePanel

    def __init__(self, backend: Backend, keeper: Keeper, tab: gr.Tab) -> None:
        super().__init__()
        with gr.Row(elem_classes="workbench"):
            with gr.Column(scale=1, min_width=320, elem_classes="bench-main"):
                self._lay_out_prompt()
                self._editor = picture_editor("Start from a picture…", visible="hidden")
                self.player = Player(backend, keeper, "image", elem_id="image-player")
            with gr.Column(scale=0, min_width=320, elem_classes="bench-side"):
                self._panel = ImagePanel(backend)
        self._dropped = gr.State(None)  # a picture's settings, until the page has said which of them apply
        self.drafted = [self._prompt, *self._panel.inputs]
        self.inputs = {self._loading, self.player.screen, self._editor, self._dropped, *self.drafted}
        self._adapted = [self._prompt, *self._panel.outputs, self._example_row, self._editor, self._dropped]
        self._wire_model()
        self.load_after(tab.select)
        self._wire()

    def take_pictures(self, target: gr.HTML, tabs: gr.Tabs) -> None:
        def receive(values: Values, event: gr.EventData) -> Updates:
            return self._receive(values, event.file, restore=True) | {tabs: gr.update(selected="image")}

        self.load_after(target.dropped(receive, self.inputs, [tabs, *self._adapted], **PRIVATE).then)

    def _lay_out_prompt(self) -> None:
        with gr.Row(elem_classes="prompt-row"):
            self._prompt = prompt_box(placeholder="Describe a picture")
            self._generate, self._stop = start_and_stop()
        with gr.Row(elem_classes="examples", visible=False) as self._example_row:
            self._examples = [gr.Button(text, size="sm", scale=0, min_width=0) for text in examples.PICTURES]

    def _wire(self) -> None:
        inputs, adapted, view = self.inputs, self._adapted, self.player.view

        def receive(values: Values, event: gr.EventData) -> Updates:
            return self._receive(values, event.file, restore=False)

        self._adapt_after(self._editor.picked(receive, inputs, adapted, **PRIVATE).then)
        self._adapt_after(self._editor.edited)
        gr.on([self._generate.click, self._prompt.submit], self._run, inputs, view, **PRIVATE)
        for example in self._examples:
            example.click(lambda text: text, example, self._prompt, **PRIVATE).then(
                self._run, inputs, view, **PRIVATE
            )
        self._stop.click(Screen.stop, self.player.screen, **PRIVATE)

    def _take_up(self, values: Values, run: Shown, origin: Origin) -> Updates:
        trace = run.trace
        start_from = (
            {name: trace.settings.get(name) for name in PICTURES} if trace.settings.get("image") else {}
        )
        updates = self._panel.restore_trace(values, trace, is_own=origin == "history")
        return updates | {self._prompt: str(trace.prompt), self._editor: start_from}

    def _receive(self, values: Values, file: Any, restore: bool) -> Updates:
        """A picture that carries settings may restore them. Any other picture is one to start from."""
        try:
            file = uploaded(file)
            if restore and (saved := saved_settings(file)):
                return self._restore(values, saved, unrestored_settings(file))
            model = self._panel.picker.description(values)
            if model and "image" not in model.controls:
                raise PlaygroundError(f"{model.info.name} cannot start from a picture. Pick another model.")
            return {self._editor: editor_value(file)}
        except PlaygroundError as error:
            tell(gr.Warning, str(error))
            return {self._editor: gr.skip()}

    def _restore(self, values: Values, saved: dict[str, Any], left_out: list[str]) -> Updates:
        """What was left out is told once the model is loaded, since that decides it."""
        updates, notes = self._panel.restore(values, saved)
        has_a_picture = bool((values[self._editor] or {}).get("image"))
        if saved.get("strength") and not has_a_picture:
            notes.append("It began from another picture, which it does not hold.")
        stays = has_a_picture and not saved.get("strength")
        dropped = {"saved": saved, "notes": notes, "left_out": left_out, "stays": stays}
        return updates | {self._prompt: str(saved.get("prompt", "")), self._dropped: dropped}

    def _report_drop(self, values: Values, model: ModelDescription | None) -> Updates:
        """`values` are those of the tab as it has been fitted to the model."""
        if not (dropped := values[self._dropped]):
            return {}
        saved, left_out = dropped["saved"], dropped["left_out"]
        if model:
            unread = ["The prompt"] if saved.get("prompt") and not self._takes_prompt(values) else []
            left_out = [*unread, *self._panel.not_taken(saved, values, model), *left_out]
        notes = dropped["notes"] + ([f"Left out: {'; '.join(left_out)}."] if left_out else [])
        opening = (
            "Only some of the picture's settings apply." if notes else "Restored the picture's settings."
        )
        stays = ["Your starting picture stays. Remove it to start from noise."] if dropped["stays"] else []
        tell(gr.Info, " ".join([opening, *notes, *stays]))
        return {self._dropped: None}

    def _fit_without_model(self, values: Values) -> Updates:
        return {} if values[self._loading].busy else self._report_drop(values, None)

    def _pictures(self, values: Values) -> dict[str, Any]:
        """The picture and the mask, as far as the page shows them for this model."""
        model, start_from = self._panel.picker.description(values), values[self._editor] or {}
        shown = [name for name in PICTURES if model is None or name in model.controls]
        return {name: start_from[name] for name in shown if start_from.get(name)}

    def _fit(self, values: Values, model: ModelDescription) -> Updates:
        pictures, start_from = self._pictures(values), values[self._editor] or {}
        editor = gr.update(
            visible="image" in model.controls or "hidden", crops=self._panel.crops(values, pictures)
        )
        maskable = "mask" in model.controls
        if start_from.get("maskable", True) != maskable:  # sent back unchanged, it could undo a stroke
            editor["value"] = start_from | {"maskable": maskable}
        fitted = self._panel.adapt(values, model, pictures)
        return {
            **fitted,
            **self._report_drop(applied(values, fitted), model),
            **{
                part: gr.update(visible=self._takes_prompt(values))
                for part in (self._prompt, self._example_row)
            },
            self._editor: editor,
        }

    def _takes_prompt(self, values: Values) -> bool:
        resolver = self._panel.resolver(values)
        return resolver is None or resolver.takes_prompt

    async def _run(self, values: Values) -> AsyncIterator[str]:
        panel = self._panel

        async def script(show: Show) -> str:
            settled = await self._settled(show, values)
            prompt = (settled[self._prompt] or "") if self._takes_prompt(settled) else ""
            request = Request(prompt, panel.settings(settled, self._pictures(settled)), kind="image")
            return f"Finished. {await show.generate(panel.picker.submit(settled, request))}".strip()

        async with self.player.play(values[self.player.screen], script) as feeds:
            async for feed in feeds:
                yield feed
