"""Sets up `gemma_runner.py` as the runner program, with a model file for it."""

import json
import shlex
import string
import struct
import sys

import psutil

from playground.engines.gemma.runner import RunnerLoader
from playground.settings.loading import LoadOptions
from tests.support.servers import ROOT

SPECIAL = ["<|channel>", "<channel|>", "<|tool>"]

TOKENS = [*SPECIAL, "▁", "thought", "▁sky", *string.ascii_letters, "\n"]


def write_gguf(path, canvas_length=8):
    """Metadata alone, written out here so that these tests run without the gguf extra."""

    def text(value):
        return struct.pack("<Q", len(value.encode())) + value.encode()

    types = [3 if token in SPECIAL else 1 for token in TOKENS]
    entries = {
        "general.architecture": struct.pack("<I", 8) + text("diffusion-gemma"),
        "tokenizer.ggml.tokens": struct.pack("<IIQ", 9, 8, len(TOKENS)) + b"".join(map(text, TOKENS)),
        "tokenizer.ggml.token_type": struct.pack(f"<IIQ{len(types)}i", 9, 5, len(types), *types),
        **({"diffusion.canvas_length": struct.pack("<II", 4, canvas_length)} if canvas_length else {}),
    }
    body = b"".join(text(key) + value for key, value in entries.items())
    path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, len(entries)) + body)


class StandIn:
    def __init__(self, folder):
        self.folder, self.model, self.program = folder, folder / "gemma.gguf", folder / "the runner"
        command = shlex.join([sys.executable, "-S", str(ROOT / "tests" / "support" / "gemma_runner.py")])
        self.program.write_text(f'#!/bin/sh\n{command} "$@"\nexit $?\n')
        self.program.chmod(0o755)
        write_gguf(self.model)

    def loader(self, **options):
        options = LoadOptions(**{"gemma_runner": str(self.program)} | options)
        return RunnerLoader("gemma", self.model, options, lambda: None)

    def load(self, start="", **options):
        (self.folder / "start").write_text(start)
        return self.loader(**options).load()

    def noted(self, key):
        lines = (self.folder / "log").read_text().splitlines()
        return [entry for entry in map(json.loads, lines) if key in entry]

    def alive(self):
        return [entry["pid"] for entry in self.noted("pid") if is_alive(entry["pid"])]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def script(*blocks, **more):
    return json.dumps({"blocks": blocks, **more})
