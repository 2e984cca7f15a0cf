"""Pages as a notebook shows them."""

from html import escape

from playground.frames import Trace
from playground.traces.export import to_html

_PLAYER_HEIGHT = 640


def framed(page: str, title: str, height: int) -> str:
    """In a frame of its own, a page's scripts and styles stay apart from the notebook's."""
    style = f"width: 100%; height: {height}px; border: 0; resize: vertical"
    attributes = f'title="{title}" sandbox="allow-scripts allow-downloads" style="{style}"'
    return f'<iframe {attributes} srcdoc="{escape(page)}"></iframe>'


def players(*traces: Trace) -> str:
    """Side by side where there is room."""
    frames = (framed(to_html(trace), "Player", _PLAYER_HEIGHT) for trace in traces)
    columns = "repeat(auto-fit, minmax(min(100%, 380px), 1fr))"
    return f'<div style="display: grid; gap: 8px; grid-template-columns: {columns}">{"".join(frames)}</div>'
