"""Chat, and fill in the blanks."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from playground.engines.base import Request
from playground.errors import PlaygroundError
from playground.frames import Trace
from playground.service import Service
from playground.ui import examples
from playground.ui.conversation import Conversation, messages
from playground.ui.model_picker import model_line, picked, show_loading
from playground.ui.player import Feed, player
from playground.ui.session import Latest
from playground.ui.snippets import snippet_box, snippets
from playground.ui.text_panel import TextPanel

CHAT, FILL = "Chat", "Fill in the blanks"
PRIVATE: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "trigger_mode": "multiple"}

Values = Mapping[Any, Any]


@dataclass
class Session:
    conversation: Conversation = field(default_factory=Conversation)
    run: Latest = field(default_factory=Latest)
    load: Latest = field(default_factory=Latest)
    accepted: str | None = None  # the chat prompt that has just become a turn
    snippets: dict[str, Any] = field(default_factory=dict)


class TextTab:
    def __init__(self, service: Service, page: gr.Blocks) -> None:
        self._service = service
        self._session = gr.State(Session())  # Gradio gives each open page a copy
        self._line = model_line()
        with gr.Row(elem_classes="workbench"):
            with gr.Column(scale=1, min_width=320, elem_classes="bench-main"):
                self._lay_out_prompt()
                self._player = player()
                self._snippets = snippet_box()
            with gr.Column(scale=0, min_width=320, elem_classes="bench-side"):
                self._panel = TextPanel(service)
        self._wire(page)

    def _lay_out_prompt(self) -> None:
        with gr.Row(elem_classes="mode-row"):
            self._mode = gr.Radio(
                [CHAT, FILL], value=CHAT, label="Mode", container=False, elem_classes="segmented"
            )
            self._new_chat = gr.Button("New chat", size="sm", scale=0, min_width=0, elem_classes="quiet")
        with gr.Row(elem_classes="prompt-row"):
            self._prompt = gr.Textbox(
                label="Prompt",
                placeholder="Type a prompt",
                container=False,
                max_lines=8,
                autofocus=True,
                min_width=240,
                elem_classes="prompt-box",
            )
            self._generate = gr.Button("Generate", variant="primary", scale=0, min_width=120)
            self._stop = gr.Button("Stop", scale=0, min_width=72)
        with gr.Row(elem_classes="examples"):
            self._examples = [
                gr.Button(size="sm", scale=0, min_width=0, visible=False) for _ in range(examples.COUNT)
            ]

    def _wire(self, page: gr.Blocks) -> None:
        panel, session = self._panel, self._session
        inputs = {session, self._mode, self._prompt, *panel.inputs}
        adapted = [self._prompt, self._new_chat, *self._examples, *panel.inputs]

        chosen = [page.load, panel.model.input, panel.quantization.input]
        loading = gr.on(chosen, self._load, [session, panel.model, panel.quantization], self._line, **PRIVATE)
        loading.then(self._adapt, inputs, adapted, **PRIVATE)
        gr.on([self._mode.input, panel.preset.input], self._adapt, inputs, adapted, **PRIVATE)
        panel.reset.click(panel.restore_defaults, set(panel.inputs), panel.inputs, **PRIVATE)

        gr.on([self._generate.click, self._prompt.submit], self._run, inputs, self._player, **PRIVATE)
        for example in self._examples:
            example.click(_take_example, [session, example], self._prompt, **PRIVATE).then(
                self._run, inputs, self._player, **PRIVATE
            )
        self._player.begun(_clear_accepted, [session, self._prompt], self._prompt, **PRIVATE)
        self._player.begun(_show_snippets, session, self._snippets, **PRIVATE)
        self._stop.click(_stop, session, **PRIVATE)
        self._new_chat.click(_new_chat, session, [self._player, self._snippets], **PRIVATE)

    async def _load(self, session: Session, model: str, quantization: str) -> AsyncIterator[dict[str, Any]]:
        service = self._service
        async for line in show_loading(service, "text", session.load, picked(model), quantization):
            yield line

    def _adapt(self, values: Values) -> dict[Any, Any]:
        """Fit the page to the loaded model and the mode."""
        filling = values[self._mode] == FILL
        engine = self._panel.engine(values)
        updates = self._panel.adapt(values, filling, loading=values[self._session].load.busy)
        updates[self._new_chat] = gr.update(visible=not filling)
        if engine:
            chats = engine.info.chats
            hint = "Ask something" if chats else "Start a text, and the model continues it"
            hint = "Write a text with holes: [MASK] for one token, [MASK*8] for eight" if filling else hint
            updates[self._prompt] = gr.update(placeholder=hint)
            for button, text in zip(self._examples, examples.EXAMPLES[chats, filling], strict=True):
                updates[button] = gr.update(value=text, visible=True)
        return updates

    async def _run(self, values: Values) -> AsyncIterator[str]:
        session: Session = values[self._session]
        panel, typed, filling = self._panel, values[self._prompt] or "", values[self._mode] == FILL
        conversation, instruction = session.conversation, values[panel.instruction] or ""
        turns, prompt = ([], instruction) if filling else conversation.before(typed)

        def heading(trace: Trace) -> dict[str, Any]:
            if not filling:
                conversation.turns, session.accepted = [*turns, (prompt, trace)], typed
            earlier = [(asked, answered.text) for asked, answered in turns]
            assert job.engine
            session.snippets = snippets(self._service, job.engine, trace, values[panel.quantization])
            return {"turns": earlier, "prompt": prompt, "chats": job.engine.info.chats, "filling": filling}

        def start() -> Any:
            settings = panel.settings(values, canvas=typed if filling else None)
            request = Request(prompt if filling else messages(instruction, turns, prompt), settings)
            return self._service.submit(request, picked(values[panel.model]), values[panel.quantization])

        feed = Feed()
        try:
            async with session.run.replace(start) as job, aclosing(feed.follow(job, heading)) as texts:
                async for text in texts:
                    yield text
        except PlaygroundError as error:
            yield feed.add("error", message=str(error)).text


async def _take_example(session: Session, text: str) -> str:
    session.conversation = Conversation()
    return text


async def _clear_accepted(session: Session, typed: str) -> Any:
    """Empty the box for the next turn, unless the user has typed on since."""
    accepted, session.accepted = session.accepted, None
    return "" if typed == accepted else gr.skip()


async def _show_snippets(session: Session) -> dict[str, Any]:
    return session.snippets


async def _stop(session: Session) -> None:
    session.run.cancel()


async def _new_chat(session: Session) -> tuple[str, dict[str, Any]]:
    await session.run.end()
    session.conversation, session.snippets = Conversation(), {}
    return Feed().add("clear").text, session.snippets
