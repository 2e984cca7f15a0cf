import json
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from io import TextIOWrapper
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from playground.cli.flags import flags
from playground.errors import PlaygroundError
from playground.frames import Record
from playground.lab.grading import SCORERS
from playground.lab.sweep import files as sweep_files
from playground.lab.sweep import sweep as run_sweep
from playground.lab.sweep.axes import SYNTAX, VARIANT, label
from playground.lab.sweep.cells import SweepCell
from playground.lab.sweep.results import Sweep
from playground.models.fingerprint import digest
from playground.settings.assignments import read_assignments
from playground.settings.images import ImageSettings
from playground.settings.loading import LoadOptions
from playground.settings.replicas import ReplicaOptions
from playground.settings.signatures import with_settings
from playground.settings.text import TextSettings

_INTERRUPTED = 130
_PREVIEW = 60


@with_settings(flags(ImageSettings) | flags(TextSettings) | flags(LoadOptions) | flags(ReplicaOptions))
def sweep(
    prompt: Annotated[str, typer.Argument(help="One prompt. For several, use --prompts.")] = "",
    vary: Annotated[
        list[str] | None,
        typer.Option(help=f"A setting and its values, as {SYNTAX}. At most twice.", metavar="NAME=VALUES"),
    ] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(
            help="A named sampler, as in 'fast: preset=fast, steps=8'. Each is held against the first.",
            metavar="NAME:SETTINGS",
        ),
    ] = None,
    prompts: Annotated[
        Path | None,
        typer.Option(help="Text, CSV, TSV, JSON Lines, Parquet or Excel.", metavar="FILE"),
    ] = None,
    expected: Annotated[
        list[str] | None, typer.Option(help="The one prompt's right answer. Repeat it for alternatives.")
    ] = None,
    fill: Annotated[
        bool | None, typer.Option(help="Whether [MASK] marks holes to fill. It does if most prompts have it.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(help="The file's name for prompt, expected, canvas or choices.", metavar="FIELD=NAME"),
    ] = None,
    template: Annotated[
        str | None, typer.Option(help="Makes each prompt from columns, as in 'Q: {question} A:'.")
    ] = None,
    template_file: Annotated[Path | None, typer.Option(help="A template in UTF-8.", metavar="FILE")] = None,
    shots: Annotated[
        int | None, typer.Option(help="Make solved examples of the first rows.", metavar="N")
    ] = None,
    limit: Annotated[int | None, typer.Option(help="Take only the first prompts.", metavar="N")] = None,
    encoding: Annotated[
        str | None, typer.Option(help="That of --prompts, such as cp1252. Else it is detected.")
    ] = None,
    scorer: Annotated[str, typer.Option(help=f"One of {', '.join(SCORERS)}.")] = "auto",
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue each prompt, without the chat template.")
    ] = False,
    batch: Annotated[
        int | None,
        typer.Option(help="The most runs in one pass. With 1, each has its own time.", metavar="N"),
    ] = None,
    store: Annotated[
        Path | None,
        typer.Option(help="Keep the runs in this file, and repeat none that it holds.", metavar="FILE"),
    ] = None,
    model: Annotated[str | None, typer.Option(help="A hub id or a folder.")] = None,
    kind: Annotated[str | None, typer.Option(help="text or image. Else it follows the model.")] = None,
    out: Annotated[
        list[Path] | None,
        typer.Option(
            help="A .csv, .svg, .html or .png file; repeatable. Else sweep.csv and sweep.html.",
            metavar="FILE",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    **settings: Any,
) -> None:
    """Score prompts across named variants and up to two settings. After Ctrl-C, the same command resumes."""
    targets = [sweep_files.check_target(path) for path in out or _unused_names()]
    if prompts and prompts.exists() and any(path.exists() and path.samefile(prompts) for path in targets):
        raise PlaygroundError(f"--out would overwrite the prompts in {prompts}. Name another file.", "out")
    # These change no result, so a sweep resumes with other replicas too.
    spread = {name: settings.pop(name, None) for name in ReplicaOptions.model_fields}
    arguments: dict[str, Any] = settings | {
        "vary": read_assignments(vary or (), one_a_line=True),
        "prompts": prompts,
        "expected": expected,
        "fill": fill,
        "columns": read_assignments(columns or ()),
        "template": _template(template, template_file),
        "shots": shots,
        "limit": limit,
        "raw": raw,
        "model": model,
        "kind": kind,
    }
    arguments |= {"encoding": encoding} if encoding else {}
    arguments |= {"variants": "\n".join(variant)} if variant else {}
    kept = store or targets[0].with_name(f"sweep-{digest(prompt, arguments)[:8]}.runs")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    progress = sys.stderr.isatty() or _log
    result = run_sweep(
        prompt, scorer=scorer, batch=batch, store=kept, progress=progress, **spread, **arguments
    )
    saved = targets if any(cell.text is not None for cell in result.cells) else []
    try:
        for path in saved:
            result.save(path)
    finally:
        _show(result, as_json)
    holds_runs = not result.store.is_empty()
    result.store.close()
    failures = dict.fromkeys(f"Error: {cell.error}" for cell in result.cells if cell.error)
    resumable = (result.stopped or failures) and holds_runs
    if not (store or resumable):
        kept.unlink(missing_ok=True)
    seed = "" if result.seed is None else f", seed {result.seed}"
    closing = f"{result.status}{seed}." + (f" Saved {', '.join(map(str, saved))}" if saved else "")
    resumed = f"Resumed: {result.resumed:,} runs came from {kept}." if result.resumed else ""
    advice = f"The same command resumes it from {kept}." if resumable else ""
    verdicts = [result.verdict, *_against_the_first_variant(result)]
    for line in filter(None, [*failures, *result.warnings, resumed, *verdicts, closing, advice]):
        print(_printable(line), file=sys.stderr)
    raise typer.Exit(_INTERRUPTED if result.stopped else 1 if failures else 0)


def _template(text: str | None, file: Path | None) -> str | None:
    if file is None:
        return text
    if text is not None:
        raise PlaygroundError("Give either --template or --template-file.", "template")
    try:
        return file.read_text(encoding="utf-8-sig").removesuffix("\n")  # editors end a file with one
    except (OSError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", "Save it as UTF-8")
        raise PlaygroundError(f"{file.name} cannot be read. {cause}.", "template") from None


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


def _against_the_first_variant(result: Sweep) -> Iterator[str]:
    for point in result.points:
        if VARIANT in point.settings and point.point[0]:
            with suppress(PlaygroundError):  # one of the two has no scored run
                paired = result.paired(point, point.settings | {VARIANT: result.plan.axes[0].values[0]})
                yield f"{paired.verdict} Prompts on which they disagree: {len(paired.disagreements):,}."


def _table(result: Sweep) -> Table:
    """One prompt's texts, or else the points."""
    one_text = result.measure and len(result.plan.cases) == 1
    rows = (
        [_text_row(c, result) for c in result.cells] if one_text else [_point_row(p) for p in result.points]
    )
    quality = (result.measure or "").capitalize()
    table = Table(box=None)
    shown = [name for name in rows[0] if result.measure or name not in ("Quality", "Prompts", "95% interval")]
    for name in shown:
        is_a_figure = name in ("Quality", "Passes", "Seconds")
        table.add_column(quality if name == "Quality" else name, justify="right" if is_a_figure else "left")
    for row in rows:
        table.add_row(*(Text(_printable(row[name])) for name in shown))
    return table


def _text_row(cell: SweepCell, result: Sweep) -> dict[str, str]:
    cost = (cell.result.forward_passes, cell.result.seconds) if cell.result else (None, None)
    text = cell.text if cell.text is not None else "(failed)" if cell.error else "(not run)"
    answer = {"Answer": _preview(cell.answer or "")} if result.plan.is_graded else {}
    return _figures(cell.values, cell.quality, *cost) | answer | {"Text": _preview(text)}


def _point_row(point: Record) -> dict[str, str]:
    interval = "{:.1%} to {:.1%}".format(*point.interval) if point.interval else ""
    figures = _figures(point.settings, point.quality, point.forward_passes, point.seconds)
    return figures | {"Prompts": str(point.prompts), "95% interval": interval}


def _figures(
    values: dict[str, Any], quality: float | None, passes: float | None, seconds: float | None
) -> dict[str, str]:
    figures = {"Quality": (quality, ".0%"), "Passes": (passes, ".4g"), "Seconds": (seconds, ".2f")}
    row = {name: label(value) for name, value in values.items()}
    return row | {
        name: "" if value is None else format(value, form) for name, (value, form) in figures.items()
    }


def _preview(text: str) -> str:
    return text[:_PREVIEW] + "…" * (len(text) > _PREVIEW)


def _printable(text: str) -> str:
    """A model's output must not be able to drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _unused_names() -> list[Path]:
    stems = ("sweep" if number == 1 else f"sweep-{number}" for number in count(1))
    pairs = ([Path(f"{stem}.csv"), Path(f"{stem}.html")] for stem in stems)
    return next(pair for pair in pairs if not any(path.exists() for path in pair))
