"""Saving and opening traces, from Python."""

import json
import os

import pytest
from PIL import Image

from playground import Comparison, PlaygroundError, open_trace
from playground.traces.document import MAX_BYTES
from playground.traces.files import parse_trace
from playground.traces.recordings import recordings
from tests.support.cli import run_cli
from tests.support.oracle import tiny
from tests.support.saved_traces import VERSION_1
from tests.support.servers import MODERNBERT


def whole(trace):
    return trace.summary(), trace.prompt, [frame.delta for frame in trace.frames]


@pytest.fixture(scope="module")
def trace():
    parent = tiny("llada").generate(
        "</script> 你好 👍", length=12, block_length=4, temperature=1, early_stop=False
    )
    return tiny("llada").fork(parent, 6, pin={1: "é"}, remask=[0])


@pytest.mark.parametrize("name", ["run.json", "run.HTML"])
def test_a_saved_trace_opens_whole_and_can_be_forked(trace, tmp_path, name):
    trace.save(tmp_path / name)
    opened = open_trace(tmp_path / name)
    assert whole(opened) == whole(trace)
    assert (opened.made_with.dtype, opened.made_with.libraries.keys() >= {"torch", "transformers"}) == (
        "float32",
        True,
    )
    assert Comparison(tiny("llada").fork(opened, 9), trace).first_difference is None


def test_a_version_1_trace_opens_and_repeats(modernbert):
    old = open_trace(VERSION_1)
    assert old.text.startswith("The capital of France is Paris. It stands on the river")
    assert (old.model, len(old.made_with.revision), len(old.frames)) == (MODERNBERT, 40, 10)
    assert Comparison(old, modernbert.generate(old.prompt, **old.settings)).first_difference is None
    assert Comparison(old, modernbert.fork(old, 4, remask=[1])).first_difference == 5
    assert run_cli("replay", VERSION_1).stdout == old.text + "\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_trace_that_an_editor_saved_again_opens(tmp_path, encoding):
    text = json.dumps(json.loads(VERSION_1.read_bytes()), indent=2).replace("\n", "\r\n")
    (tmp_path / "run.json").write_bytes(text.encode(encoding))
    assert whole(open_trace(tmp_path / "run.json")) == whole(open_trace(VERSION_1))


def test_the_shipped_recordings_are_of_a_trained_model():
    assert {trace.model for trace in recordings().values()} == {MODERNBERT}


def test_a_gif_has_a_picture_for_each_frame(tmp_path):
    open_trace(VERSION_1).save(tmp_path / "run.gif")
    with Image.open(tmp_path / "run.gif") as gif:
        assert gif.n_frames == 10


def edited(**changes):
    return json.dumps(json.loads(VERSION_1.read_bytes()) | changes).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VERSION_1.read_bytes()[:900], "cut short"),
        (b"", "not a trace"),
        (b"\x89PNG\r\n", "not a trace"),
        (b"<html></html>", "not a trace"),
        (b"[" * 100_000, "not a trace"),
        (edited(version=2), "newer version"),
        (edited(version="1"), "no format version"),
        (edited(frames=[]), "0 frames"),
        (edited(frames=[{"step": 1}]), "frame 0 is out of order"),
        (edited(frames=[{"step": 0, "elapsed": float("nan")}]), "malformed"),
        (edited(frames=[{"step": 0, "cells": [[9**9, [1, "final"]]]}]), "off the canvas"),
        (edited(frames=[{"step": 0, "cells": [[0, [1, "odd"]]]}]), "frames.0.cells"),
        (edited(frames=[{"step": 0, "pictures": [["/gradio_api/file=a.png"], [], False]}]), "not embedded"),
        (edited(settings={"steps": 0}), "steps must be"),
        (edited(prompt=[{"role": "user"}]), "lacks its role or content"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_trace_is_refused_clearly(content, message):
    with pytest.raises(PlaygroundError, match=message):
        parse_trace(content)


def test_an_oversized_or_missing_file_is_refused(tmp_path):
    with pytest.raises(PlaygroundError, match="cannot be read"):
        open_trace(tmp_path / "run.json")
    with (tmp_path / "run.json").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(PlaygroundError, match="too large"):
        open_trace(tmp_path / "run.json")


def test_a_failed_save_leaves_the_old_file(trace, tmp_path, monkeypatch):
    path = tmp_path / "run.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.close(-1))
    with pytest.raises(PlaygroundError, match="cannot be written"):
        trace.save(path)
    with pytest.raises(PlaygroundError, match=r"\.json, \.html, \.gif, \.png or \.svg"):
        trace.save(tmp_path / "run.txt")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
