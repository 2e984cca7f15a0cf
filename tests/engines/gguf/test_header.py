"""Whatever a file begins with, its header is read or refused with a message."""

import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.engines.gguf.header import architecture_in, read_header


def string(text):
    return struct.pack("<Q", len(text)) + text


def start(tensors, keys):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


HEADER = b"".join(
    [
        start(1, 4),
        string(b"general.architecture") + struct.pack("<I", 8) + string(b"llada"),
        string(b"general.alignment") + struct.pack("<II", 4, 32),
        string(b"tokens") + struct.pack("<IIQ", 9, 8, 2) + string(b"a") + string(b"b"),
        string(b"scores") + struct.pack("<IIQ2f", 9, 6, 2, 0.5, 1),
        string(b"weight") + struct.pack("<I2QIQ", 2, 4, 3, 0, 0),
    ]
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("header") / "model.gguf"

    def read(content, size=None):
        with path.open("wb") as file:
            file.write(content)
            file.truncate(size)
        return read_header("model.gguf", path)

    return read


def test_a_header_is_read_whole_and_every_start_of_it_is_cut_short(read):
    header = read(HEADER)
    assert (header.architecture, header.metadata["tokens"], header.tensors["weight"].shape) == (
        "llada",
        ["a", "b"],
        (3, 4),
    )
    for size in range(len(HEADER)):
        with pytest.raises(PlaygroundError, match="cut short"):
            read(HEADER[:size])
        assert architecture_in("model.gguf", HEADER[:size]) in (None, "llada")


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(HEADER)), st.integers(0, 8), st.binary(max_size=8)), max_size=4))
def test_a_damaged_header_is_read_or_refused(read, changes):
    content = bytearray(HEADER)
    for at, removed, added in changes:
        content[at : at + removed] = added
    try:
        header = read(content)
    except PlaygroundError as refusal:
        assert str(refusal).startswith("model.gguf ")
    else:
        assert all(tensor.start > 0 and len(tensor.shape) <= 4 for tensor in header.tensors.values())
    with suppress(PlaygroundError):
        assert isinstance(architecture_in("model.gguf", bytes(content)), str | None)


@pytest.mark.parametrize(
    "content",
    [
        start(10**7, 0),
        start(0, 10**7),
        start(0, 1) + struct.pack("<Q", 2 * 10**8),
        start(0, 1) + string(b"a") + struct.pack("<IIQ", 9, 0, 10**8),
        start(1, 0) + string(b"a") + struct.pack("<I", 10**7),
    ],
    ids=["tensors", "keys", "string", "list", "dimensions"],
)
def test_a_damaged_count_does_not_read_a_large_file(read, content):
    with pytest.raises(PlaygroundError, match="is damaged"):
        read(content, size=3 * 10**8)
