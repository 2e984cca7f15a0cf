"""Chat, and fill in the blanks."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gradio as gr

from playground.engines.base import Request
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError
from playground.serving.jobs import Job
from playground.serving.service import Service
from playground.traces.history.keeper import Keeper, Shown
from playground.traces.recordings import recordings
from playground.ui import examples
from playground.ui.controls import PRIVATE, Updates, Values, tell
from playground.ui.conversation import (
    is_chat,
    is_puzzle,
    last_prompt,
    next_messages,
    taken_apart,
    typed_for,
    user_turn,
    with_instruction,
)
from playground.ui.player import Player
from playground.ui.prompt_row import prompt_box, start_and_stop
from playground.ui.show import Show
from playground.ui.snippets import snippet_box, snippets
from playground.ui.stage import Origin, Stage
from playground.ui.starting_picture import editor_value, picture_editor
from playground.ui.tabs.base import ModelTab
from playground.ui.tabs.text_panel import TextPanel
from playground.ui.uploads import uploaded

CHAT, FILL = "Chat", "Fill in the blanks"
_AFTER_A_TURN = "Send a follow-up, or press Generate to run this turn again."
# In the browser, since a reply from the server would wipe out what was typed while it travelled.
_CLEAR_IF_UNCHANGED = "(typed, accepted) => (typed === accepted.prompt ? '' : typed)"
_HIDE_ADVICE = "() => { document.querySelector('#text-player .advice').hidden = true; }"


@dataclass
class _JustBegun:
    """What the page fetches once its player has a new run."""

    accepted: str | None = None  # the chat prompt that has become a turn
    snippets: dict[str, Any] = field(default_factory=dict)


class TextTab(ModelTab):
    _panel: TextPanel

    def __init__(self, service: Service, keeper: Keeper) -> None:
        super().__init__()
        self._service = service
        self._begun = gr.State(_JustBegun())
        with gr.Row(elem_classes="workbench"):
            with gr.Column(scale=1, min_width=320, elem_classes="bench-main"):
                self._lay_out_prompt()
                self._picture = picture_editor("Add a picture…", visible=False)
                self.player = Player(service, keeper, "text", elem_id="text-player")
                self._snippets = snippet_box()
            with gr.Column(scale=0, min_width=320, elem_classes="bench-side"):
                self._panel = TextPanel(service)
        self.drafted = [self._mode, self._prompt, *self._panel.inputs]
        self.inputs = {self._loading, self._begun, self.player.stage, self._picture, *self.drafted}
        self._adapted = [
            self._mode,
            self._prompt,
            *self._panel.outputs,
            self._new_chat,
            self._picture,
            self._snippets,
            *self._examples,
            *self._recordings,
        ]
        self._wire_model()
        self._wire_settings()
        self._wire_runs()

    def greet_after(self, listen: Any) -> None:
        """Load the model, and play a recording meanwhile."""
        self.load_after(listen, unasked=True)
        shown = [self.player.view, *self._recordings]
        listen(self._play_recording_while_loading, self.player.stage, shown, **PRIVATE)

    def _lay_out_prompt(self) -> None:
        with gr.Row(elem_classes="mode-row"):
            self._mode = gr.Radio(
                [CHAT, FILL], value=CHAT, label="Mode", container=False, elem_classes="segmented"
            )
            self._new_chat = gr.Button("New chat", size="sm", scale=0, min_width=0, elem_classes="quiet")
        with gr.Row(elem_classes="prompt-row"):
            self._prompt = prompt_box(placeholder="Type a prompt", autofocus=True)
            self._generate, self._stop = start_and_stop()
        chip: dict[str, Any] = {"size": "sm", "scale": 0, "min_width": 0, "visible": False}
        with gr.Row(elem_classes="examples"):
            self._examples = [gr.Button(**chip) for _ in range(examples.COUNT)]
            self._recordings = [
                gr.Button(f"Recording: {title}", elem_classes="recorded", **chip) for title in recordings()
            ]

    def _wire_settings(self) -> None:
        self._adapt_after(partial(gr.on, [self._mode.input, *self._panel.shifts]))
        # Advice is about the run on show, and would be applied to another mode's or model's settings.
        gr.on([self._mode.change, self._panel.picker.model.input], None, js=_HIDE_ADVICE, **PRIVATE)

    def _wire_runs(self) -> None:
        inputs, stage, view = self.inputs, self.player.stage, self.player.view
        gr.on([self._generate.click, self._prompt.submit], self._run, inputs, view, **PRIVATE)
        for example in self._examples:
            example.click(examples.prompt_of, example, self._prompt, **PRIVATE).then(
                self._run_afresh, inputs, view, **PRIVATE
            )
        for button, title in zip(self._recordings, recordings(), strict=True):
            button.click(self._play_recording, [stage, gr.State(title)], view, **PRIVATE)
        accepted = gr.JSON(visible=False)
        view.begun(_after_start, [self._begun, stage], [accepted, self._snippets], **PRIVATE).then(
            None, [self._prompt, accepted], self._prompt, js=_CLEAR_IF_UNCHANGED, **PRIVATE
        )
        # The picture has gone into the chat, so its editor is emptied.
        view.begun(None, None, self._picture, js="() => ({})", **PRIVATE)
        self._picture.picked(_attach, None, self._picture, **PRIVATE)
        view.advised(self._take_advice, inputs, self._panel.inputs, **PRIVATE).then(
            self._run_again, inputs, view, **PRIVATE
        )
        self._stop.click(Stage.stop, stage, **PRIVATE)
        self._new_chat.click(self._start_over, stage, [view, self._snippets], **PRIVATE)

    def _take_up(self, values: Values, run: Shown, origin: Origin) -> Updates:
        trace, before = run.trace, values[self.player.stage].last
        filling = bool(trace.settings.get("canvas"))
        instruction = last_prompt(trace) if filling else taken_apart(trace)[0]
        chats, solves = bool(trace.made_with.get("chats")), is_puzzle(trace)
        updates = self._panel.restore(values, trace, instruction) | self._prompting(chats, solves, filling)
        updates[self._mode] = gr.update(
            choices=_modes(chats, solves, can_fill=True), value=FILL if filling else CHAT
        )
        # A chat from the history goes on with what has been typed, unless that was the run on show before.
        if not is_chat(trace) or origin == "file":
            updates[self._prompt]["value"] = typed_for(trace)
        elif before and not is_chat(before) and values[self._prompt] == typed_for(before):
            updates[self._prompt]["value"] = ""
        return updates | {self._snippets: {}}

    def _fit_without_model(self, values: Values) -> Updates:
        return {self._new_chat: gr.update(visible=values[self._mode] != FILL)}

    def _fit(self, values: Values, model: ModelDescription) -> Updates:
        chats, can_fill, solves = model.info.chats, "canvas" in model.controls, examples.solves_puzzles(model)
        filling = can_fill and values[self._mode] == FILL
        mode = gr.update(choices=_modes(chats, solves, can_fill))
        return {
            **self._panel.adapt(values, model, filling),
            **self._prompting(chats, solves, filling),
            self._panel.instruction: gr.update(visible=not solves),
            self._picture: gr.update(visible=model.info.takes_pictures and not filling),
            self._mode: mode if can_fill else mode | {"value": CHAT},
        }

    def _prompting(self, chats: bool, solves: bool, filling: bool) -> Updates:
        """The hint, the examples and the button that starts over."""
        shown = zip(self._examples, examples.titles(chats, solves, filling), strict=True)
        return {
            self._prompt: gr.update(placeholder=examples.hint(chats, solves, filling)),
            self._new_chat: gr.update(
                value="New chat" if chats else "New text", visible=not (filling or solves)
            ),
            **{button: gr.update(visible=False) for button in self._recordings},
            **{button: gr.update(value=text, visible=True) for button, text in shown},
        }

    async def _play_recording_while_loading(self, stage: Stage) -> Updates:
        if self._service.health()["ok"] or stage.traces or stage.running.busy:
            return {self.player.view: gr.skip()}
        feed = await self._play_recording(stage, next(iter(recordings())))
        return {self.player.view: feed} | {button: gr.update(visible=True) for button in self._recordings}

    async def _play_recording(self, stage: Stage, title: str) -> str:
        return await self.player.open(stage, Shown(recordings()[title]), "demonstration")

    async def _run(self, values: Values) -> AsyncIterator[str]:
        async with aclosing(self._play(values, values[self.player.stage])) as feeds:
            async for feed in feeds:
                yield feed

    async def _run_afresh(self, values: Values) -> AsyncIterator[str]:
        async with aclosing(self._play(values, Stage())) as feeds:
            async for feed in feeds:
                yield feed

    async def _run_again(self, values: Values) -> AsyncIterator[str]:
        """The run on show with its own seed, whatever has been typed since, so that only the fix differs."""
        stage: Stage = values[self.player.stage]
        if stage.last:
            again = {
                **values,
                self._prompt: "" if is_chat(stage.last) else typed_for(stage.last),
                self._picture: {},
            }
            async with aclosing(self._play(again, stage, seed=stage.last.settings.seed)) as feeds:
                async for feed in feeds:
                    yield feed

    async def _play(self, values: Values, before: Stage, **fixed: Any) -> AsyncGenerator[str, None]:
        """`before` shows the turns that the prompt follows."""
        panel, begun = self._panel, values[self._begun]
        typed, filling = values[self._prompt] or "", values[self._mode] == FILL
        instruction = values[panel.instruction] or ""
        model = panel.picker.description(values)
        picture = (
            (values[self._picture] or {}).get("image") if not model or model.info.takes_pictures else None
        )
        may_be_an_echo = begun.accepted is not None or before.running.busy
        asked = next_messages(before, user_turn(typed, picture), may_be_an_echo)

        def on_start(job: Job) -> None:
            assert job.model and job.trace
            begun.accepted = typed if is_chat(job.trace) else None
            begun.snippets = snippets(self._service, job.model, job.trace, values[panel.picker.quantization])

        async def script(show: Show) -> str:
            settled = await self._settled(show, values)
            settings = panel.settings(settled, canvas=typed if filling else None) | fixed
            model = panel.picker.description(settled)
            takes_turns = not filling and not (model and examples.solves_puzzles(model))
            prompt = (
                with_instruction(instruction, asked) if takes_turns else instruction if filling else typed
            )
            verdict = await show.generate(panel.picker.submit(settled, Request(prompt, settings)), on_start)
            return f"Finished. {verdict or (_AFTER_A_TURN if takes_turns else '')}".strip()

        async with self.player.play(values[self.player.stage], script) as feeds:
            async for feed in feeds:
                yield feed

    def _take_advice(self, values: Values) -> Updates:
        advice = values[self.player.stage].advice
        return self._panel.apply(values, advice.fix) if advice else {self._panel.picker.model: gr.skip()}

    async def _start_over(self, stage: Stage) -> tuple[str, dict[str, Any]]:
        return await self.player.clear(stage), {}


def _modes(chats: bool, solves: bool, can_fill: bool) -> list[tuple[str, str]]:
    if solves:
        return [("Solve", CHAT)]
    return [("Chat" if chats else "Continue", CHAT), *[(FILL, FILL)] * can_fill]


def _attach(event: gr.EventData) -> Any:
    try:
        return editor_value(uploaded(event.file)) | {"maskable": False}
    except PlaygroundError as error:
        tell(gr.Warning, str(error))
        return gr.skip()


async def _after_start(begun: _JustBegun, stage: Stage) -> tuple[dict[str, str | None], dict[str, Any]]:
    accepted, begun.accepted = begun.accepted, None
    is_fork = len(stage.traces) > 1  # the snippets would repeat its parent
    return {"prompt": accepted}, {} if is_fork else begun.snippets
