"""What every engine promises, whatever is behind it."""

import pickle
from dataclasses import asdict
from itertools import pairwise

import pytest

import playground
from playground import PlaygroundError
from playground.engines.base import Request
from playground.engines.description import ModelDescription
from playground.traces.document import to_json
from playground.traces.files import parse_trace
from tests.support import pipelines
from tests.support.causal import write_tiny_causal
from tests.support.gemma import write_tiny_gemma
from tests.support.gemma_stand_in import StandIn, script
from tests.support.oracle import FOLDERS, tiny

TEXT = {"length": 12, "seed": 7}


@pytest.fixture(
    scope="module", params=[*FOLDERS, "gguf", "gemma", "gemma runner", "autoregressive", "images"]
)
def subject(request, tmp_path_factory):
    """An engine, a prompt and settings."""
    name, folder = request.param, tmp_path_factory.mktemp("contract")
    if name in FOLDERS:
        yield tiny(name), "Name a boat.", TEXT | {"temperature": 1, "block_length": 4}
    elif name == "gguf":
        from tests.support.gguf_files import tiny_engine

        yield tiny_engine("llada"), "Name a boat.", TEXT | {"temperature": 1}
    elif name == "gemma":
        yield playground.load(write_tiny_gemma(folder), device="cpu"), "Hi", TEXT | {"steps": 6}
    elif name == "gemma runner":
        with StandIn(folder).load() as engine:
            yield engine, script("The sky", "is blue"), TEXT
    elif name == "autoregressive":
        write_tiny_causal(folder, "llama")
        yield playground.load(folder, device="cpu"), "Hi", TEXT | {"temperature": 1}
    else:
        yield pipelines.engine("sd"), "a boat", {"steps": 3, "seed": 7}


def content(frames):
    return [(frame.step, frame.token_ids, frame.text, frame.delta.pictures) for frame in frames]


def test_a_run_finishes_and_what_is_final_stays(subject):
    engine, prompt, settings = subject
    trace = engine.generate(prompt, **settings)
    frames = trace.frames
    assert [frame.step for frame in frames] == list(range(len(frames)))
    assert [frame.delta.finish_reason for frame in frames[:-1]] == [None] * (len(frames) - 1)
    assert trace.finish_reason in ("stop", "length")
    assert (frames[0].elapsed, frames[0].text, trace.kind) == (0, "", engine.info.kind)
    assert 0 < trace.usage.forward_passes < len(frames)
    assert trace.usage.completion_tokens <= settings.get("length", 0)
    for before, after in pairwise(frames):
        assert after.text.startswith(before.text)
        assert after.elapsed >= before.elapsed
        pairs = zip(before.cells, after.cells, strict=False)
        assert all(old.token_id == new.token_id for old, new in pairs if old.state == "final")


def test_the_reported_settings_repeat_the_run_as_a_stream(subject):
    engine, prompt, settings = subject
    trace = engine.generate(prompt, **settings)
    assert content(engine.stream(prompt, **trace.settings)) == content(trace.frames)


def test_a_trace_says_what_it_was_made_with(subject):
    engine, prompt, settings = subject
    trace, wanted = engine.generate(prompt, **settings), asdict(engine.info)
    assert trace.made_with == wanted | {"controls": sorted(engine.controls)}
    assert wanted.items() <= parse_trace(to_json(trace).encode()).made_with.items()


def test_a_pickled_description_resolves_as_the_engine_does(subject):
    engine, prompt, settings = subject
    pickled = pickle.dumps(ModelDescription(engine.info, engine.resolver, {}))
    assert len(pickled) < 4000  # so it holds no weights and no tokenizer
    assert pickle.loads(pickled).resolve(settings) == engine.generate(prompt, **settings).settings


def test_a_trace_survives_json_and_pickle(subject):
    engine, prompt, settings = subject
    trace = engine.generate(prompt, **settings)
    for copy in (parse_trace(to_json(trace).encode()), pickle.loads(pickle.dumps(trace))):
        assert (content(copy.frames), copy.summary()) == (content(trace.frames), trace.summary())


def test_a_cancelled_or_refused_run_leaves_the_engine_as_it_was(subject):
    engine, prompt, settings = subject
    wanted = content(engine.generate(prompt, **settings).frames)
    run = engine.begin(Request(prompt, settings, kind=engine.info.kind))
    frames = engine.frames(run)
    assert [next(frames).step, next(frames).step] == [0, 1]
    frames.close()
    assert run.trace.finish_reason == "cancelled"
    with pytest.raises(PlaygroundError, match="Unknown setting"):
        engine.generate(prompt, colour="blue")
    assert content(engine.generate(prompt, **settings).frames) == wanted


def test_a_run_is_forked_exactly_or_not_at_all(subject):
    engine, prompt, settings = subject
    trace = engine.generate(prompt, **settings)
    if engine.can_replay or trace.kind == "image":
        assert content(engine.fork(trace, 1).frames) == content(trace.frames)
    else:
        with pytest.raises(PlaygroundError, match="cannot be forked"):
            engine.fork(trace, 1)
