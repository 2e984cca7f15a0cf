"""What the history's list shows of a run, and what its search finds."""

from playground import data_uris
from playground.frames import Trace
from playground.traces.feed import heading
from playground.traces.files import to_json
from playground.traces.history.store import Entry

_SHOWN = 240  # characters of a prompt or an answer
_SEARCHED = 20_000
_THUMBNAIL = 128  # pixels


def entry_of(trace: Trace, entry_id: str, parent: str | None = None, fork_step: int | None = None) -> Entry:
    said = heading(trace)
    title = trace.settings.get("canvas") or said["prompt"]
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
