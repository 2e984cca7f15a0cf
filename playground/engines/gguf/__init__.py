"""GGUF files, on llama.cpp."""

from playground.engines.base import Plan
from playground.errors import PlaygroundError
from playground.settings import LoadOptions
from playground.status import Progress


def plan_gguf(name: str, options: LoadOptions, progress: Progress) -> Plan:
    raise PlaygroundError("GGUF files are not supported. Name a transformers checkpoint.", "model")
