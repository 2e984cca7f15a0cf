import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from playground.cli.flags import flags
from playground.engines.recognition import find_loader
from playground.errors import PlaygroundError
from playground.models.gguf_offer import require_extra
from playground.models.spec import ModelSpec
from playground.settings.description import validate
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.settings.signatures import with_settings
from playground.status import format_bytes


@with_settings({name: flags(LoadOptions)[name] for name in ("family", "adapter", "revision")})
def convert(
    model: Annotated[str, typer.Argument(help="A hub id or a folder: LLaDA, Dream or ModernBERT.")],
    kind: Annotated[str, typer.Option("--type", help=f"One of {', '.join(GGUF_TYPES)}.")] = "q8_0",
    out: Annotated[Path | None, typer.Option(help="The file to write; by default NAME-TYPE.gguf.")] = None,
    **holding: Any,
) -> None:
    """Write a checkpoint as a GGUF file."""
    if kind.lower() not in GGUF_TYPES:
        raise PlaygroundError(f"--type must be one of {', '.join(GGUF_TYPES)}; got {kind!r:.80}.")
    if model.lower().endswith(".gguf"):
        raise PlaygroundError(f"{model} is a GGUF file already. Name the checkpoint that it was made from.")
    if out and (out.suffix.lower() != ".gguf" or out.is_dir()):
        raise PlaygroundError(f"--out must name a file that ends in .gguf; got {out}.")
    if out and not out.parent.is_dir():
        raise PlaygroundError(f"--out lies in {out.parent}, which is not a folder. Create it first.")
    require_extra()

    from playground.engines.gguf import convert as converter
    from playground.engines.gguf.loaders import ConversionLoader

    kind = kind.lower()
    loader = find_loader(
        ModelSpec.parse(model, validate(LoadOptions, holding | {"quantization": kind, "device": "cpu"}))
    )
    assert isinstance(loader, ConversionLoader)
    checkpoint = loader.checkpoint
    out = out or Path(f"{checkpoint.title}-{kind}.gguf")
    # Left to its default, SIGTERM would end the process before the unfinished file is removed.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        converter.convert(checkpoint, kind, out)
    finally:
        signal.signal(signal.SIGTERM, before)
    print(f"Wrote {out} ({format_bytes(out.stat().st_size)})")
