"""A sweep as a table for spreadsheets, a plot, or a page that opens offline."""

from __future__ import annotations

import csv
import json
import os
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playground.bundled import asset
from playground.errors import PlaygroundError
from playground.lab.sweep.axes import label
from playground.traces.atomic import check_writable, write_atomically
from playground.traces.feed import inert

if TYPE_CHECKING:
    from playground.lab.sweep.results import Sweep, SweepCell

_COLUMNS = (
    *("prompt", "expected", "text", "quality", "measure", "forward_passes", "completion_tokens"),
    *("seconds", "finish_reason", "seed", "model", "quantization", "error"),
)
_ENDINGS = (".csv", ".svg", ".html")


def csv_text(sweep: Sweep) -> str:
    table = StringIO()
    writer = csv.DictWriter(table, dict.fromkeys([*(axis.name for axis in sweep.plan.axes), *_COLUMNS]))
    writer.writeheader()
    for cell, slot in zip(sweep.cells, sweep.plan.slots, strict=True):
        if slot.trial.ended:
            row = slot.trial.weights._asdict() | {"seed": sweep.seed, "measure": sweep.measure} | _row(cell)
            writer.writerow({name: _as_text(value) for name, value in row.items()})
    return table.getvalue()


def check_target(path: str | os.PathLike[str]) -> Path:
    target = Path(path)
    if target.suffix.lower() not in _ENDINGS:
        raise PlaygroundError(f"A sweep is saved as .csv, .svg or .html; got {target.name!r}.", "out")
    check_writable(target)
    return target


def save(sweep: Sweep, path: str | os.PathLike[str]) -> None:
    target = check_target(path)
    ending = target.suffix.lower()
    text = sweep.to_csv() if ending == ".csv" else sweep.to_svg() if ending == ".svg" else _html(sweep)
    # Without the byte-order mark, Excel reads UTF-8 as Windows-1252.
    write_atomically(target, text.encode("utf-8-sig" if ending == ".csv" else "utf-8", errors="replace"))


def _row(cell: SweepCell) -> dict[str, Any]:
    row: dict[str, Any] = {"prompt": cell.prompt, "expected": " | ".join(cell.expected), "error": cell.error}
    if trace := cell.trace:
        row |= {
            "text": trace.text,
            "quality": None if cell.quality is None else round(cell.quality, 4),
            "forward_passes": trace.usage.forward_passes,
            "completion_tokens": trace.usage.completion_tokens,
            "seconds": round(trace.frames[-1].elapsed, 3),
            "finish_reason": trace.finish_reason,
            "model": trace.model,
        }
    return row | {name: label(v) if isinstance(v, bool | list) else v for name, v in cell.values.items()}


def _as_text(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a text as a formula."""
    if not isinstance(value, str):
        return value
    risky = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    return f"'{value}" if risky else value


def _html(sweep: Sweep) -> str:
    state = inert(json.dumps(sweep.to_dict() | {"csv": sweep.to_csv()}))
    script = f'{asset("sweep/view.js")}\nnew SweepView(document.querySelector(".sweep")).show({state});'
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Sweep</title>'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f'<style>{asset("sweep/view.css")}</style><body class="sweep-file">{asset("sweep/view.html")}'
        f"<script>{script}</script></body></html>"
    )
