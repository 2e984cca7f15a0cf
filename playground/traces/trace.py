"""A run as users get it: its record, which can save and show itself."""

from os import PathLike
from pathlib import Path

from playground.errors import PlaygroundError
from playground.frames import RunRecord
from playground.traces import export


class Trace(RunRecord):
    """The frames of one run, with what is needed to repeat it."""

    def save(self, path: str | PathLike[str]) -> None:
        """Write the run as .json, as one .html file that replays offline, or as a .gif.

        An .svg or a .png is a still figure of its steps, except that an image run's .png has its results.
        """
        export.save_trace(self, path)

    def save_images(self, path: str | PathLike[str]) -> list[Path]:
        """Write the results as PNG files that carry their settings. Several get a number each."""
        return export.save_images(self, path)

    def _repr_html_(self) -> str:
        return export.notebook_players(self)


def as_trace(value: object) -> Trace:
    if not isinstance(value, Trace):
        cure = "Give what generate returns, or open a saved file with open_trace"
        raise PlaygroundError(f"trace must be a Trace; got {value!r:.80}. {cure}.", "trace")
    return value
