import json
from dataclasses import asdict
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table

from playground.catalog import KNOWN_IMAGE_MODELS, KNOWN_MODELS

_DENOISER_FILES = [
    f"{folder}diffusion_pytorch_model.{ending}"
    for folder in ("", "unet/", "transformer/")
    for ending in ("safetensors", "fp16.safetensors", "safetensors.index.json", "bin")
]


def models(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """List the known models. Any other checkpoint of these families loads too."""
    from playground.engines.loading.repository import WEIGHT_FILES, Repository

    rows: list[dict[str, Any]] = [
        asdict(m) | {"cached": any(map(Repository(m.name).holds, (*WEIGHT_FILES, *_DENOISER_FILES)))}
        for m in (*KNOWN_MODELS, *KNOWN_IMAGE_MODELS)
    ]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    table = Table(
        Column("Model", no_wrap=True), "Family", Column("Size", justify="right"), "Use", "Cached", box=None
    )
    for row in rows:
        size = f"{row['parameters'] / 1e9:.2g}B"
        table.add_row(row["name"], row["family"], size, row["use"], "yes" if row["cached"] else "")
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)
