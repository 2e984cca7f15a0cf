"""What a canvas of tokens reads as."""

import pytest

from tests.support.oracle import tiny
from tests.support.scripted import scripted


def write(text, folder="a2d-qwen3-mdlm", backwards=False, **settings):
    engine, length = scripted(text, folder, backwards)
    trace = engine.generate("Hi", length=length, **settings)
    assert all(trace.text.startswith(frame.text) for frame in trace.frames)
    return trace


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("block_length", [1, 2, 5, 64])
def test_split_characters_show_whole(block_length, backwards):
    text = "é 你好 👩‍🔬 مرحبا\n    x"
    trace = write(text, backwards=backwards, block_length=block_length)
    assert trace.text == "".join(cell.piece for cell in trace.frames[-1].cells) == text
    assert {c for frame in trace.frames for cell in frame.cells for c in cell.piece} == set(text)


def test_a_stop_token_ends_the_answer_and_the_run():
    trace = write("yes<|im_end|>and more<|endoftext|>")
    assert (trace.text, trace.finish_reason) == ("yes", "stop")
    assert trace.usage.forward_passes == trace.usage.completion_tokens + 1
    assert trace.frames[-1].cells[trace.frames[-1].delta.end].marker == "<|im_end|>"


def test_without_early_stop_the_canvas_is_filled_but_the_text_is_the_same():
    trace = write("yes<|im_end|>and more", early_stop=False)
    assert (trace.text, trace.finish_reason) == ("yes", "stop")
    assert all(cell.state == "final" for cell in trace.frames[-1].cells)


def test_other_special_tokens_are_not_text():
    assert write("a<|im_start|>b").text == "ab"


@pytest.mark.parametrize("stop", ["XYZ", ["nothing", "XYZ"]])
def test_a_stop_string_across_blocks_never_shows(stop):
    trace = write("one XY two XYZ three", block_length=2, stop=stop)
    assert (trace.text, trace.finish_reason) == ("one XY two ", "stop")


def test_the_start_of_a_stop_string_is_released_at_the_end():
    trace = write("one XY", stop="XYZ")
    assert (trace.text, trace.finish_reason) == ("one XY", "length")


def test_modernbert_chat_ends_at_its_closing_tag():
    last = write("Blue.\n[/Answer]\n\n[Question]", "modernbert").frames[-1]
    assert last.text == "".join(cell.piece for cell in last.cells[: last.delta.end]) == "Blue."


@pytest.mark.parametrize("folder", ["a2d-qwen3-mdlm", "llada"], ids=["markers as tokens", "markers as text"])
def test_reasoning_is_kept_apart(folder):
    trace = write("<think>\nwell, 1 < 2</think>\n\nYes <b>", folder, stop="well")
    assert (trace.reasoning, trace.text) == ("well, 1 < 2", "Yes <b>")


def test_a_stray_reasoning_marker_is_dropped():
    assert write("a</think>b").text == "ab"


def test_a_stop_token_in_a_hole_only_shortens_the_hole():
    engine, _ = scripted("1x<|im_end|>2")
    trace = engine.generate(canvas="1[MASK*2]2", stop="2")
    assert (trace.text, trace.finish_reason) == ("1x2", "stop")


@pytest.mark.parametrize("folder", ["llada", "dream", "modernbert"])
def test_the_masks_spelling_in_a_prompt_is_ordinary_text(folder):
    vocabulary, mask = tiny(folder)._vocabulary, tiny(folder)._ids.mask
    text = f"say {vocabulary.markers[mask] * 2}!"
    tokens = vocabulary.encode(text)
    assert mask not in tokens
    assert b"".join(map(vocabulary.token_bytes, tokens)).decode() == text
