"""Refuses a checkpoint that is quantized already, and finds the name of its original."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from huggingface_hub import metadata_load

from playground.errors import PlaygroundError
from playground.models.catalogue import KNOWN_IMAGE_MODELS, KNOWN_MODELS
from playground.models.repository import Repository
from playground.models.spec import Source


def check_unquantized(repository: Repository, config: Mapping[str, Any]) -> None:
    """Those formats need kernels of their own, and most need the model's own code too."""
    if declared := config.get("quantization_config") or config.get("quantization"):  # the second is MLX's
        method = declared.get("quant_method") if isinstance(declared, dict) else None
        original = _in_the_card(repository) or _in_the_config(repository, config)
        raise already_quantized(repository.name, method, original)


def already_quantized(name: str, method: Any = None, original: str | None = None) -> PlaygroundError:
    original = original or _in_the_name(name) or "the model that it was made from"
    how = f" ({method!s:.40})" if method else ""
    cure = f"Load {original:.200}, with quantization int8 or int4 to save memory."
    return PlaygroundError(
        f"{name} is already quantized{how}, in a form that is not read here. {cure}", "model"
    )


def _in_the_card(repository: Repository) -> str | None:
    with suppress(Exception):  # a card is free text, and the refusal stands without it
        base = (metadata_load(repository.folder / repository.require("README.md")) or {})["base_model"]
        return str(base[0] if isinstance(base, list) else base)
    return None


def _in_the_config(repository: Repository, config: Mapping[str, Any]) -> str | None:
    source = str(config.get("_name_or_path"))
    is_another_id = source.count("/") == 1 and not Source.parse(source).is_local and source != repository.name
    return source if is_another_id else None


def _in_the_name(name: str) -> str | None:
    """Such copies are named after the original, with the method added."""
    known = [model.name for model in (*KNOWN_MODELS, *KNOWN_IMAGE_MODELS) if model.name != name]
    return max((one for one in known if PurePath(one).name.lower() in name.lower()), key=len, default=None)
