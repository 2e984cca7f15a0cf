"""What a sweep sends to the page."""

import asyncio
import json

from playground.traces.feed import Feed
from playground.ui.endpoints.sweep import begin_sweep
from playground.ui.tabs import sweep as tab


def test_each_cell_is_sent_once(tiny_server, monkeypatch):
    monkeypatch.setattr("playground.ui.endpoints.sweep.BATCH_SECONDS", 0)
    feed = Feed()

    async def run():
        queued = await begin_sweep(tiny_server.backend, "Hi", {"steps": "1..6"}, {"length": 6}, expected="a")
        async for _ in tab._changes(queued, feed):
            pass

    asyncio.run(run())
    _, grid, *changes = map(json.loads, feed.text.splitlines())
    assert not any("text" in cell for cell in grid["state"]["cells"])
    assert [index for change in changes for index in change["cells"]] == list("012345")
    assert changes[-1]["summary"]["status"].startswith("Finished")
