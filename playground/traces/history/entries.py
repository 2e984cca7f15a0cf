"""What the history's list shows of a run, and what its search finds."""

import json
from collections import defaultdict
from collections.abc import Callable
from zlib import crc32

from playground import data_uris
from playground.traces.document import to_json
from playground.traces.feed import given_text, heading
from playground.traces.history.store import Entry, Row
from playground.traces.trace import Trace

_SHOWN = 240  # characters of a prompt or an answer
_IN_THE_DETAILS = ("length", "steps", "seed", "width", "height")
_SEARCHED = 20_000
_THUMBNAIL = 128  # pixels


def entry_of(trace: Trace, entry_id: str, parent: str | None = None, fork_step: int | None = None) -> Entry:
    said = heading(trace)
    title = given_text(trace) or said["prompt"]
    details = _details(trace)
    turns = [text for turn in said["turns"] for text in turn]
    return Entry(
        id=entry_id,
        kind=trace.kind,
        model=trace.model,
        title=shortened(title),
        answer=shortened(trace.text or trace.reasoning),
        details=details,
        thumbnail=thumbnail(trace),
        words=shortened(" ".join([trace.model, details, title, trace.text, *turns]), _SEARCHED),
        content=to_json(trace).encode(errors="backslashreplace"),
        parent=parent,
        fork_step=fork_step,
    )


def settings_in(entry: Entry) -> dict[str, str]:
    """Without parsing its frames, which come last and are most of it."""
    start, found, _ = entry.content.rpartition(b',"prompt_tokens":')
    if not found:
        return {}
    head = json.loads(start + b"}")
    said = head["prompt"] if isinstance(head["prompt"], list) else []
    system = [one["content"] for one in said if isinstance(one, dict) and one["role"] == "system"]
    named = {"adapter": head["made_with"].get("adapter"), "instruction": system} | head["settings"]
    return {name: _spelt(value) for name, value in named.items() if name not in _IN_THE_DETAILS}


def with_differences(rows: list[Row], settings_of: Callable[[str], dict[str, str]]) -> list[Row]:
    alike: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in rows:
        if row["kind"] != "sweep":
            alike[row["kind"], row["model"], row["title"]].append(row)
    for group in (group for group in alike.values() if group[1:]):
        settings = [settings_of(row["id"]) for row in group]
        for row, own in zip(group, settings, strict=True):
            differing = (
                name for name in own if any(other.get(name, own[name]) != own[name] for other in settings)
            )
            row["differences"] = " · ".join(f"{name.replace('_', ' ')} {own[name]}" for name in differing)
    return rows


def _spelt(value: object) -> str:
    if isinstance(value, str) and value.startswith("data:"):
        return f"#{crc32(value.encode()):08x}"
    if isinstance(value, bool):
        return "on" if value else "off"
    text = (
        ", ".join(map(str, value)) if isinstance(value, list) else "" if value in (None, {}) else str(value)
    )
    return shortened(text, 40) or "none"


def shortened(text: str, length: int = _SHOWN) -> str:
    return text[:length] + "…" * (len(text) > length)


def thumbnail(trace: Trace) -> str | None:
    pictures = trace.frames[-1].delta.pictures
    if not pictures or not (shown := pictures.images or pictures.samples):
        return None
    picture = data_uris.to_image(shown[0]).convert("RGB")
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return data_uris.from_image(picture, "webp", quality=80)


def _details(trace: Trace) -> str:
    settings, last = trace.settings, trace.frames[-1].delta
    size = f"{settings.width} × {settings.height}" if trace.kind == "image" else f"length {settings.length}"  # noqa: RUF001
    parts = [size, f"steps {settings.steps}", f"seed {settings.seed}"]
    if (scheme := trace.made_with.get("quantization")) not in (None, "none"):
        parts.append(scheme)
    if turns := len(heading(trace)["turns"]):
        parts.insert(0, f"turn {turns + 1}")
    return " · ".join(parts if last.finish_reason in ("stop", "length") else [*parts, "stopped"])
