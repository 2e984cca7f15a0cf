"""The static step, as far as a CPU can prove it."""

import random
from functools import partial

import pytest
import torch
from transformers import AutoConfig

from playground import PlaygroundError
from playground.engines.base import Request
from playground.engines.masked import attention
from playground.engines.masked.static import projections
from playground.engines.masked.static.check import check_agreement
from playground.engines.masked.static.denoiser import StaticDenoiser
from playground.engines.masked.static.slots import Slots
from playground.engines.masked.static.step import SLOT_BUCKETS, TOKEN_BUCKETS
from playground.engines.masked.step_paths import first_that_agrees
from playground.sampling.denoiser import Query
from tests.support.batches import REQUESTS, check_batch_equals_alone
from tests.support.oracle import (
    FOLDERS,
    cases,
    expected,
    rows_of,
    settings_of,
    tiny,
    trajectory_of,
    without_repeats,
)
from tests.support.static import TapeRecorder, as_on_a_card, static_engine


def rows(trace):
    return [frame.token_ids for frame in trace.frames]


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS)
def test_replayed_steps_reproduce_the_authors_sampler(folder):
    recorder, mask = TapeRecorder(), expected(folder)["token_ids"]["mask"]
    engine, passes = static_engine(folder, record=recorder), 0
    for case in cases(folder):
        trace, wanted = engine.generate(case["prompt_ids"], **settings_of(case)), trajectory_of(case, mask)
        assert without_repeats(rows_of(trace, mask))[: len(wanted)] == wanted
        passes += len(trace.frames) - 1
    assert sum(tape.replays for tape in recorder.tapes) == passes


@pytest.mark.parametrize("folder", ["dream", "llada2-moe", "modernbert", "a2d-qwen3-bd3lm"])
def test_a_batch_gives_each_request_its_own_tokens(folder):
    check_batch_equals_alone(static_engine(folder), REQUESTS)


@pytest.mark.parametrize("slots", [24, 100])
@pytest.mark.parametrize("folder", ["llada", "sdar"])
def test_runs_that_find_no_room_are_stepped_eagerly_beside_the_others(folder, slots):
    engine = static_engine(folder, slots)
    runs = [engine.start(request) for request in REQUESTS]
    while going := [run for run in runs if not run.finished]:
        engine.step(going)
    assert [rows(run.trace) for run in runs] == [rows(tiny(folder).complete(r)) for r in REQUESTS]


def test_a_growing_sequence_and_a_fork_keep_their_tokens():
    settings = {"length": 24, "block_length": 8, "lookahead": 5, "cache": "dual", "temperature": 1, "seed": 1}
    engine, eager = static_engine("modernbert"), tiny("modernbert")
    trace = engine.generate("Hi", **settings)
    assert rows(trace) == rows(eager.generate("Hi", **settings))
    for edits in ({}, {"remask": [1, 2]}):
        assert rows(engine.fork(trace, 11, **edits)) == rows(eager.fork(trace, 11, **edits))


def test_a_pass_beyond_the_largest_bucket_runs_unrecorded(monkeypatch):
    monkeypatch.setattr("playground.engines.masked.static.step.TOKEN_BUCKETS", (16,))
    recorder, settings = (
        TapeRecorder(),
        {"length": 16, "block_length": 8, "cache": "dual", "early_stop": False},
    )
    trace = static_engine("llada", record=recorder).generate("Hi", **settings)
    assert rows(trace) == rows(tiny("llada").generate("Hi", **settings))
    assert [tape.replays for tape in recorder.tapes] == [16 - 2]


def test_a_run_that_overflowed_leaves_nothing_for_the_next():
    engine = static_engine("llada")
    table = engine._denoiser._model.get_input_embeddings().weight
    table[7] = torch.nan
    with pytest.raises(PlaygroundError, match="not a number"):
        engine.generate([7] * 60, length=4)
    assert rows(engine.generate([1, 2], length=4)) == rows(tiny("llada").generate([1, 2], length=4))


def test_two_hundred_mixed_requests_need_few_recordings_and_return_their_slots():
    recordings, draw = [], random.Random(0)
    engine = static_engine("llada", 2048, record=lambda work: recordings.append(work.args) or work)

    def request():
        settings = {"length": draw.randint(1, 48), "block_length": draw.randint(4, 32), "steps": 4}
        settings |= {"cache": draw.choice(["none", "prefix", "dual"]), "cfg_scale": draw.choice([0, 0, 1])}
        return Request([1] * draw.randint(1, 80), settings)

    waiting, runs = [request() for _ in range(200)], []
    while waiting or runs:
        joining = min(draw.choice([0, 0, 0, 1, 1, 9]), engine.max_batch - len(runs), len(waiting))
        runs += [engine.start(waiting.pop()) for _ in range(joining)]
        for run in runs if runs and engine.step(runs) else ():
            if run.finished:
                engine.release(run)
        runs = [run for run in runs if not run.finished]
    assert 10 < len(recordings) == len(set(recordings)) <= 2 * len(TOKEN_BUCKETS)
    assert set(recordings) <= {(tokens, slots) for tokens in TOKEN_BUCKETS for slots in (*SLOT_BUCKETS, 2048)}
    assert engine._denoiser._slots.take(2047)


def test_slots_are_reused_first_fit_and_never_shared():
    slots = Slots(11)
    first, second, third = slots.take(3), slots.take(4), slots.take(3)
    assert [lease.slots for lease in (first, second, third)] == [range(1, 4), range(4, 8), range(8, 11)]
    assert slots.take(1) is None
    del second
    assert slots.take(5) is None
    assert slots.take(4).slots == range(4, 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "scheme", "kinds_of_layer"),
    [
        ("llada", "none", 1),
        ("dream", "int4", 1),
        ("sdar", "none", 1),
        ("nemotron-diffusion", "none", 1),
        ("llada2-moe", "int8", 2),
        ("modernbert", "none", 2),
    ],
)
def test_one_unbroken_compilation_serves_every_layer_and_bucket(folder, scheme, kinds_of_layer):
    graphs, eager = [], as_on_a_card(folder, scheme)._denoiser
    compiler = partial(torch.compile, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    static = StaticDenoiser(eager._model, 256, lambda work: work() or work, compiler)
    check_agreement(static, eager, 300, torch.float32)
    with torch.inference_mode():
        static.record_buckets()
    assert len(graphs) == kinds_of_layer


@pytest.mark.parametrize("scheme", ["none", "int4"])
def test_joined_projections_take_no_memory_of_their_own(scheme):
    model = as_on_a_card("dream", scheme)._denoiser._model
    StaticDenoiser(model, 32, TapeRecorder())
    parts = model.model.layers[0].self_attn
    stored = [getattr(layer, "matrix", None) or layer for layer in (parts.q_proj, parts.k_proj, parts.v_proj)]
    assert (
        len(
            {
                getattr(s, "codes" if scheme == "int4" else "weight").untyped_storage().data_ptr()
                for s in stored
            }
        )
        == 1
    )


def test_a_path_that_fails_or_differs_gives_way_to_the_next_with_a_notice(monkeypatch):
    eager = as_on_a_card("llada")._denoiser
    model = eager._model

    def no_compiler():
        raise RuntimeError("No C compiler.\nA long traceback.")

    def stale():  # as if the inputs were not in the graph's own buffers
        return StaticDenoiser(model, 64, lambda work: work() or (lambda: None))

    def sound():
        return StaticDenoiser(model, 64, TapeRecorder())

    assert first_that_agrees(model, eager, {"fused graphs": sound})[1:] == ("fused graphs", None)
    chosen = first_that_agrees(model, eager, {"fused graphs": no_compiler, "graphs": sound})
    assert chosen.name == "graphs"
    assert chosen.notice.endswith("since fused graphs failed: No C compiler.")
    monkeypatch.setattr(projections, "_SHARE_AN_INPUT", [("q_proj", "v_proj", "k_proj")])
    for wrong in (sound, stale):
        chosen = first_that_agrees(model, eager, {"graphs": wrong})
        assert (chosen.name, type(chosen.denoiser).__name__) == ("eager", "TorchDenoiser")
        assert "logits differ from the eager step's" in chosen.notice
        monkeypatch.undo()
    [logits] = chosen.denoiser.predict([query := Query([1, 2, 3], [2], range(3))])
    torch.testing.assert_close(logits, tiny("llada")._denoiser.predict([query])[0], atol=1e-4, rtol=0)


def test_a_closed_engine_says_so():
    engine = static_engine("llada")
    engine.close()
    with pytest.raises(PlaygroundError, match="has been closed"):
        engine.generate("Hi")


def test_a_cpu_steps_eagerly():
    assert (tiny("llada").info.step_path, tiny("llada").info.notice) == ("eager", None)


def test_a_decoder_that_would_stay_causal_is_refused():
    assert attention.attention_for(AutoConfig.for_model("roberta")) is None
    for config in (AutoConfig.for_model("mistral"), AutoConfig.for_model("bert", is_decoder=True)):
        with pytest.raises(PlaygroundError, match="would stay causal"):
            attention.attention_for(config)
