"""What holds for any length, steps and block length."""

import pickle
from itertools import pairwise
from math import ceil

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.oracle import FOLDERS, tiny
from tests.support.strategies import SETTINGS

GIVEN_TEXT = st.text("ab \n你é👍", max_size=4)


def check_run(folder, prompt, values):
    engine = tiny(folder)
    trace = engine.generate(
        prompt, early_stop=False, **{k: v for k, v in values.items() if k in engine.controls}
    )
    settings, frames = trace.settings, trace.frames
    edits = settings.edit_threshold != "off"
    blocks = ceil(settings.length / settings.block_length)
    # A grid that counts from the prompt's start can cut the canvas into one more block, and overhang it.
    overhangs = tiny(folder)._family.traits.grid_includes_prompt
    assert len(frames) - 1 <= (blocks + overhangs) * (
        ceil(settings.steps / blocks) + edits * settings.edit_steps
    )
    assert [frame.step for frame in frames] == list(range(len(frames)))
    assert trace.finish_reason in ("stop", "length")
    assert len(frames[-1].cells) == settings.length
    assert all(cell.state in ("given", "final") for cell in frames[-1].cells)
    for before, after in pairwise(frames):
        assert after.text.startswith(before.text)
        pairs = list(zip(before.cells, after.cells, strict=True))
        assert overhangs or any(old.state == "noise" and new.state == "final" for old, new in pairs)
        assert all(old == new for old, new in pairs if old.state == "given")
        assert all(old.token_id == new.token_id for old, new in pairs if old.state == "final")
    return trace


@settings(max_examples=80)
@given(st.sampled_from(FOLDERS), st.integers(1, 40), SETTINGS)
def test_a_run_ends_clean_and_its_text_only_grows(folder, length, values):
    check_run(folder, "Name a boat.", values | {"length": length})


@settings(max_examples=50)
@given(
    st.sampled_from(FOLDERS),
    GIVEN_TEXT,
    st.lists(st.tuples(st.integers(1, 6), GIVEN_TEXT), min_size=1, max_size=3),
    SETTINGS,
)
def test_given_text_stays(folder, opening, holes, values):
    canvas = opening + "".join(f"[MASK*{count}]{text}" for count, text in holes)
    trace = check_run(folder, "", values | {"canvas": canvas})
    position = 0
    for text in [opening, *(text for _, text in holes)]:
        position = trace.text.index(text, position) + len(text)


def test_frames_and_traces_survive_pickling_and_grow_with_their_changes():
    short, long = (
        tiny("llada").generate("Hi", length=n, block_length=8, early_stop=False) for n in (40, 400)
    )
    assert len(pickle.dumps(long)) < 12 * len(pickle.dumps(short))
    copy = pickle.loads(pickle.dumps(short))
    assert [f.to_dict() for f in copy.frames] == [f.to_dict() for f in short.frames]
    assert pickle.loads(pickle.dumps(short.frames[7])).to_dict() == short.frames[7].to_dict()
