"""A sweep as a figure: quality against forward passes, or a grid of pictures."""

from collections.abc import Sequence
from itertools import count, product
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from playground.errors import PlaygroundError
from playground.frames import Record
from playground.lab.sweep.axes import Axis, label, point_name
from playground.lab.sweep.cells import SweepCell
from playground.traces.sheets import Panel, Row, sheet

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 560, 56, 536, 26, 236
_TILE, _GAP = 192, 8
_CHARACTER, _LINE = 6.8, 18  # room for text, in pixels
# Okabe and Ito's colours, which colour-blind people can tell apart. Further lines are dashed.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_DASHES = ("none", "6 3", "2 3")


def draw_plot(axes: Sequence[Axis], points: Sequence[Record], measure: str) -> str:
    """The first axis labels the points, and each value of the others has a line. Bars are intervals."""
    axes = [axis for axis in axes if axis.name != "seed"]
    scored = [point for point in points if point.quality is not None]
    ticks = _ticks(max((point.forward_passes for point in scored), default=1))
    svg = _canvas(f"Plot of {measure} against forward passes")
    _draw_frame(svg, ticks, measure, axes[0].name if axes else None)

    def place(point: Record) -> tuple[float, float]:
        return _x(point.forward_passes, ticks), _y(point.quality)

    series = [list(values) for values in product(*(axis.values for axis in axes[1:]))]
    for index, values in enumerate(series):
        members = [point for point in scored if list(point.settings.values())[1:] == values]
        # Names, such as those of models, have no order for a line to follow.
        if axes and not any(isinstance(value, str) and value != "off" for value in axes[0].values):
            path = " ".join("{:.1f},{:.1f}".format(*place(point)) for point in members)
            _add(svg, "polyline", points=path, fill="none", **_stroke(index))
        for point in members:
            x, y = place(point)
            if point.runs > 1:
                low, high = map(_y, point.interval)
                _add(svg, "line", x1=x, x2=x, y1=low, y2=high, opacity=0.4, stroke=_stroke(index)["stroke"])
            dot = _add(svg, "circle", cx=x, cy=y, r=4.5, fill=_stroke(index)["stroke"])
            name = point_name(point.settings) or "all"
            _add(dot, "title", f"{name}: {point.quality:.0%} at {point.forward_passes:.4g} passes")
    _label_points(svg, [(place(p), _short(axis, p.settings[axis.name])) for p in scored for axis in axes[:1]])
    height = _draw_legend(svg, axes[1:], series) if axes[1:] else _BOTTOM + 46
    svg.set("viewBox", f"0 0 {_WIDTH} {height}")
    return tostring(svg, encoding="unicode")


def draw_sheet(axes: Sequence[Axis], cells: Sequence[SweepCell]) -> str:
    """The first axis runs across. Each row is headed by its prompt and its other values."""
    rows = _rows(cells)
    each = max((len(cell.result.thumbnails) for cell in cells if cell.result), default=1)
    column, line = each * _TILE + _GAP, _TILE + _LINE + _GAP
    width = _GAP + column * (len(axes[0].values) if axes else 1)
    svg = _canvas("Grid of pictures")
    for index, value in enumerate(axes[0].values if axes else ()):
        heading = point_name({axes[0].name: _short(axes[0], value)})
        _add(svg, "text", heading, x=_GAP + index * column, y=_LINE, font_weight=600)
    for number, row in enumerate(rows):
        top = 2 * _LINE + _GAP + number * line
        _add(svg, "text", _heading(row)[: int(width / _CHARACTER)], x=_GAP, y=top - 6)
        for index, cell in enumerate(row):
            for place, uri in enumerate(cell.result.thumbnails if cell.result else ()):
                left = _GAP + index * column + place * _TILE
                _add(svg, "image", href=uri, x=left, y=top, width=_TILE, height=_TILE)
    svg.set("viewBox", f"0 0 {width} {_LINE + _GAP + len(rows) * line}")
    return tostring(svg, encoding="unicode")


def draw_png(axes: Sequence[Axis], cells: Sequence[SweepCell]) -> bytes:
    """The same grid, with the pictures at their own size as far as that fits."""
    sizes = {
        (one.settings.width, one.settings.height, one.settings.n) for cell in cells if (one := cell.trace)
    }
    if not sizes:
        raise PlaygroundError("No run of this sweep has finished, so there is no picture to save.", "out")
    width, height, each = map(max, zip(*sizes, strict=True))

    def panel(cell: SweepCell) -> Panel:
        name = point_name({axis.name: _short(axis, cell.values[axis.name]) for axis in axes[:1]})
        return Panel(name, lambda: trace.images if (trace := cell.trace) else [])

    return sheet([Row(_heading(row), list(map(panel, row))) for row in _rows(cells)], (width, height), each)


def _rows(cells: Sequence[SweepCell]) -> list[list[SweepCell]]:
    rows: dict[tuple[int, ...], list[SweepCell]] = {}
    for cell in cells:
        rows.setdefault((cell.plan.case, *cell.plan.place[1:]), []).append(cell)
    return list(rows.values())


def _heading(row: Sequence[SweepCell]) -> str:
    others = point_name(dict(list(row[0].values.items())[1:]))
    return " · ".join(filter(None, [others, row[0].prompt]))


def _canvas(description: str) -> Element:
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "role": "img", "fill": "currentColor"})
    svg.attrib |= {"font-family": "system-ui, sans-serif", "font-size": "12", "aria-label": description}
    _add(svg, "rect", width="100%", height="100%", fill="white")
    return svg


def _add(parent: Element, tag: str, text: str | None = None, **attributes: Any) -> Element:
    named = {
        k.replace("_", "-"): f"{v:.1f}" if isinstance(v, float) else str(v) for k, v in attributes.items()
    }
    element = SubElement(parent, tag, named)
    element.text = text and "".join(filter(str.isprintable, text))  # XML cannot hold control characters
    return element


def _ticks(top: float) -> range:
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    step = next(step for step in steps if top <= 7 * step)
    return range(0, int(top // step) * step + step * (top % step > 0) + 1, step) if top else range(2)


def _x(passes: float, ticks: range) -> float:
    return _LEFT + (_RIGHT - _LEFT) * passes / ticks[-1]


def _y(quality: float) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * quality


def _stroke(index: int) -> dict[str, Any]:
    lap, colour = divmod(index, len(_COLOURS))
    return {"stroke": _COLOURS[colour], "stroke_width": 2, "stroke_dasharray": _DASHES[lap % len(_DASHES)]}


def _draw_frame(svg: Element, ticks: range, measure: str, first: str | None) -> None:
    for quality in (0, 0.25, 0.5, 0.75, 1):
        y = _y(quality)
        _add(svg, "line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, stroke="currentColor", opacity="0.15")
        _add(svg, "text", f"{quality:.0%}", x=_LEFT - 6, y=y + 4, text_anchor="end", opacity=0.7)
    for tick in ticks:
        _add(svg, "text", f"{tick:,}", x=_x(tick, ticks), y=_BOTTOM + 18, text_anchor="middle", opacity=0.7)
    title = f"Forward passes (points are labelled by {first})" if first else "Forward passes"
    _add(svg, "text", title, x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 38, text_anchor="middle")
    turn = f"translate(13 {(_TOP + _BOTTOM) / 2}) rotate(-90)"
    _add(svg, "text", measure.capitalize(), transform=turn, text_anchor="middle")


def _label_points(svg: Element, labels: list[tuple[tuple[float, float], str]]) -> None:
    """Points that coincide share a label. One that finds no room is left to the point's tooltip."""
    shared: dict[tuple[int, int], dict[str, None]] = {}
    for (x, y), text in labels:
        shared.setdefault((round(x), round(y)), {})[text] = None
    taken: list[tuple[float, float, float]] = []
    for (x, y), texts in shared.items():
        text = ", ".join(list(texts)[:3]) + (", …" if len(texts) > 3 else "")
        half = len(text) * _CHARACTER / 2
        x = min(max(x, _LEFT + half), _WIDTH - half)
        for row in (y - 9, y + 18) if y + 18 < _BOTTOM else (y - 9,):
            if all(abs(x - cx) > half + room or abs(row - cy) > 12 for cx, cy, room in taken):
                _add(svg, "text", text, x=x, y=row, text_anchor="middle", font_weight=600)
                taken.append((x, row, half))
                break


def _draw_legend(svg: Element, axes: Sequence[Axis], series: list[list[Any]]) -> int:
    """Returns the height that the plot now needs."""
    y, title = _BOTTOM + 62, ", ".join(axis.name for axis in axes)
    _add(svg, "text", title, x=_LEFT, y=y, font_weight=600)
    x = _LEFT + len(title) * _CHARACTER + 20
    for index, values in enumerate(series):
        text = ", ".join(map(_short, axes, values))
        width = len(text) * _CHARACTER + 42
        if x + width > _WIDTH:
            x, y = _LEFT, y + _LINE
        _add(svg, "line", x1=x, x2=x + 20, y1=y - 4, y2=y - 4, **_stroke(index))
        _add(svg, "text", text, x=x + 26, y=y)
        x += width
    return y + 10


def _short(axis: Axis, value: Any) -> str:
    """A model is known by the last part of its name."""
    name = (value.rstrip("/").rpartition("/")[2] if axis.name == "model" else "") or label(value)
    return name if len(name) <= 24 else f"{name[:23]}…"
