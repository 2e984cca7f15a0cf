"""Watch, steer and serve diffusion models."""

from playground.errors import PlaygroundError
from playground.frames import Cell, Frame
from playground.lab.advice import advise
from playground.lab.comparison import Comparison, compare
from playground.lab.grading import grade
from playground.lab.prompt_files import read_prompts
from playground.lab.sweep import sweep
from playground.loading import load
from playground.sampling.registry import rule
from playground.sampling.step import Choice, Step
from playground.traces.files import open_trace
from playground.traces.trace import Trace

__all__ = [
    "Cell",
    "Choice",
    "Comparison",
    "Frame",
    "PlaygroundError",
    "Step",
    "Trace",
    "advise",
    "compare",
    "grade",
    "load",
    "open_trace",
    "read_prompts",
    "rule",
    "sweep",
]
