"""Traces that earlier releases saved."""

from pathlib import Path

VERSION_1 = Path(__file__).parents[1] / "data" / "trace-v1.json"
