"""Chat, fill in the blanks, and revise."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gradio as gr

from playground.engines.base import Request
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError
from playground.serving.backend import Backend
from playground.serving.jobs import Job
from playground.traces.feed import is_puzzle
from playground.traces.history.keeper import Keeper, Shown
from playground.traces.recordings import recordings
from playground.traces.trace import Trace
from playground.ui import examples
from playground.ui.controls import PRIVATE, Updates, Values, tell
from playground.ui.conversation import (
    is_chat,
    last_prompt,
    next_messages,
    prompts_of,
    taken_apart,
    typed_for,
    user_turn,
    with_instruction,
)
from playground.ui.player import Player
from playground.ui.prompt_row import prompt_box, start_and_stop
from playground.ui.reviser import Reviser, differences, still_locked
from playground.ui.screen import Origin, Screen
from playground.ui.show import Show
from playground.ui.snippets import snippet_box, snippets
from playground.ui.starting_picture import editor_value, picture_editor
from playground.ui.tabs.base import ModelTab
from playground.ui.tabs.text_panel import TextPanel
from playground.ui.uploads import uploaded

CHAT, FILL, REVISE = "Chat", "Fill in the blanks", "Revise"
_AFTER_A_TURN = "Send a follow-up, or press Generate to run this turn again."
# In the browser, since a reply from the server would wipe out what was typed while it travelled.
_CLEAR_IF_UNCHANGED = "(typed, accepted) => (typed === accepted.prompt ? '' : typed)"
_HIDE_ADVICE = "() => { document.querySelector('#text-player .advice').hidden = true; }"
_REVIEW = f"(mode) => {{ if (mode === '{REVISE}') document.dispatchEvent(new Event('playground-review')); }}"
_SHOW_REVISER = f"""(mode) => {{
  document.dispatchEvent(new CustomEvent('playground-revising', {{ detail: mode === '{REVISE}' }}));
}}"""


@dataclass
class _PutAside:
    """What an example or a new chat has taken the place of."""

    mode: str = CHAT
    typed: str = ""
    chat: Trace | None = None


@dataclass
class _JustBegun:
    """What the page fetches once its player has a new run."""

    accepted: str | None = None  # the chat prompt that has become a turn
    snippets: dict[str, Any] = field(default_factory=dict)


class TextTab(ModelTab):
    _panel: TextPanel

    def __init__(self, backend: Backend, keeper: Keeper) -> None:
        super().__init__()
        self._backend = backend
        self._begun, self._aside = gr.State(_JustBegun()), gr.State(_PutAside())
        with gr.Row(elem_classes="workbench"):
            with gr.Column(scale=1, min_width=320, elem_classes="bench-main"):
                self._lay_out_prompt()
                self._picture = picture_editor("Add a picture…", visible=False)
                self._reviser = Reviser()
                self.player = Player(backend, keeper, "text", elem_id="text-player")
                self._snippets = snippet_box()
            with gr.Column(scale=0, min_width=320, elem_classes="bench-side"):
                self._panel = TextPanel(backend)
        self.drafted = [self._mode, self._prompt, *self._panel.inputs]
        self.inputs = {self._loading, self._begun, self.player.screen, self._picture, *self.drafted}
        self._adapted = [
            self._mode,
            self._prompt,
            *self._panel.outputs,
            self._new_chat,
            self._generate,
            self._picture,
            self._snippets,
            *self._examples,
            *self._recordings,
        ]
        self._wire_model()
        self._wire_settings()
        self._wire_runs()
        self._wire_revising()

    def greet_after(self, listen: Any) -> None:
        """Load the model, and play a recording meanwhile."""
        self.load_after(listen, unasked=True)
        shown = [self.player.view, *self._recordings]
        listen(self._play_recording_while_loading, self.player.screen, shown, **PRIVATE)

    def _lay_out_prompt(self) -> None:
        with gr.Row(elem_classes="mode-row"):
            self._mode = gr.Radio(
                [CHAT, FILL], value=CHAT, label="Mode", container=False, elem_classes="segmented"
            )
            quiet: dict[str, Any] = {"size": "sm", "scale": 0, "min_width": 0, "elem_classes": "quiet"}
            self._go_back = gr.Button("Back to my text", visible=False, **quiet)
            self._new_chat = gr.Button("New chat", **quiet)
        with gr.Row(elem_classes="prompt-row"):
            self._prompt = prompt_box(placeholder="Type a prompt", autofocus=True, elem_id="text-prompt")
            self._generate, self._stop = start_and_stop()
        chip: dict[str, Any] = {"size": "sm", "scale": 0, "min_width": 0, "visible": False}
        with gr.Row(elem_classes="examples"):
            self._examples = [gr.Button(**chip) for _ in range(examples.COUNT)]
            self._recordings = [
                gr.Button(f"Recording: {title}", elem_classes="recorded", **chip) for title in recordings()
            ]

    def _wire_settings(self) -> None:
        self._adapt_after(partial(gr.on, [self._mode.input, *self._panel.shifts]))
        self._mode.input(
            self._return_to_the_chat, [self._mode, self.player.screen], self.player.view, **PRIVATE
        )
        # Advice is about the run on show, and would be applied to another mode's or model's settings.
        gr.on([self._mode.change, self._panel.picker.model.input], None, js=_HIDE_ADVICE, **PRIVATE)

    def _wire_runs(self) -> None:
        inputs, screen, view = self.inputs, self.player.screen, self.player.view
        gr.on([self._generate.click, self._prompt.submit], self._run, inputs, view, **PRIVATE)
        at_stake: set[Any] = {self._aside, self._mode, self._prompt, screen}
        for example in self._examples:
            taken = example.click(
                partial(self._take_example, example),
                {example, *at_stake},
                [self._prompt, self._go_back],
                **PRIVATE,
            )
            taken.then(self._run_afresh, inputs, view, **PRIVATE)
            taken.then(None, self._mode, js=_REVIEW, **PRIVATE)
        returned = self._go_back.click(
            self._take_back, at_stake, [self._mode, self._prompt, self._go_back, view], **PRIVATE
        )
        self._adapt_after(returned.then)
        for button, title in zip(self._recordings, recordings(), strict=True):
            button.click(self._play_recording, [screen, gr.State(title)], view, **PRIVATE)
        accepted = gr.JSON(visible=False)
        view.begun(_after_start, [self._begun, screen], [accepted, self._snippets], **PRIVATE).then(
            None, [self._prompt, accepted], self._prompt, js=_CLEAR_IF_UNCHANGED, **PRIVATE
        )
        # The picture has gone into the chat, so its editor is emptied.
        view.begun(None, None, self._picture, js="() => ({})", **PRIVATE)
        self._picture.picked(_attach, None, self._picture, **PRIVATE)
        view.advised(self._take_advice, inputs, self._panel.inputs, **PRIVATE).then(
            self._run_again, inputs, view, **PRIVATE
        )
        self._stop.click(Screen.stop, screen, **PRIVATE)
        self._new_chat.click(self._start_over, at_stake, [view, self._snippets, self._go_back], **PRIVATE)

    def _wire_revising(self) -> None:
        view = self._reviser.view
        self._reviser.wire(self._panel.picker, self.player.screen)
        self._mode.change(None, self._mode, js=_SHOW_REVISER, **PRIVATE)
        gr.on([self._generate.click, self._prompt.submit], None, self._mode, js=_REVIEW, **PRIVATE)
        view.rewritten(self._rewrite, self.inputs, [view, self.player.view], **PRIVATE)

    def _take_up(self, values: Values, run: Shown, origin: Origin) -> Updates:
        trace, before = run.trace, values[self.player.screen].last
        mode = REVISE if trace.settings.get("revise") else FILL if trace.settings.get("canvas") else CHAT
        instruction = taken_apart(trace)[0] if mode == CHAT else last_prompt(trace)
        chats, solves = bool(trace.made_with.get("chats")), is_puzzle(trace)
        updates = self._panel.restore(values, trace, instruction) | self._prompting(chats, solves, mode)
        offered = {"canvas", *trace.made_with.get("controls", ())}
        updates[self._mode] = gr.update(choices=_modes(chats, solves, offered), value=mode)
        # A chat from the history goes on with what has been typed, unless that was the run on show before.
        if not is_chat(trace) or origin == "file":
            updates[self._prompt]["value"] = typed_for(trace)
        elif before and not is_chat(before) and values[self._prompt] == typed_for(before):
            updates[self._prompt]["value"] = ""
        return updates | {self._snippets: {}}

    def _fit_without_model(self, values: Values) -> Updates:
        return {self._new_chat: gr.update(visible=values[self._mode] == CHAT)}

    def _fit(self, values: Values, model: ModelDescription) -> Updates:
        chats, solves = model.info.chats, examples.solves_puzzles(model)
        modes, mode = _modes(chats, solves, model.controls), values[self._mode]
        has_mode = mode in [value for _, value in modes]
        mode = mode if has_mode else CHAT
        return {
            **self._panel.adapt(values, model, filling=mode != CHAT),
            **self._prompting(chats, solves, mode),
            **self._snippets_after_a_reload(values, model),
            self._panel.instruction: gr.update(visible=not solves),
            self._picture: gr.update(visible=model.info.takes_pictures and mode == CHAT),
            self._mode: gr.update(choices=modes) | ({} if has_mode else {"value": CHAT}),
        }

    def _snippets_after_a_reload(self, values: Values, model: ModelDescription) -> Updates:
        screen: Screen = values[self.player.screen]
        trace = screen.last if screen.origin == "run" and not values[self._begun].snippets else None
        if not trace or trace.edits or trace.model != model.info.name:
            return {}
        return {self._snippets: snippets(self._backend, model, trace, trace.made_with.get("quantization"))}

    def _prompting(self, chats: bool, solves: bool, mode: str) -> Updates:
        """The hint, the examples and the buttons."""
        titles = examples.TO_REVISE if mode == REVISE else examples.titles(chats, solves, mode == FILL)
        hint = "Paste a text" if mode == REVISE else examples.hint(chats, solves, mode == FILL)
        shown = zip(self._examples, titles, strict=True)
        return {
            self._prompt: gr.update(placeholder=hint),
            self._generate: "Review" if mode == REVISE else "Generate",
            self._new_chat: gr.update(
                value="New chat" if chats else "New text", visible=mode == CHAT and not solves
            ),
            **{button: gr.update(visible=False) for button in self._recordings},
            **{button: gr.update(value=text, visible=True) for button, text in shown},
        }

    async def _play_recording_while_loading(self, screen: Screen) -> Updates:
        if self._backend.health()["ok"] or screen.traces or screen.running.busy:
            return {self.player.view: gr.skip()}
        feed = await self._play_recording(screen, next(iter(recordings())))
        return {self.player.view: feed} | {button: gr.update(visible=True) for button in self._recordings}

    async def _play_recording(self, screen: Screen, title: str) -> str:
        return await self.player.open(screen, Shown(recordings()[title]), "demonstration")

    async def _run(self, values: Values) -> AsyncIterator[str]:
        async with aclosing(self._play(values, values[self.player.screen])) as feeds:
            async for feed in feeds:
                yield feed

    async def _run_afresh(self, values: Values) -> AsyncIterator[str]:
        async with aclosing(self._play(values, Screen())) as feeds:
            async for feed in feeds:
                yield feed

    async def _run_again(self, values: Values) -> AsyncIterator[str]:
        """The run on show with its own seed, whatever has been typed since, so that only the fix differs."""
        screen: Screen = values[self.player.screen]
        if screen.last:
            again = {
                **values,
                self._prompt: "" if is_chat(screen.last) else typed_for(screen.last),
                self._picture: {},
            }
            async with aclosing(self._play(again, screen, seed=screen.last.settings.seed)) as feeds:
                async for feed in feeds:
                    yield feed

    async def _play(self, values: Values, before: Screen, **fixed: Any) -> AsyncGenerator[Any, None]:
        """`before` shows the turns that the prompt follows."""
        if values[self._mode] == REVISE:  # the reviser asks for its own runs
            yield gr.skip()
            return
        panel, begun = self._panel, values[self._begun]
        typed, filling = values[self._prompt] or "", values[self._mode] == FILL
        instruction = values[panel.instruction] or ""
        model = panel.picker.description(values)
        picture = (
            (values[self._picture] or {}).get("image") if not model or model.info.takes_pictures else None
        )
        if filling:
            _note_chat(values[self.player.screen])
        may_be_an_echo = begun.accepted is not None or before.running.busy
        asked = next_messages(before, user_turn(typed, picture), may_be_an_echo)

        def on_start(job: Job) -> None:
            assert job.model and job.trace
            begun.accepted = typed if is_chat(job.trace) else None
            begun.snippets = snippets(self._backend, job.model, job.trace, values[panel.picker.quantization])

        async def script(show: Show) -> str:
            settled = await self._settled(show, values)
            settings = panel.settings(settled, canvas=typed if filling else None) | fixed
            model = panel.picker.description(settled)
            takes_turns = not filling and not (model and examples.solves_puzzles(model))
            prompt = (
                with_instruction(instruction, asked) if takes_turns else instruction if filling else typed
            )
            request = Request(prompt, settings, keeps_candidates=True)
            verdict = await show.generate(panel.picker.submit(settled, request), on_start)
            return f"Finished. {verdict or (_AFTER_A_TURN if takes_turns else '')}".strip()

        async with self.player.play(values[self.player.screen], script) as feeds:
            async for feed in feeds:
                yield feed

    def _take_advice(self, values: Values) -> Updates:
        advice = values[self.player.screen].advice
        return self._panel.apply(values, advice.fix) if advice else {self._panel.picker.model: gr.skip()}

    async def _rewrite(self, values: Values, event: gr.EventData) -> AsyncIterator[Updates]:
        screen, answer = values[self.player.screen], {"request": event.request, "ended": "stopped"}

        def on_start(job: Job) -> None:
            assert job.model and job.trace
            quantization = values[self._panel.picker.quantization]
            values[self._begun].snippets = snippets(self._backend, job.model, job.trace, quantization)

        async def script(show: Show) -> str:
            try:
                settled = await self._settled(show, values)
                settings = self._panel.settings(settled, canvas="") | {"canvas": None, "revise": event.text}
                settings |= {"strength": event.strength, "lock": still_locked(event.text, event.lock)}
                request = Request(values[self._panel.instruction] or "", settings, keeps_candidates=True)
                trace = await show.run(self._panel.picker.submit(settled, request), on_start)
            except PlaygroundError as error:
                answer["error"] = str(error)
                raise
            answer["differences"] = await asyncio.to_thread(differences, event.text, trace.text)
            return "Finished."

        _note_chat(screen)
        async with self.player.play(screen, script) as feeds:
            async for feed in feeds:
                yield {self.player.view: feed}
        yield {self._reviser.view: answer}

    async def _return_to_the_chat(self, mode: str, screen: Screen) -> Any:
        if mode != CHAT or not screen.chat or (screen.last and is_chat(screen.last)):
            return gr.skip()
        chat, screen.chat = screen.chat, None
        return await self.player.open(screen, Shown(chat), "run", _AFTER_A_TURN)

    async def _take_example(self, example: gr.Button, values: Values) -> Updates:
        return {self._prompt: examples.prompt_of(values[example])} | self._put_aside(values)

    async def _start_over(self, values: Values) -> Updates:
        aside = self._put_aside({**values, self._prompt: ""})
        return aside | {
            self.player.view: await self.player.clear(values[self.player.screen]),
            self._snippets: {},
        }

    def _put_aside(self, values: Values) -> Updates:
        """Only what is the user's own, so that trying a second example does not lose it."""
        screen, typed = values[self.player.screen], values[self._prompt] or ""
        chat = screen.last if values[self._mode] == CHAT and screen.origin != "demonstration" else None
        if chat and not (
            is_chat(chat) and any(not examples.is_an_example(text) for text in prompts_of(chat))
        ):
            chat = None
        typed = "" if examples.is_an_example(typed) else typed
        if not (chat or typed.strip()):
            return {}
        aside = values[self._aside]
        aside.mode, aside.typed, aside.chat = values[self._mode], typed, chat
        return {
            self._go_back: gr.update(visible=True, value="Back to my chat" if chat else "Back to my text")
        }

    async def _take_back(self, values: Values) -> Updates:
        aside, screen = values[self._aside], values[self.player.screen]
        await screen.running.end()
        updates = {self._mode: aside.mode, self._go_back: gr.update(visible=False)}
        if aside.typed or examples.is_an_example(values[self._prompt] or ""):
            updates[self._prompt] = aside.typed
        if aside.chat:
            updates[self.player.view] = await self.player.open(
                screen, Shown(aside.chat), "run", _AFTER_A_TURN
            )
        elif aside.mode == CHAT:
            updates[self.player.view] = await self.player.clear(screen)
        return updates


def _note_chat(screen: Screen) -> None:
    if screen.last and is_chat(screen.last) and screen.origin != "demonstration":
        screen.chat = screen.last


def _modes(chats: bool, solves: bool, controls: Collection[str]) -> list[tuple[str, str]]:
    if solves:
        return [("Solve", CHAT)]
    others = [(mode, mode) for mode, setting in ((FILL, "canvas"), (REVISE, "revise")) if setting in controls]
    return [("Chat" if chats else "Continue", CHAT), *others]


def _attach(event: gr.EventData) -> Any:
    try:
        return editor_value(uploaded(event.file)) | {"maskable": False}
    except PlaygroundError as error:
        tell(gr.Warning, str(error))
        return gr.skip()


async def _after_start(begun: _JustBegun, screen: Screen) -> tuple[dict[str, str | None], dict[str, Any]]:
    accepted, begun.accepted = begun.accepted, None
    is_fork = len(screen.traces) > 1  # the snippets would repeat its parent
    return {"prompt": accepted}, {} if is_fork else begun.snippets
