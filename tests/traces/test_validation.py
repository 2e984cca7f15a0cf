"""Whatever a file holds, it opens as a usable trace or is refused with a message, and cheaply."""

import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic import ValidationError

from playground import PlaygroundError, data_uris
from playground.frames import Delta
from playground.traces.document import to_json
from playground.traces.feed import Feed
from playground.traces.files import from_document, parse_trace
from playground.traces.trace import Trace

RELEASED = Path(__file__).parents[1] / "data" / "released"
TEXT, FORK, IMAGE = ((RELEASED / f"{name}.json").read_bytes() for name in ("text", "fork", "image"))
MANY, CELL = 20_000, [1, "final"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


def opens_or_is_refused(content):
    try:
        trace = parse_trace(content)
    except PlaygroundError as refusal:
        assert "trace" in str(refusal)
        return
    assert len(trace.frames[-1].cells) <= trace.settings.get("length", 0)
    assert Feed().whole(trace).text
    assert (
        parse_trace(to_json(trace).encode(errors="backslashreplace")).frames[-1].to_dict()
        == trace.frames[-1].to_dict()
    )


@settings(max_examples=200)
@given(
    st.sampled_from([TEXT, FORK, IMAGE]),
    st.booleans(),
    st.lists(st.integers(0, 99), min_size=1, max_size=5),
    VALUES,
)
def test_any_value_anywhere(content, in_frames, way, value):
    document = json.loads(content)
    inner = document["frames"] if in_frames else document
    for turn in way:
        if inner and isinstance(inner, list | dict):
            outer, key = (
                inner,
                list(inner)[turn % len(inner)] if isinstance(inner, dict) else turn % len(inner),
            )
            inner = outer[key]
    outer[key] = value
    opens_or_is_refused(json.dumps(document).encode())


@given(st.integers(0, len(TEXT)), st.integers(0, 20), st.binary(max_size=4))
def test_any_bytes_anywhere(at, removed, added):
    opens_or_is_refused(TEXT[:at] + added + TEXT[at + removed :])


def first_frame(**fields):
    return {"frames": [{"step": 0, **fields}]}


@pytest.mark.parametrize(
    "changes",
    [
        {"frames": [0] * MANY},
        {"prompt": [None] * MANY},
        {"prompt": [dict.fromkeys(map(str, range(MANY)))]},
        {"made_with": dict.fromkeys(map(str, range(MANY)), 0.5)},
        {"settings": {"stop": [0] * MANY}},
        first_frame(cells=[0] * MANY),
        first_frame(cells=[[0, [0] * MANY]]),
        first_frame(cells=[[0] * MANY]),
        first_frame(warnings=[0] * MANY),
        first_frame(unblurred=[0] * MANY),
        first_frame(pictures=[[0] * MANY]),
        first_frame(pictures=dict.fromkeys(map(str, range(MANY)))),
    ],
    ids=lambda changes: str(changes)[:44],
)
def test_the_first_fault_ends_the_check(changes):
    with pytest.raises(PlaygroundError, match="malformed") as refusal:
        from_document(json.loads(TEXT) | changes)
    error = refusal.value
    while error := error.__context__:
        assert not isinstance(error, ValidationError) or error.error_count() < 10


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            first_frame(cells=[[position, CELL] for position in range(MANY)]),
            "20,000 cells, and the length is",
        ),
        ({"frames": [{"step": step, "cells": [[step, CELL]]} for step in range(MANY)]}, "off the canvas"),
        (first_frame(span=[0, 10**18]), "off the canvas"),
        (first_frame(span=[-(10**18), 0]), "off the canvas"),
        (first_frame(end=-1), "off the canvas"),
    ],
    ids=["at once", "one by one", "span", "span from below", "end"],
)
def test_a_canvas_stays_within_its_length(changes, message):
    with pytest.raises(PlaygroundError, match=message):
        from_document(json.loads(TEXT) | changes)


def test_a_picture_that_no_run_makes_is_refused():
    small, huge = (data_uris.from_image(Image.new("1", (side, side))) for side in (8, 5000))
    for images, message in [
        ([huge], "25,000,000 pixels"),
        ([small] * 11, "more pictures"),
        ([small[:30]], "damaged"),
    ]:
        with pytest.raises(PlaygroundError, match=message):
            from_document(json.loads(IMAGE) | first_frame(pictures=[[], images, False]))


def test_a_trace_saved_as_windows_1252_is_not_misread():
    with pytest.raises(PlaygroundError, match="not UTF-8"):
        parse_trace(json.dumps(json.loads(TEXT) | {"prompt": "café"}, ensure_ascii=False).encode("cp1252"))


def test_a_step_does_not_copy_the_text_so_far():
    trace = Trace("model", "", {}, 0, [Delta(0, text="a" * 10**6), Delta(1, text="b")])
    tracemalloc.start()
    trace.append(Delta(2, text="c"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10**6
    assert [trace.frames[step].text[-2:] for step in (1, 2, 0)] == ["ab", "bc", "aa"]
