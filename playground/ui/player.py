"""The one player of every tab, with all that can be done in it: inspect, fork, save, open."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any
from uuid import uuid4

import gradio as gr

from playground.bundled import asset
from playground.engines.base import InspectionRequest, Kind
from playground.errors import PlaygroundError
from playground.lab.comparison import Comparison
from playground.lab.variations import morph_from, variations_of
from playground.serving.backend import Backend
from playground.traces.export import MEDIA_TYPES, export, format_of
from playground.traces.feed import Feed, json_lines, player_markup, player_script, recording_label
from playground.traces.history.keeper import Keeper, Shown
from playground.traces.inspection import CANDIDATES, Inspection
from playground.traces.trace import Trace
from playground.ui.controls import PRIVATE, tell
from playground.ui.screen import Origin, Screen
from playground.ui.show import BATCH_SECONDS, Show, submit_on
from playground.ui.visitors import visitor


class Player:
    def __init__(self, backend: Backend, keeper: Keeper, kind: Kind, **options: Any) -> None:
        self._backend, self._keeper = backend, keeper
        self.screen = gr.State(Screen())  # Gradio gives each open page a copy
        # The template is constant and the values are only data: Gradio would evaluate text in a template.
        self.view = view = gr.HTML(
            "",
            html_template=player_markup(kind, ["steer", "files"]),
            js_on_load=player_script() + asset("download.js") + asset("player/mount.js"),
            apply_default_css=False,
            inspection={},
            download={},
            **options,
        )
        view.save(self._save, self.screen, view, **PRIVATE)
        if kind == "text":
            view.inspect(self._inspect, self.screen, view, **PRIVATE)
            view.fork(self._fork, self.screen, view, **PRIVATE)
        else:
            view.steer(self._steer, self.screen, view, **PRIVATE)

    def play(
        self, screen: Screen, script: Callable[[Show], Awaitable[str]]
    ) -> aclosing[AsyncGenerator[str, None]]:
        """Runs the script, and yields the view's value each time that it has grown."""
        return aclosing(Show(self._backend, self._keeper, screen).stream(script))

    async def open(self, screen: Screen, run: Shown, origin: Origin, message: str | None = None) -> str:
        """Without a message the run is replayed from its start. With one, its last step is shown."""
        await screen.running.end()
        screen.put([run.parent[0], run.trace] if run.parent else [run.trace], origin)
        run_id = None if origin == "demonstration" else self._keeper.remember(visitor(), run)

        def write() -> str:
            feed = Feed("recording")
            (feed.parent(*run.parent) if run.parent else feed).whole(run.trace, run_id)
            if message is None:
                return feed.add("play", message=recording_label(run.trace)).text
            return feed.add("done", message=message).text

        return await asyncio.to_thread(write)

    async def open_pair(self, screen: Screen, traces: list[Trace], labels: list[str], message: str) -> str:
        await screen.running.end()
        screen.put(traces, "history")
        left, right = traces
        feed = Feed("recording").pair(labels, left.kind == "text" and left.model == right.model)
        return await asyncio.to_thread(
            lambda: feed.whole(left).whole(right).add("done", message=message).text
        )

    async def clear(self, screen: Screen) -> str:
        await screen.running.end()
        screen.put([])
        return Feed().add("clear").text

    async def _fork(self, screen: Screen, event: gr.EventData) -> AsyncIterator[str]:
        shown = Screen(traces=screen.traces)  # a run that is ending must not change what was clicked

        async def script(show: Show) -> str:
            await show.fork(shown.lane(event.lane), event.step, pin=event.pin, remask=event.remask, fit=True)
            return "Finished."

        async with self.play(screen, script) as feeds:
            async for feed in feeds:
                yield feed

    async def _steer(self, screen: Screen, event: gr.EventData) -> AsyncIterator[str]:
        shown = Screen(traces=screen.traces)

        async def script(show: Show) -> str:
            parent, changes = shown.lane(event.lane), dict(event.changes)
            prompt = changes.pop("prompt", None)
            if event.action == "fork":
                await show.fork(parent, event.step, kind="image", settings=changes, new_prompt=prompt)
                return "Finished."
            if event.action == "vary":
                request = variations_of(parent, event.picture)
            elif changes.get("guidance_scale"):
                raise PlaygroundError(
                    "A morph goes to other words or another seed. Clear the other guidance."
                )
            else:
                request = morph_from(parent, event.picture, prompt, changes.get("seed"))
            await show.run(submit_on(self._backend, screen, request, parent))
            return "Finished." if event.action == "vary" else "Finished. Save it as a PNG strip, or as a GIF."

        async with self.play(screen, script) as feeds:
            async for feed in feeds:
                yield feed

    async def _inspect(self, screen: Screen, event: gr.EventData) -> AsyncIterator[dict[str, Any]]:
        def answer(**parts: Any) -> dict[str, Any]:
            return gr.update(inspection={"request": event.request, **parts})

        try:
            trace = screen.lane(event.lane)
            inspection = Inspection.of(trace, event.position, CANDIDATES)
            request = InspectionRequest(trace=trace, inspection=inspection)
            async with screen.inspecting.turn() as adopt:
                job = adopt(submit_on(self._backend, screen, request, trace))
                async with aclosing(job.updates(BATCH_SECONDS)) as updates:
                    async for _ in updates:
                        message = "" if job.done else "Recomputing its candidates…"
                        yield answer(looks=json_lines(inspection.looks[:]), message=message)
        except PlaygroundError as error:
            yield answer(message=str(error), failed=True)

    async def _save(self, screen: Screen, event: gr.EventData) -> Any:
        try:
            if event.lane == "both":
                file_format = format_of(f"both.{event.format}")
                content = await asyncio.to_thread(
                    Comparison(screen.lane(0), screen.lane(1)).export, file_format
                )
                return gr.update(
                    download=download(f"comparison.{file_format}", MEDIA_TYPES[file_format], content)
                )
            return gr.update(download=await download_of(screen.lane(event.lane), event.format))
        except PlaygroundError as error:
            tell(gr.Warning, str(error))
            return gr.skip()


async def download_of(trace: Trace, file_format: str) -> dict[str, str]:
    file_format = format_of(f"run.{file_format}")
    content = await asyncio.to_thread(export, trace, file_format)
    return download(f"run-{trace.settings.seed}.{file_format}", MEDIA_TYPES[file_format], content)


def download(name: str, media_type: str, content: bytes) -> dict[str, str]:
    """The file travels inside the reply, so none is left on the server."""
    return {"id": uuid4().hex, "name": name, "uri": f"data:{media_type};base64,{b64encode(content).decode()}"}
