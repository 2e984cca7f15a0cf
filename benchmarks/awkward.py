"""Inputs that are small to send, and could be costly to read."""

import json
import struct
from functools import cache
from io import BytesIO
from typing import Any

from PIL import Image

from playground.models.catalogue import FALLBACK


def trace_of(frames: list[Any], length: int = 29) -> dict[str, Any]:
    return {
        "format": "diffusion-playground-trace",
        "version": 1,
        "model": FALLBACK.name,
        "made_with": {},
        "prompt": "",
        "settings": {"seed": 0, "length": length},
        "prompt_tokens": 0,
        "finish_reason": "length",
        "frames": frames,
    }


def zero_frames(count: int) -> dict[str, Any]:
    return trace_of([0] * count)


def surplus_cells(count: int) -> dict[str, Any]:
    return trace_of([{"step": 0, "cells": [[position, [1, "final"]] for position in range(count)]}])


def growing_text(frames: int) -> dict[str, Any]:
    return trace_of([{"step": step, "text": "word " * 80} for step in range(frames)])


def as_file(trace: dict[str, Any]) -> bytes:
    return json.dumps(trace, separators=(",", ":")).encode()


def long_text(characters: int) -> str:
    return "word " * (characters // 5)


@cache
def blank_png(side: int) -> bytes:
    file = BytesIO()
    Image.new("1", (side, side)).save(file, "png")
    return file.getvalue()


def gguf_header(tokens: int) -> bytes:
    start = b"GGUF" + struct.pack("<IQQQ6sIIQ", 3, 0, 1, 6, b"tokens", 9, 8, tokens)
    return start + b"".join(struct.pack("<Q8s", 8, b"%08d" % token) for token in range(tokens))
