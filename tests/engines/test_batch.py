"""generate_many, raw and records."""

import pytest

from playground import PlaygroundError, open_trace
from playground.errors import OutOfMemoryError
from tests.support.oracle import tiny

PROMPTS = [f"Boat {'x' * number}" for number in range(18)]
SETTINGS = {"length": 6, "steps": 3, "temperature": 1, "seed": 4}


def rows(trace):
    return [frame.token_ids for frame in trace.frames]


@pytest.fixture
def batches(monkeypatch):
    """The size of each step that the tiny LLaDA is asked for. One of over `room` runs does not fit."""
    engine, sizes = tiny("llada"), []
    step = engine.step

    def watch(room):
        def watched(runs):
            sizes.append(len(runs))
            if len(runs) > room:
                raise OutOfMemoryError("No room.")
            return step(runs)

        monkeypatch.setattr(engine, "step", watched)
        return sizes

    return watch


@pytest.mark.parametrize(("room", "first_steps"), [(16, [16, 16, 16, 2]), (8, [16, 8, 8, 16])])
def test_many_prompts_share_steps_and_give_what_each_gives_alone(batches, room, first_steps):
    alone = [rows(tiny("llada").generate(prompt, **SETTINGS)) for prompt in PROMPTS]
    sizes, told = batches(room), []
    traces = tiny("llada").generate_many(
        iter(PROMPTS), progress=lambda *counts: told.append(counts), early_stop=False, **SETTINGS
    )
    assert [rows(trace)[: len(own)] for trace, own in zip(traces, alone, strict=True)] == alone
    assert sizes[:4] == first_steps
    assert told == [(done, 18) for done in range(1, 19)]


def test_a_bad_prompt_is_named_before_any_step(batches):
    sizes = batches(16)
    with pytest.raises(PlaygroundError, match="Prompt 19: There is nothing to generate from"):
        tiny("llada").generate_many([*PROMPTS, ""])
    with pytest.raises(PlaygroundError, match="a list of prompts"):
        tiny("llada").generate_many("A boat")
    assert (tiny("llada").generate_many([]), sizes) == ([], [])


def test_raw_skips_the_chat_template_on_all_three_calls_and_in_forks(tmp_path):
    engine = tiny("llada")
    raw = engine.generate("A boat", raw=True, **SETTINGS)
    assert raw.usage.prompt_tokens < engine.generate("A boat", **SETTINGS).usage.prompt_tokens
    assert rows(engine.generate_many(["A boat"], raw=True, **SETTINGS)[0]) == rows(raw)
    assert [frame.token_ids for frame in engine.stream("A boat", raw=True, **SETTINGS)] == rows(raw)
    raw.save(tmp_path / "raw.json")
    assert rows(engine.fork(engine.fork(open_trace(tmp_path / "raw.json"), 1), 1)) == rows(raw)


def test_the_records_rebuild_every_frame():
    trace, canvas = tiny("llada").generate("A boat", **SETTINGS), {}
    for frame in trace.frames:
        canvas |= {r["position"]: r["token_id"] for r in trace.to_records() if r["step"] == frame.step}
        assert list(canvas.values()) == frame.token_ids
