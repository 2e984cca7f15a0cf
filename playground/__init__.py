"""Watch, steer and serve diffusion models."""

from playground.catalog import load
from playground.errors import PlaygroundError
from playground.frames import Cell, Frame, Trace
from playground.lab.advice import advise
from playground.lab.comparison import Comparison, compare
from playground.lab.sweep import sweep
from playground.traces.files import open_trace

__all__ = [
    "Cell",
    "Comparison",
    "Frame",
    "PlaygroundError",
    "Trace",
    "advise",
    "compare",
    "load",
    "open_trace",
    "sweep",
]
