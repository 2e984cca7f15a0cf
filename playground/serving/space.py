"""What a Hugging Face Space says about itself, and the options that suit its public."""

import os
from typing import Any

_FOR_THE_PUBLIC = {"max_length": 256, "max_steps": 256, "max_context": 2048, "timeout": 600}


def on_a_space() -> bool:
    return os.getenv("SYSTEM") == "spaces"


def default_options() -> dict[str, Any]:
    """Empty off a Space. The variables are those that Gradio goes by."""
    if not on_a_space():
        return {}
    host, port = os.getenv("GRADIO_SERVER_NAME") or "0.0.0.0", os.getenv("GRADIO_SERVER_PORT") or 7860
    return {"host": host, "port": port, **_FOR_THE_PUBLIC}


def on_zero_gpu() -> bool:
    return os.getenv("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
