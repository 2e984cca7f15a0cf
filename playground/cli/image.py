import json
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress
from rich.text import Text

import playground
from playground.atomic import check_writable
from playground.cli.flags import SaveFlag, check_save_flag, flags
from playground.engines.base import Request
from playground.errors import PlaygroundError
from playground.loading import choose_default
from playground.settings.description import validate
from playground.settings.images import PICTURES, ImageSettings
from playground.settings.loading import LoadOptions
from playground.settings.signatures import with_settings

_HOLDING = ("device", "dtype", "quantization", "adapter", "revision")


@with_settings(flags(ImageSettings) | {name: flags(LoadOptions)[name] for name in _HOLDING})
def image(
    prompt: Annotated[str, typer.Argument(help="What to draw. Unconditional models take none.")] = "",
    model: Annotated[
        str | None, typer.Option(help="A diffusers hub id or folder, or checkpoint files joined by ' + '.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The PNG file; several are numbered. Else image-SEED.png.", metavar="FILE"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    save: SaveFlag = None,
    **settings: Any,
) -> None:
    """Generate pictures, and print the names of their files. --image and --mask take files."""
    from playground.traces.image_files import open_picture

    # All that can be checked comes before the load, which can take minutes.
    holding = validate(LoadOptions, {name: settings.pop(name) for name in _HOLDING})
    settings |= {name: open_picture(Path(settings[name]), name) for name in PICTURES if settings[name]}
    request = Request(prompt, settings, kind="image")
    _check_writable(out or Path("image.png"))

    check_save_flag(save)
    name = model or choose_default("image", holding).name
    engine = playground.load(name, **holding.model_dump())
    if engine.info.kind != "image":
        raise PlaygroundError(f"{name} is a text model. Name an image model.", "model")
    run, console = engine.begin(request), Console(stderr=True)
    trace = run.trace
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Denoising", total=trace.settings.steps * (trace.settings.strength or 1))
        for frame in engine.frames(run):
            progress.update(task, completed=frame.step)
            for warning in frame.delta.warnings:
                console.print(Text(f"Warning: {warning}", style="yellow"), soft_wrap=True)
    files = [str(path) for path in trace.save_images(out or _unused_name(trace.settings.seed))]
    if save:
        trace.save(save)
    print(json.dumps(trace.summary() | {"files": files}) if as_json else "\n".join(files))
    figures = (
        f"{trace.usage.forward_passes} steps, {trace.frames[-1].elapsed:.1f} s, seed {trace.settings.seed}"
    )
    console.print(Text(figures, style="dim"))


def _check_writable(out: Path) -> None:
    if out.suffix.lower() != ".png":
        raise PlaygroundError(f"--out must name a .png file; got {out}.", "out")
    check_writable(out)


def _unused_name(seed: int) -> Path:
    stem = f"image-{seed}"
    while any(Path().glob(f"{stem}.png")) or any(Path().glob(f"{stem}-*.png")):
        stem += "_"
    return Path(f"{stem}.png")
