"""A sweep as a table for spreadsheets, a plot, or a page that opens offline."""

import csv
import json
import os
from collections.abc import Iterable, Mapping
from io import StringIO
from pathlib import Path
from typing import Any

from playground.atomic import check_writable, write_atomically
from playground.bundled import asset
from playground.errors import PlaygroundError
from playground.traces.feed import inert

_COLUMNS = (
    *("prompt", "expected", "text", "quality", "measure", "forward_passes", "completion_tokens"),
    *("seconds", "finish_reason", "seed", "model", "quantization", "error", "answer"),
)
_ENDINGS = (".csv", ".svg", ".html", ".png")
# The most that a spreadsheet's cell holds. It also keeps a huge prompt from being repeated in every row.
_LONGEST_CELL = 32_767


def csv_text(axes: Iterable[str], rows: Iterable[Mapping[str, Any]]) -> str:
    table = StringIO()
    writer = csv.DictWriter(table, dict.fromkeys([*axes, *_COLUMNS]))
    writer.writeheader()
    writer.writerows({name: _as_text(value) for name, value in row.items()} for row in rows)
    return table.getvalue()


def check_target(path: str | os.PathLike[str]) -> Path:
    target = Path(path)
    if target.suffix.lower() not in _ENDINGS:
        raise PlaygroundError(f"A sweep is saved as .csv, .svg, .html or .png; got {target.name!r}.", "out")
    check_writable(target)
    return target


def check_has_pictures(kind: str) -> None:
    if kind != "image":
        raise PlaygroundError("Only a sweep of pictures is saved as .png. Use .svg for the plot.", "out")


def write(target: Path, text: str) -> None:
    # Without the byte-order mark, Excel reads UTF-8 as Windows-1252.
    write_atomically(
        target, text.encode("utf-8-sig" if target.suffix.lower() == ".csv" else "utf-8", errors="replace")
    )


def _as_text(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a text as a formula."""
    if not isinstance(value, str):
        return value
    risky = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    return (f"'{value}" if risky else value)[:_LONGEST_CELL]


def html_text(sweep: Mapping[str, Any]) -> str:
    state = inert(json.dumps(sweep))
    script = f'{asset("sweep/view.js")}\nnew SweepView(document.querySelector(".sweep")).show({state});'
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Sweep</title>'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f'<style>{asset("sweep/view.css")}</style><body class="sweep-file">{asset("sweep/view.html")}'
        f"<script>{script}</script></body></html>"
    )
