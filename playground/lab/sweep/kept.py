"""A sweep as an entry of the history: what its grid shows, and the runs behind the cells."""

import json
from typing import Any

from playground.lab.sweep.results import Sweep
from playground.traces.document import MAX_BYTES, to_json
from playground.traces.files import parse_trace
from playground.traces.history.entries import shortened
from playground.traces.history.store import Entry
from playground.traces.trace import Trace


def sweep_entry(sweep: Sweep, form: dict[str, Any]) -> Entry:
    """It keeps as many of the runs as would fit in a trace file. `form` is what was typed, by label."""
    state: dict[str, Any] = sweep.to_dict() | {"csv": sweep.to_csv()}
    traces, size = {}, 0
    for index, cell in enumerate(sweep.cells):
        if size < MAX_BYTES and (trace := cell.trace):
            traces[index] = to_json(trace)
            size += len(traces[index])
    prompts, done = (
        [prompt["text"] for prompt in state["prompts"]],
        [c for c in state["cells"] if "text" in c],
    )
    varied = " and ".join(axis["name"] for axis in state["axes"])
    model = ", ".join(dict.fromkeys(cell["model"] for cell in done))
    details = f"sweep of {varied}" if varied else "sweep"
    return Entry(
        kind="sweep",
        model=model,
        title=shortened(prompts[0]) + (f" and {len(prompts) - 1:,} more" if prompts[1:] else ""),
        answer=state["verdict"] or state["status"],
        details=details,
        thumbnail=next((picture for cell in done for picture in cell["thumbnails"]), None),
        words=shortened(" ".join([model, details, *prompts, *(cell["text"] for cell in done)]), 20_000),
        content=json.dumps({"state": state, "traces": traces, "form": form}).encode(),
    )


class KeptSweep:
    def __init__(self, entry: Entry) -> None:
        content = json.loads(entry.content)
        self.state: dict[str, Any] = content["state"]
        self.form: dict[str, Any] = content.get("form", {})
        self._traces: dict[str, str] = content["traces"]

    def trace(self, index: int) -> Trace | None:
        saved = self._traces.get(str(index))
        return parse_trace(saved.encode(errors="backslashreplace")) if saved else None
