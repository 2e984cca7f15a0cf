import json
import signal
import sys
from io import TextIOWrapper
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from playground.cli.flags import flags
from playground.errors import PlaygroundError
from playground.lab.sweep import files as sweep_files
from playground.lab.sweep import sweep as run_sweep
from playground.lab.sweep.axes import SYNTAX, label
from playground.lab.sweep.results import Sweep
from playground.settings.assignments import read_assignments
from playground.settings.images import ImageSettings
from playground.settings.loading import LoadOptions
from playground.settings.signatures import with_settings
from playground.settings.text import TextSettings

_INTERRUPTED = 130
_PREVIEW = 60


@with_settings(flags(ImageSettings) | flags(TextSettings) | flags(LoadOptions))
def sweep(
    prompt: Annotated[str, typer.Argument(help="One prompt. For several, use --prompts.")] = "",
    vary: Annotated[
        list[str] | None,
        typer.Option(help=f"A setting and its values, as {SYNTAX}. Once or twice.", metavar="NAME=VALUES"),
    ] = None,
    prompts: Annotated[
        Path | None,
        typer.Option(help="Text, CSV, TSV or JSON Lines, with prompt and expected.", metavar="FILE"),
    ] = None,
    expected: Annotated[
        list[str] | None, typer.Option(help="The one prompt's right answer. Repeat it for alternatives.")
    ] = None,
    fill: Annotated[bool, typer.Option("--fill", help="Each prompt is a text with [MASK] holes.")] = False,
    model: Annotated[str | None, typer.Option(help="A hub id or a folder.")] = None,
    kind: Annotated[str | None, typer.Option(help="text or image. Else it follows the model.")] = None,
    out: Annotated[
        list[Path] | None,
        typer.Option(
            help="A .csv, .svg or .html file; repeatable. Else sweep.csv and sweep.html.", metavar="FILE"
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    **settings: Any,
) -> None:
    """Vary one or two settings, and measure quality against forward passes. Ctrl-C keeps what is finished."""
    if not vary:
        raise PlaygroundError("Say what to vary, such as --vary steps=4,8,16.", "vary")
    targets = [sweep_files.check_target(path) for path in out or _unused_names()]
    if prompts and prompts.exists() and any(path.exists() and path.samefile(prompts) for path in targets):
        raise PlaygroundError(f"--out would overwrite the prompts in {prompts}. Name another file.", "out")
    axes = read_assignments(vary, one_a_line=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = run_sweep(
        prompt,
        vary=axes,
        prompts=prompts,
        expected=expected,
        fill=fill,
        model=model,
        kind=kind,  # type: ignore[arg-type]  # it is checked there
        progress=sys.stderr.isatty() or _log,
        **settings,
    )
    saved = targets if any(cell.trace for cell in result.cells) else []
    try:
        for path in saved:
            result.save(path)
    finally:
        _show(result, as_json)
    failures = dict.fromkeys(f"Error: {cell.error}" for cell in result.cells if cell.error)
    seed = "" if result.seed is None else f", seed {result.seed}"
    closing = f"{result.status}{seed}." + (f" Saved {', '.join(map(str, saved))}" if saved else "")
    for line in [*failures, *result.warnings, closing]:
        print(_printable(line), file=sys.stderr)
    raise typer.Exit(_INTERRUPTED if result.stopped else 1 if failures else 0)


def _show(result: Sweep, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_dict()))
        return
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a pipe on Windows cannot take every character
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(_table(result))


def _log(result: Sweep) -> None:
    if result.done < result.total and not result.stopped:
        print(_printable(result.status), file=sys.stderr, flush=True)


def _table(result: Sweep) -> Table:
    one_text = result.plan.kind == "text" and len(result.plan.cases) == 1
    figures = [Column(name, justify="right") for name in (result.measure.capitalize(), "Passes", "Seconds")]
    last = Column("Text") if one_text else Column("Prompts", justify="right")
    table = Table(*(axis.name for axis in result.plan.axes), *figures, last, box=None)
    for point, cell in zip(result.points, result.cells, strict=False):
        row = ["", "", ""]
        if point.quality is not None:
            row = [f"{point.quality:.0%}", f"{point.forward_passes:.4g}", f"{point.seconds:.2f}"]
        text = cell.trace.text if cell.trace else "(failed)" if cell.error else "(not run)"
        row.append(text[:_PREVIEW] + "…" * (len(text) > _PREVIEW) if one_text else str(point.prompts))
        table.add_row(*(Text(_printable(part)) for part in [*map(label, point.settings.values()), *row]))
    return table


def _printable(text: str) -> str:
    """A model's output must not be able to drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _unused_names() -> list[Path]:
    stems = ("sweep" if number == 1 else f"sweep-{number}" for number in count(1))
    pairs = ([Path(f"{stem}.csv"), Path(f"{stem}.html")] for stem in stems)
    return next(pair for pair in pairs if not any(path.exists() for path in pair))
