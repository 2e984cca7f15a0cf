"""Opens saved traces, from their JSON or from an HTML export."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError
from playground.traces.document import EMBEDDING_TAG, FORMAT, MAX_BYTES, VERSION
from playground.traces.trace import Trace
from playground.traces.validation import checked_trace, malformed


def open_trace(path: str | PathLike[str]) -> Trace:
    """Read a saved JSON or HTML trace. This loads no model and runs no code."""
    try:
        with Path(path).open("rb") as file:
            return parse_trace(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise PlaygroundError(f"{Path(path).name} cannot be read: {error.strerror}.") from None


def parse_trace(content: bytes) -> Trace:
    if len(content) > MAX_BYTES:
        raise PlaygroundError(
            f"The file is too large for a trace, which has at most {MAX_BYTES // 10**6} MB."
        )
    return from_document(_read_json(content))


def from_document(raw: Any) -> Trace:
    """From JSON that has been parsed."""
    if not isinstance(raw, dict) or raw.get("format") != FORMAT:
        raise _not_a_trace()
    if type(raw.get("version")) is not int or raw["version"] < 1:
        raise malformed("it has no format version")
    if raw["version"] > VERSION:
        raise PlaygroundError(
            f"This trace is from a newer version (format {raw['version']}, not {VERSION}). Upgrade."
        )
    return checked_trace(raw)


def _read_json(content: bytes) -> Any:
    try:
        # As json.loads reads bytes: also with a byte-order mark, or in the UTF-16 that PowerShell writes.
        text = content.decode(json.detect_encoding(content)).strip()
    except UnicodeDecodeError as error:
        if FORMAT.encode() not in content.replace(b"\0", b""):
            raise _not_a_trace() from None
        message = f"The trace is cut short, or is not UTF-8, at byte {error.start:,}. Save it again as UTF-8."
        raise PlaygroundError(message) from None
    if text.startswith("<"):
        text = text.partition(EMBEDDING_TAG)[2].partition("</script>")[0]
    try:
        return json.loads(text, object_hook=lambda frame: frame)  # each call lets other threads have a turn
    except (ValueError, RecursionError) as error:
        if FORMAT not in text[:200]:
            raise _not_a_trace() from None
        raise PlaygroundError(f"The trace is cut short or damaged: {error}. Save it again.") from None


def _not_a_trace() -> PlaygroundError:
    return PlaygroundError("This file is not a trace. Accepted: the JSON or HTML that the playground saves.")
