"""Runs of trained models that ship with the app, to be played while its first model downloads."""

from functools import cache

from playground.bundled import asset_path
from playground.traces.files import parse_trace
from playground.traces.trace import Trace

_FILES = {"a story": "story.json", "filling in blanks": "blanks.json", "four tokens a step": "parallel.json"}


@cache
def recordings() -> dict[str, Trace]:
    folder = asset_path("recordings")
    return {title: parse_trace((folder / name).read_bytes()) for title, name in _FILES.items()}
