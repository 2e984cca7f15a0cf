"""Runs the files in which users register their rules. Only the one who starts the program can name them."""

import runpy
from collections.abc import Iterable
from pathlib import Path
from traceback import extract_tb

from playground.errors import PlaygroundError
from playground.sampling.registry import NamedRule, registered

PLUGIN_HELP = "A Python file that registers rules with @playground.rule. Repeatable."

_files: list[tuple[NamedRule, Path]] = []


def file_of(rule: NamedRule) -> Path | None:
    """The plugin that registered the rule, if one did."""
    return next((path for known, path in _files if known is rule), None)


def load_plugins(files: Iterable[str | Path]) -> None:
    for path in dict.fromkeys(Path(file).expanduser() for file in files):
        if not path.is_file():
            raise PlaygroundError(f"The plugin {path} is not a file. Name a Python file.", "plugin")
        before = registered()
        try:
            runpy.run_path(str(path), run_name=f"playground_plugin_{path.stem}")
        except (Exception, SystemExit) as error:
            raise PlaygroundError(f"The plugin {path} failed: {describe(error)}", "plugin") from error
        added = [rule for name, rule in registered().items() if rule is not before.get(name)]
        _files.extend((rule, path.absolute()) for rule in added)
        if not added:
            message = f'The plugin {path} registers no rule. Put @playground.rule("name") above a function.'
            raise PlaygroundError(message, "plugin")


def describe(error: BaseException) -> str:
    """An error in a user's code, with the first line of that code that it passed through."""
    ours = (str(Path(__file__).parents[1] / "sampling"), "<frozen")
    places = (place for place in extract_tb(error.__traceback__) if not place.filename.startswith(ours))
    where = next((f" ({Path(place.filename).name}, line {place.lineno})" for place in places), "")
    return f"{type(error).__name__}: {str(error).removesuffix('.'):.300}{where}."
