"""Refuses a `.env` from which an option would be lost, since a lost key leaves the server open.

Other programs share the file, so their lines may be anything. No message quotes a value.
"""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from io import StringIO
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import Binding, parse_stream

from playground.errors import PlaygroundError

PREFIX = "PLAYGROUND_"
ENCODING = "utf-8-sig"
_KEY = f"{PREFIX}API_KEY"
_ASSIGNMENT = re.compile(rf"{PREFIX}\w{{1,40}}\s*=", re.IGNORECASE)
_GLUED_ON = re.compile(rf"(?<=[\w.)]){_KEY}\s*=")
_TAKEN_FOR_A_COMMENT = re.compile(r"=[ \t]+#\S")
_AS_UTF8 = "Save the whole file as UTF-8."


def check_env_file(path: Path, names: Collection[str]) -> None:
    """`names` are the variables that the server reads."""
    text = _read(path)
    bindings = list(parse_stream(StringIO(text)))
    for binding in bindings:
        if fault := _fault(binding, names):
            written = binding.original.string
            line = binding.original.line + written[: -len(written.lstrip())].count("\n")
            raise PlaygroundError(f"{path}, line {line}: {fault}")
    if any(binding.value and str(binding.key).upper() == _KEY for binding in bindings):
        values = {name.upper(): value for name, value in dotenv_values(stream=StringIO(text)).items()}
        if not (values[_KEY] or "").strip():
            cause = "a later line empties it, or it names a variable that is not set"
            raise PlaygroundError(f"{path}: {_KEY} comes out empty, as {cause}. Set it once, to the key.")


def check_variables(variables: Iterable[str]) -> None:
    """Only the key's spelling is checked, since platforms add variables that begin with an app's name."""
    for name in map(str.upper, variables):
        sounds_secret = name.startswith("PLAYGROUND") and name.endswith(("KEY", "KEYS", "TOKEN", "PASSWORD"))
        if name != _KEY and sounds_secret:
            raise PlaygroundError(f"The variable {name} is not an option. Did you mean {_KEY}?")


def _read(path: Path) -> str:
    if path.is_dir():  # a virtual environment
        return ""
    if not path.exists() and not path.is_symlink():
        if (misnamed := path.with_name(f"{path.name}.txt")).is_file():
            raise PlaygroundError(f"{misnamed} is not read. Rename it to {path.name}, or remove it.")
        return ""
    try:
        text = path.read_text(encoding=ENCODING)
    except OSError as error:
        raise PlaygroundError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = "it is not UTF-8, and may be UTF-16 or Windows-1252"
        raise PlaygroundError(f"{path}, line {line}: {cause}. {_AS_UTF8}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        cause = "it has null bytes, as in the UTF-16 that PowerShell's >> writes"
        raise PlaygroundError(f"{path}, line {line}: {cause}. {_AS_UTF8}")
    return text


def _fault(binding: Binding, names: Collection[str]) -> str | None:
    written = binding.original.string
    if binding.error:
        ours = _meant(re.split(r"[=:]", written.strip())[0], names) or PREFIX in written.upper()
        return 'it cannot be read. Write NAME=value or NAME="value", and close each quote.' if ours else None
    name, value = (binding.key or "").upper(), binding.value
    if name not in names and (meant := _meant(name, names)):
        # Without "=", the name may run into the secret.
        shown = ascii(binding.key)[:60] if value is not None else "the line"
        return f"{shown} is not an option. Did you mean {meant}=...?"
    if _ASSIGNMENT.search(value or "") or _GLUED_ON.search(written):
        return "an option has run into the text before it. Close that quote, or give the option its own line."
    if name in names and name.startswith(PREFIX) and value is None:
        return f"{name} has no value. Write {name}=value."
    if name == _KEY and value and value[0] in "\u2018\u2019\u201c\u201d\u201e":
        return f"{name} is in curly quotes, which would be part of the key. Use straight ones."
    if name == _KEY and not value and _TAKEN_FOR_A_COMMENT.search(written):
        return f"{name} comes out empty, as # after a space begins a comment. Put the key in quotes."
    return None


def _meant(name: str, names: Collection[str]) -> str | None:
    """The option that a name was probably meant to be. None for another program's variable."""
    plain = re.sub(r"^[^A-Z]+", "", name[:100].upper())
    if plain.endswith(_KEY):
        return _KEY
    ours = [known for known in names if known.startswith(PREFIX)]
    close = get_close_matches(plain, ours, n=1, cutoff=0 if plain.startswith("PLAYGROUND") else 0.85)
    return next(iter(close), None)
