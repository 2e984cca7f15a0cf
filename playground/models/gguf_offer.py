"""What can be had as GGUF on this installation."""

from importlib.util import find_spec

from playground.errors import PlaygroundError
from playground.settings.loading import GGUF_TYPES

# The families that each of llama.cpp's architectures can hold.
ARCHITECTURES = {
    "llada": ("llada",),
    "llada-moe": ("llada-moe",),
    "dream": ("dream", "dream-coder", "diffucoder"),
    "modern-bert": ("masked-lm", "modernbert-chat"),
}


def architecture_for(family_name: str, model_type: str) -> str | None:
    found = next((name for name, families in ARCHITECTURES.items() if family_name in families), None)
    return None if found == "modern-bert" and model_type != "modernbert" else found


def gguf_types_for(family_name: str, model_type: str) -> tuple[str, ...]:
    """The types that a checkpoint can be converted to and run as."""
    return GGUF_TYPES if architecture_for(family_name, model_type) and has_extra() else ()


def require_extra() -> None:
    if not has_extra():
        raise PlaygroundError(
            "This needs the extra gguf, which compiles llama.cpp with a C++ compiler. In the project's "
            'folder, run: make gguf (or: pip install ".[gguf]").',
            "model",
        )


def has_extra() -> bool:
    return find_spec("llama_cpp") is not None
