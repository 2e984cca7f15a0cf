"""The list of kept runs: search, open, star, delete, export, compare."""

import json
from asyncio import wrap_future
from collections.abc import Awaitable, Callable
from typing import Any
from uuid import uuid4

import gradio as gr

from playground.bundled import asset
from playground.errors import PlaygroundError
from playground.serving.backend import Backend
from playground.traces.history.keeper import Keeper, Shown
from playground.traces.history.store import Entry
from playground.ui.controls import PRIVATE, tell
from playground.ui.player import download, download_of
from playground.ui.visitors import visitor

_MOST_LISTED = 2000


class HistoryTab:
    def __init__(self, backend: Backend, keeper: Keeper, tab: gr.Tab) -> None:
        self._backend, self._keeper = backend, keeper
        self.view = view = gr.HTML(
            {},
            html_template=asset("history/list.html"),
            js_on_load=asset("download.js") + asset("history/list.js"),
            apply_default_css=False,
            download={},
        )
        tab.select(None, js="() => { document.dispatchEvent(new Event('playground-history')); }", **PRIVATE)
        view.listed(self._listing_after(None), None, view, **PRIVATE)
        view.starred(self._listing_after(self._star), None, view, **PRIVATE)
        view.deleted(self._listing_after(self._delete), None, view, **PRIVATE)
        view.restored(self._listing_after(self._restore), None, view, **PRIVATE)
        view.exported(self._export, None, view, **PRIVATE)

    async def run(self, run_id: Any) -> Shown:
        return await wrap_future(self._keeper.reopen(visitor(), str(run_id)))

    async def entry(self, entry_id: Any) -> Entry:
        name = visitor()
        return await wrap_future(self._keeper.ask(lambda store: store.read(name, str(entry_id))))

    def _listing_after(
        self, change: Callable[[str, gr.EventData], Awaitable[None]] | None
    ) -> Callable[[gr.EventData], Awaitable[dict[str, Any]]]:
        async def listing(event: gr.EventData) -> dict[str, Any]:
            name, count = visitor(), min(int(event.count), _MOST_LISTED)
            words, starred = str(event.words)[:1000], bool(event.starredOnly)
            answer = {"request": event.request, "id": uuid4().hex}
            try:
                if change:
                    await change(name, event)
                entries = await wrap_future(self._keeper.listing(name, words, starred, max(count, 0) + 1))
            except PlaygroundError as error:
                return answer | {"error": str(error)}
            notice = self._keeper.last_trouble(name)
            return answer | {"entries": entries[:count], "more": len(entries) > count, "notice": notice}

        return listing

    async def _star(self, name: str, event: gr.EventData) -> None:
        await wrap_future(self._keeper.ask(lambda store: store.star(name, str(event.id), bool(event.on))))

    async def _delete(self, name: str, event: gr.EventData) -> None:
        await wrap_future(self._keeper.delete(name, str(event.id)))

    async def _restore(self, name: str, event: gr.EventData) -> None:
        await wrap_future(self._keeper.undo_delete(name, str(event.id)))

    async def _export(self, event: gr.EventData) -> Any:
        try:
            if event.format != "csv":
                return gr.update(download=await download_of((await self.run(event.id)).trace, event.format))
            table = json.loads((await self.entry(event.id)).content).get("state", {}).get("csv", "")
            return gr.update(download=download("sweep.csv", "text/csv", table.encode("utf-8-sig", "replace")))
        except PlaygroundError as error:
            tell(gr.Warning, str(error))
            return gr.skip()
