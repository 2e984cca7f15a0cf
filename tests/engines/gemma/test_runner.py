"""DiffusionGemma as GGUF, against a scripted stand-in for the runner program."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import playground
from playground import PlaygroundError
from playground.engines.base import Request
from playground.engines.gemma import runner_process
from tests.support.gemma_stand_in import TOKENS, StandIn, is_alive, script, write_gguf
from tests.support.servers import ROOT, until

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-in is started by a shell script")


def shown(frame):
    return "".join(cell.piece for cell in frame.cells)


@pytest.fixture
def stand_in(tmp_path):
    return StandIn(tmp_path)


@pytest.fixture
def engine(stand_in):
    with stand_in.load() as engine:
        yield engine
    until(lambda: not stand_in.alive())


def test_drafts_commits_and_statistics_become_frames(engine, stand_in):
    trace = engine.generate(script("Blue\né你!", "A sky", tokens=10), length=24, seed=7)
    assert [shown(frame) for frame in trace.frames[:4]] == ["", "!你é\neulB", "Blue\né你!", "Blue\né你!"]
    states = [{cell.state for cell in frame.cells[:8]} for frame in trace.frames[:4]]
    assert states == [{"noise"}, {"draft"}, {"draft"}, {"final"}]
    assert [frame.text for frame in trace.frames[2:4]] == ["", "Blue\né你!"]
    assert trace.frames[-1].token_ids[8:10] == [TOKENS.index("A"), TOKENS.index("▁sky")]
    assert (trace.text, trace.finish_reason, trace.frames[-1].delta.end) == ("Blue\né你!A sky", "stop", 10)
    assert trace.usage == {
        "prompt_tokens": 21,
        "completion_tokens": 10,
        "forward_passes": 4,
        "cached_tokens": 0,
    }
    (sent,) = stand_in.noted("request")
    assert (sent["request"]["seed"], sent["request"]["n_blocks"]) == (7, 3)
    assert not Path(sent["path"]).exists()


def test_one_child_serves_every_request_and_a_run_repeats(engine, stand_in):
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "one"}]
    first = engine.generate(messages, length=16)
    assert engine.generate(messages, **first.settings).text == first.text == "one"
    requests = [entry["request"] for entry in stand_in.noted("request")]
    assert requests == [{"messages": messages, "seed": first.settings.seed, "n_blocks": 2}] * 2
    assert len(stand_in.noted("pid")) == 1


@pytest.mark.parametrize(("length", "text"), [(3, "abc"), (8, "abcdefgh"), (10, "abcdefghij")])
def test_the_answer_is_cut_to_length(engine, length, text):
    trace = engine.generate(script("abcdefgh", "ijklm"), length=length)
    assert (trace.text, trace.finish_reason, trace.usage.completion_tokens) == (text, "length", length)
    assert len(trace.frames[-1].cells) == length


def test_thinking_is_kept_apart(engine):
    trace = engine.generate(script("<|channel>thought\nhmm s", "o<channel|>Ye<|tool>s"), length=16)
    assert (trace.reasoning, trace.text) == ("hmm so", "Yes")


def test_a_stop_string_ends_the_answer(engine, stand_in):
    trace = engine.generate(script("abcdefgX", "Yz", tokens=10), length=24, stop="XY")
    assert (trace.text, trace.finish_reason, trace.frames[-1].delta.end) == ("abcdefg", "stop", 7)
    assert engine.generate("next").text == "next"


def test_the_earliest_runner_sends_no_context_and_no_statistics(stand_in):
    with stand_in.load("early") as engine:
        trace = engine.generate("abc")
        assert (trace.text, trace.finish_reason, trace.usage.completion_tokens) == ("abc", "stop", 3)
        with pytest.raises(PlaygroundError, match=r"need 9000 tokens, more than the runner's context. Short"):
            engine.generate(script(fault="ERR toolong 9000"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("ERR badreq", "could not read its request file"),
        ("ERR parse no role", "could not use these messages: no role"),
        ('ERR parse near\nC 0 "stray"\nDONE', "could not use these messages: near"),
        ("ERR emptyprompt", "left nothing of these messages"),
        ("ERR toolong 600 512", "need 600 tokens, more than the runner's context of 512"),
        ("ERR gen", "failed to generate"),
        ("ERR unheard of", "reported: unheard of"),
        ("ERR unheard of\nDONE", "reported: unheard of"),
    ],
)
def test_an_error_is_explained_and_the_same_child_goes_on(engine, stand_in, fault, message):
    with pytest.raises(PlaygroundError, match=message):
        engine.generate(script(fault=fault))
    assert engine.generate("next").text == "next"
    assert len(stand_in.noted("pid")) == 1


def test_running_out_of_context_keeps_the_finished_blocks(engine):
    trace = engine.generate(script("abcdefgh", fault="ERR toolong 520 512"), length=16)
    assert (trace.text, trace.finish_reason) == ("abcdefgh", "length")


def test_a_later_block_that_fails_in_silence_is_an_error(engine):
    with pytest.raises(PlaygroundError, match="gave up after block 1 of 2"):
        engine.generate(script("abcdefgh"), length=16)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("crash", "exited with status 1.*CUDA error: out of memory"),
        ("hang", "gave no answer in time"),
        ("F one two", "a record that cannot be read"),
        ('C 9 "far"', "block 10 of a request for 2"),
    ],
)
def test_a_broken_child_is_replaced(engine, stand_in, monkeypatch, fault, message):
    with monkeypatch.context() as patch, pytest.raises(PlaygroundError, match=message):
        if fault == "hang":
            patch.setattr(runner_process, "SILENCE_SECONDS", 0.2)
        engine.generate(script("abcdefgh", fault=fault), length=16)
    assert engine.generate("next").text == "next"
    until(lambda: stand_in.alive() == [stand_in.noted("pid")[1]["pid"]])


def test_a_child_that_died_while_idle_is_replaced(engine, stand_in):
    wrapper = psutil.Process(stand_in.alive()[0]).parent()
    wrapper.children()[0].kill()
    until(lambda: not is_alive(wrapper.pid))
    assert engine.generate("next").text == "next"


def test_cancelling_ends_the_child_and_starts_another(engine, stand_in):
    (first,) = stand_in.alive()
    run = engine.start(Request(script("abcdefgh", fault="hang"), {"length": 16}))
    until(lambda: engine.step([run]) and run.trace.text)
    assert engine.step([run]) == []  # a silent child does not hold up the scheduler
    engine.release(run)
    assert (run.trace.text, run.trace.finish_reason) == ("abcdefgh", "cancelled")
    until(lambda: not is_alive(first) and stand_in.alive())
    assert engine.generate("next").text == "next"


def test_interleaved_requests_read_only_their_own_lines(engine):
    pairs = list(zip(engine.stream("first"), engine.stream("other"), strict=True))
    assert [shown(frame) for frame in pairs[1]] == ["tsrif", "rehto"]
    assert [frame.text for frame in pairs[-1]] == ["first", "other"]


def test_a_failed_start_shows_the_runners_log(stand_in):
    with pytest.raises(PlaygroundError, match=r"exited with status 1\. Its log ends: failed to load model"):
        stand_in.load("fail")


def test_a_start_is_timed_out(stand_in, monkeypatch):
    monkeypatch.setattr(runner_process, "START_SECONDS", 0.2)
    before = set(psutil.Process().children())
    with pytest.raises(PlaygroundError, match="did not start in time"):
        stand_in.load("hang")
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("options", "environment", "context"),
    [
        ({}, ("9999", "1", "0"), 512),
        ({"device": "cpu", "max_context": 4096}, ("0", "1", "4096"), 512),
        ({"gpu_layers": 12, "flash_attention": False, "max_context": 64}, ("12", "0", "64"), 64),
    ],
)
def test_load_options_reach_the_child(stand_in, options, environment, context):
    with stand_in.load(**options) as engine:
        (start,) = stand_in.noted("pid")
        assert ((start["NGL"], start["FA"], start["MAXTOK"]), engine.info.context) == (environment, context)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gemma_runner": None}, "--gemma-runner"),
        ({"gemma_runner": "no/such/program"}, "is not a program that can be run"),
        ({"dtype": "float16"}, "dtype"),
        ({"quantization": "int8"}, "quantization"),
        ({"family": "llada"}, "family"),
        ({"device": "cpu", "gpu_layers": 3}, "gpu_layers"),
    ],
)
def test_bad_load_options_are_refused_before_a_download(stand_in, options, message):
    with pytest.raises(PlaygroundError, match=message):
        stand_in.loader(**options)


def test_load_sends_the_file_to_the_runner(stand_in):
    with playground.load(stand_in.model, gemma_runner=str(stand_in.program)) as engine:
        assert (engine.info.family, engine.generate("abc").text) == ("diffusion-gemma", "abc")
        assert engine.info.bytes_held == stand_in.model.stat().st_size


def test_a_file_without_a_canvas_length_is_refused(stand_in):
    write_gguf(stand_in.model, canvas_length=None)
    with pytest.raises(PlaygroundError, match=r"diffusion\.canvas_length"):
        stand_in.load()


def test_only_what_the_runner_takes_is_a_control(engine):
    assert engine.controls == {"length", "seed", "stop"}
    as_the_page_sends = engine.resolve({"preset": "exact"}) | {"length": 24}
    assert engine.generate("abc", **as_the_page_sends).text == "abc"
    for name, value in {"temperature": 0.1, "steps": 3, "block_length": 4, "seed": 2**31}.items():
        with pytest.raises(PlaygroundError, match=name):
            engine.generate("abc", **{name: value})
    for request in (Request([1, 2]), Request("abc", raw=True), Request(" ")):
        with pytest.raises(PlaygroundError, match=r"text or messages|Give a prompt"):
            engine.start(request)


def test_a_closed_engine_starts_no_child(engine, stand_in):
    engine.close()
    with pytest.raises(PlaygroundError, match="closed"):
        engine.generate("abc")
    assert len(stand_in.noted("pid")) == 1


def test_a_forgotten_engine_leaves_no_child(stand_in):
    stand_in.load().generate("abc")
    until(lambda: not stand_in.alive())


def test_a_busy_child_does_not_outlive_the_program(stand_in):
    program = f"""
import pathlib
from playground.engines.gemma.runner import RunnerLoader
from playground.settings.loading import LoadOptions
options = LoadOptions(gemma_runner={str(stand_in.program)!r})
engine = RunnerLoader("gemma", pathlib.Path({str(stand_in.model)!r}), options, print).load()
frames = engine.stream({script("a", fault="hang")!r})
next(frames), next(frames)
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
    assert len(stand_in.noted("request")) == 1
    until(lambda: not stand_in.alive())
