"""Chat, and fill in the blanks."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from playground.engines.base import Request
from playground.frames import Trace
from playground.serving.jobs import Job
from playground.serving.service import Service
from playground.traces.recordings import recordings
from playground.ui import examples
from playground.ui.controls import PRIVATE, Values
from playground.ui.conversation import Conversation, Messages, taken_apart, with_instruction
from playground.ui.model_picker import model_line, not_yet_loaded
from playground.ui.player import player
from playground.ui.prompt_row import prompt_box, start_and_stop
from playground.ui.session import Latest
from playground.ui.snippets import snippet_box, snippets
from playground.ui.stage import Stage, save_shown
from playground.ui.tabs.text_panel import TextPanel

CHAT, FILL = "Chat", "Fill in the blanks"
_AFTER_A_TURN = "Send a follow-up, or press Generate to run this turn again."
# In the browser, since a reply from the server would wipe out what was typed while it travelled.
_EMPTY_UNLESS_TYPED_ON = "(typed, accepted) => (typed === accepted.prompt ? '' : typed)"


@dataclass
class Session:
    conversation: Conversation = field(default_factory=Conversation)
    stage: Stage = field(default_factory=Stage)
    load: Latest = field(default_factory=Latest)
    accepted: str | None = None  # the chat prompt that has just become a turn
    snippets: dict[str, Any] = field(default_factory=dict)

    def next_messages(self, typed: str) -> Messages:
        """A double click sends the prompt again before the box has emptied, and means one turn."""
        just_sent = self.accepted is not None or self.stage.run.busy
        repeats = just_sent and typed == self.conversation.last_prompt
        return self.conversation.next_messages("" if repeats else typed)


class TextTab:
    def __init__(self, service: Service, page: gr.Blocks) -> None:
        self._service = service
        self._session = gr.State(Session())  # Gradio gives each open page a copy
        self._line = model_line()
        with gr.Row(elem_classes="workbench"):
            with gr.Column(scale=1, min_width=320, elem_classes="bench-main"):
                self._lay_out_prompt()
                self._player = player("text", ["steer", "files"])
                self._snippets = snippet_box()
            with gr.Column(scale=0, min_width=320, elem_classes="bench-side"):
                self._panel = TextPanel(service)
        self.restore_inputs = {self._session, self._mode, self._prompt, *self._panel.inputs}
        self.restore_outputs = [
            self._line,
            self._player,
            self._snippets,
            self._mode,
            self._prompt,
            *self._panel.inputs,
        ]
        self._wire_settings(page)
        self._wire_runs(page)

    async def restore(self, values: Values, trace: Trace) -> dict[Any, Any]:
        """Play a saved run, and set the page up to repeat it."""
        session: Session = values[self._session]
        (instruction, earlier, prompt), canvas = taken_apart(trace), trace.settings.get("canvas")
        feed = await session.stage.replay(trace, to_repeat=True)
        session.conversation = Conversation([] if canvas else earlier)
        return self._panel.restore(values, trace, prompt if canvas else instruction) | {
            self._line: not_yet_loaded(trace.model),
            self._player: feed,
            self._snippets: {},
            self._mode: FILL if canvas else CHAT,
            self._prompt: canvas or prompt,
        }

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

    def _wire_settings(self, page: gr.Blocks) -> None:
        panel, inputs = self._panel, self.restore_inputs
        adapted = [
            self._mode,
            self._prompt,
            self._new_chat,
            *self._examples,
            *self._recordings,
            *panel.inputs,
        ]
        chosen = [page.load, panel.model.input, panel.quantization.input]
        gr.on(chosen, self._load, inputs, self._line, **PRIVATE).then(self._adapt, inputs, adapted, **PRIVATE)
        gr.on([self._mode.input, panel.preset.input], self._adapt, inputs, adapted, **PRIVATE)
        self._player.begun(self._meet_restored_model, inputs, [self._line, *adapted], **PRIVATE)
        panel.reset.click(panel.restore_defaults, set(panel.inputs), panel.inputs, **PRIVATE)

    def _wire_runs(self, page: gr.Blocks) -> None:
        session, inputs, shown = self._session, self.restore_inputs, self._player
        gr.on([self._generate.click, self._prompt.submit], self._run, inputs, shown, **PRIVATE)
        for example in self._examples:
            example.click(_take_example, [session, example], self._prompt, **PRIVATE).then(
                self._run, inputs, shown, **PRIVATE
            )
        page.load(self._play_recording_while_loading, session, [shown, *self._recordings], **PRIVATE)
        for button, title in zip(self._recordings, recordings(), strict=True):
            button.click(_play_recording, [session, gr.State(title)], shown, **PRIVATE)
        accepted = gr.JSON(visible=False)
        shown.begun(_after_start, session, [accepted, self._snippets], **PRIVATE).then(
            None, [self._prompt, accepted], self._prompt, js=_EMPTY_UNLESS_TYPED_ON, **PRIVATE
        )
        shown.inspect(self._inspect, session, shown, **PRIVATE)
        shown.fork(self._fork, session, shown, **PRIVATE)
        shown.save(save_shown, session, shown, **PRIVATE)
        shown.advised(self._take_advice, inputs, self._panel.inputs, **PRIVATE).then(
            self._run_again, inputs, shown, **PRIVATE
        )
        self._stop.click(_stop, session, **PRIVATE)
        self._new_chat.click(_new_chat, session, [shown, self._snippets], **PRIVATE)

    async def _load(self, values: Values) -> AsyncIterator[dict[str, Any]]:
        async for line in self._panel.load(values, values[self._session].load):
            yield line

    def _adapt(self, values: Values) -> dict[Any, Any]:
        """Fit the page to the loaded model and the mode."""
        model = self._panel.description(values)
        can_fill = model is None or "canvas" in model.controls
        filling = can_fill and values[self._mode] == FILL
        updates = self._panel.adapt(values, filling, loading=values[self._session].load.busy)
        updates[self._new_chat] = gr.update(visible=not filling)
        if model:
            chats = model.info.chats
            hint = "Ask something" if chats else "Start a text, and the model continues it"
            hint = "Write a text with holes: [MASK] for one token, [MASK*8] for eight" if filling else hint
            updates[self._prompt] = gr.update(placeholder=hint)
            updates[self._mode] = (
                gr.update(choices=[CHAT, FILL]) if can_fill else gr.update(choices=[CHAT], value=CHAT)
            )
            updates |= {button: gr.update(visible=False) for button in self._recordings}
            for button, text in zip(self._examples, examples.EXAMPLES[chats, filling], strict=True):
                updates[button] = gr.update(value=text, visible=True)
        return updates

    async def _meet_restored_model(self, values: Values) -> dict[Any, Any]:
        """A dropped trace only names its model, which the first run then loads."""
        if not self._panel.awaits_model(values):
            return {self._line: gr.skip()}
        return {self._line: [line async for line in self._load(values)][-1]} | self._adapt(values)

    async def _play_recording_while_loading(self, session: Session) -> dict[Any, Any]:
        if self._service.health()["ok"] or session.stage.traces or session.stage.run.busy:
            return {self._player: gr.skip()}
        feed = await _play_recording(session, next(iter(recordings())))
        return {self._player: feed} | {button: gr.update(visible=True) for button in self._recordings}

    async def _run(self, values: Values) -> AsyncGenerator[str, None]:
        session: Session = values[self._session]
        panel, typed, filling = self._panel, values[self._prompt] or "", values[self._mode] == FILL
        instruction, asked = values[panel.instruction] or "", session.next_messages(typed)

        def start() -> Job:
            settings = panel.settings(values, canvas=typed if filling else None)
            request = Request(instruction if filling else with_instruction(instruction, asked), settings)
            return panel.submit(values, request)

        def on_start(job: Job) -> None:
            assert job.model and job.trace
            if not filling:
                session.conversation, session.accepted = Conversation(asked, job.trace), typed
            session.snippets = snippets(self._service, job.model, job.trace, values[panel.quantization])

        async with aclosing(session.stage.play(start, on_start, "" if filling else _AFTER_A_TURN)) as texts:
            async for text in texts:
                yield text

    def _take_advice(self, values: Values) -> dict[Any, Any]:
        advice = values[self._session].stage.advice
        return self._panel.apply(values, advice.fix) if advice else {self._panel.model: gr.skip()}

    async def _run_again(self, values: Values) -> AsyncIterator[str]:
        """The last turn, whatever has been typed since."""
        repeat = values if values[self._mode] == FILL else {**values, self._prompt: ""}
        async with aclosing(self._run(repeat)) as texts:
            async for text in texts:
                yield text

    async def _inspect(self, session: Session, event: gr.EventData) -> AsyncIterator[dict[str, Any]]:
        async with aclosing(session.stage.inspect(self._service, event)) as answers:
            async for answer in answers:
                yield gr.update(inspection=answer)

    async def _fork(self, session: Session, event: gr.EventData) -> AsyncIterator[str]:
        shown = list(session.stage.traces)

        def on_start(job: Job) -> None:
            session.snippets = {}  # they would repeat the parent
            if session.conversation.answer in shown:  # the chat goes on from the fork
                session.conversation.answer = job.trace

        async with aclosing(session.stage.fork(self._service, event, on_start)) as texts:
            async for text in texts:
                yield text


async def _take_example(session: Session, text: str) -> str:
    session.conversation = Conversation()
    return text


async def _play_recording(session: Session, title: str) -> str:
    return await session.stage.replay(recordings()[title])


async def _after_start(session: Session) -> tuple[dict[str, str | None], dict[str, Any]]:
    accepted, session.accepted = session.accepted, None
    return {"prompt": accepted}, session.snippets


async def _stop(session: Session) -> None:
    session.stage.run.cancel()
    session.stage.inspecting.cancel()


async def _new_chat(session: Session) -> tuple[str, dict[str, Any]]:
    feed = await session.stage.clear()
    session.conversation, session.snippets = Conversation(), {}
    return feed, session.snippets
