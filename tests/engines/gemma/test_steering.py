"""DiffusionGemma in batches and forks, and under canvases, rules and constraints."""

import json
import re
from copy import copy
from dataclasses import replace
from unittest.mock import patch

import jsonschema
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import playground
from playground import PlaygroundError
from playground.engines.base import Request
from playground.sampling.quotas import late_split
from tests.support.clients import HI, openai_client, post
from tests.support.gemma import write_tiny_gemma
from tests.support.oracle import own_usage
from tests.support.servers import served

SHORT = {"length": 20, "steps": 9, "seed": 1, "entropy_bound": 3, "early_stop": False}
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 5},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    },
    "required": ["name", "age"],
}
PICTURE = [{"role": "user", "content": [{"type": "image", "image": Image.new("RGB", (30, 20), "red")}]}]
REQUESTS = {
    "plain": Request("Hi", SHORT),
    "greedy": Request("Name a boat", SHORT | {"temperature": 0, "block_length": 5}),
    "picture": Request(PICTURE, SHORT),
    "canvas": Request("Hi", SHORT | {"length": None, "canvas": "ab[MASK*3] cdefghijklmnopq[MASK*6]."}),
    "ranged hole": Request("", SHORT | {"length": None, "canvas": "ab [MASK*1..9] cd"}),
    "rule": Request("Hi", {"length": 12, "steps": 6, "seed": 2, "rule": "remask"}),
    "schema": Request("Hi", {"length": 40, "steps": 20, "seed": 3, "json_schema": PERSON}),
}


@pytest.fixture(params=["a CPU's draws", "a card's draws"])
def either(request, gemma):
    engine = copy(gemma)
    engine._renoising = replace(gemma._renoising, draws_in_sequence="CPU" in request.param)
    return engine


def course(trace):
    return [[(cell.token_id, cell.state) for cell in frame.cells] for frame in trace.frames]


def queries_of(engine, work):
    with patch.object(engine._denoiser, "predict", wraps=engine._denoiser.predict) as predict:
        result = work()
    return result, [query for call in predict.call_args_list for query in call.args[0]]


def test_runs_that_join_a_batch_late_keep_their_tokens(either):
    waiting, runs = list(REQUESTS.values()), []
    while waiting or not all(run.finished for run in runs):
        runs += [either.begin(waiting.pop(0))] if waiting else []
        either.step([run for run in runs if not run.finished])
    assert [course(run.trace) for run in runs] == [course(either.complete(r)) for r in REQUESTS.values()]


@pytest.mark.parametrize("kind", REQUESTS)
def test_a_fork_without_edits_ends_as_its_parent_did(either, kind):
    trace = either.complete(REQUESTS[kind])
    for step in range(0, len(trace.frames), 2):
        fork = either.fork(trace, step)
        assert (course(fork), fork.text, own_usage(fork)) == (course(trace), trace.text, own_usage(trace))


def test_a_fork_computes_only_from_its_own_block(gemma):
    trace = gemma.generate("Hi", **SHORT | {"length": 24})
    assert len(queries_of(gemma, lambda: gemma.fork(trace, 7))[1]) == 3


def test_a_step_that_runs_out_of_memory_can_be_taken_again(gemma):
    runs = [gemma.begin(REQUESTS[kind]) for kind in ("plain", "greedy")]
    head, calls = gemma._denoiser._model.lm_head, []

    def fail_for_the_second_run(*_):
        calls.append(1)
        if len(calls) == 4:
            raise torch.OutOfMemoryError

    with head.register_forward_hook(fail_for_the_second_run):
        gemma.step(runs)
        gemma.prefixes.drop()  # or it would try again at once, without them
        with pytest.raises(PlaygroundError, match="out of memory"):
            gemma.step(runs)
    list(gemma.frames(runs[0]))
    assert course(runs[0].trace) == course(gemma.complete(REQUESTS["plain"]))


def test_a_pin_stays_in_the_models_sight_and_a_fork_of_the_fork_repeats_it(either):
    trace = either.generate("Hi", **SHORT)
    fork, queries = queries_of(either, lambda: either.fork(trace, 5, pin={1: "Q", 10: "Z"}, remask=[2]))
    cells, [pinned] = fork.frames[-1].cells, either.vocabulary.encode("Q")
    assert (cells[1].piece[-1], cells[10].piece[-1], cells[1].rule) == ("Q", "Z", "given")
    assert {cell.state for cell in cells} == {"final"}
    assert {query.tokens[trace.usage.prompt_tokens + 1] for query in queries} == {pinned}
    assert [cell.token_id for cell in cells[3:8]] == trace.frames[5].token_ids[3:8]
    for step in (6, 8, len(fork.frames) - 2):
        assert course(either.fork(fork, step)) == course(fork)


@pytest.mark.parametrize(("kind", "position"), [("plain", 10), ("canvas", 3), ("schema", 11)])
def test_inspection_finds_the_token_that_was_written(gemma, kind, position):
    trace = gemma.complete(replace(REQUESTS[kind], settings={**REQUESTS[kind].settings, "temperature": 0}))
    inspection = gemma.inspect(trace, position, top=3)
    assert inspection.looks[-1].candidates[0].token_id == trace.frames[-1].token_ids[position]
    assert kind != "plain" or [look.step for look in inspection.looks] == [4, 5, 6]


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["a", " b", "\n    ", "é你", "[MASK]", "[MASK*5]", "[MASK*1..3]"]), max_size=8),
    st.integers(1, 12),
)
def test_given_text_comes_back_and_the_model_sees_it_in_every_pass(gemma, parts, block_length):
    canvas = "".join(parts) + "[MASK] end"
    trace, queries = queries_of(
        gemma, lambda: gemma.generate("Hi", canvas=canvas, block_length=block_length, steps=4, seed=0)
    )
    pattern = ".*".join(map(re.escape, re.split(r"\[MASK[^]]*]", canvas)))
    assert re.fullmatch(pattern, trace.text, re.DOTALL)
    assert all(token >= 0 for query in queries for token in query.tokens)
    cells = [cell for cell in trace.frames[-1].cells if cell.rule != "unused"]
    seen = queries[-1].tokens[trace.usage.prompt_tokens :]
    assert all(cell.token_id == t for cell, t in zip(cells, seen, strict=False) if cell.state == "given")


@pytest.mark.parametrize(
    "more", [{}, {"steps": 1}, {"temperature": 2}, {"rule": "remask"}, {"entropy_bound": 50}]
)
def test_the_answer_fits_its_constraint(gemma, more):
    for seed in range(2):
        asked = {"seed": seed, "steps": 16} | more
        jsonschema.validate(json.loads(gemma.generate("Hi", json_schema=PERSON, **asked).text), PERSON)
        assert re.fullmatch(r"[a-c]{3}-\d\d", gemma.generate("Hi", regex=r"[a-c]{3}-\d\d", **asked).text)
        assert gemma.generate("Hi", choices=["yes", "no"], **asked).text in ("yes", "no")


def test_a_steered_answer_begins_after_an_empty_thought(gemma):
    def prompt_of(**more):
        [query, *_] = queries_of(gemma, lambda: gemma.generate("Hi", steps=1, **more))[1]
        return [gemma.vocabulary.spell(token) for token in query.tokens[: query.last_block]]

    assert "".join(prompt_of()).endswith("model\n")
    for more in ({"choices": ["a", "b"]}, {"canvas": "a[MASK]"}):
        assert "".join(prompt_of(**more)).endswith("model\n<|channel>thought\n<channel|>")


def test_a_users_rule_decides_alone(gemma):
    playground.rule("gemma-backwards", remasks=False)(lambda step: playground.Choice([step.masks[-1]]))
    trace = gemma.generate("Hi", length=8, rule="gemma-backwards", early_stop=False)
    assert [[p for p, cell in f.delta.cells if cell.state == "final"] for f in trace.frames[1:]] == [
        [position] for position in reversed(range(8))
    ]
    assert trace.settings.entropy_bound == "off"


@given(st.integers(1, 300), st.integers(1, 60))
def test_late_quotas_fill_the_block_in_time(masks, steps):
    quotas = late_split(masks, steps)
    assert sum(quotas) == masks and len(quotas) <= steps and min(quotas) >= 1
    assert max(quotas) <= max(8, -(-masks // steps))


def test_forced_calls_schemas_and_suffixes_over_http(tmp_path):
    config = write_tiny_gemma(folder := tmp_path, full=True) / "config.json"
    config.write_text(config.read_text().replace('position_embeddings": 256', 'position_embeddings": 1024'))
    tool = {"type": "function", "function": {"name": "add", "parameters": PERSON}}
    with served(model=[str(folder)]) as server:
        reply = openai_client(server).chat.completions.create(
            model="", messages=HI, tools=[tool], tool_choice="required", extra_body={"steps": 12}
        )
        form = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}
        formatted = post(server, response_format=form, steps=8).json()["choices"][0]["message"]["content"]
        hole = post(server, "v1/completions", prompt="a", suffix="b", max_tokens=3, steps=2).json()
    [call] = reply.choices[0].message.tool_calls
    for text in (call.function.arguments, formatted):
        jsonschema.validate(json.loads(text), PERSON)
    assert hole["usage"]["completion_tokens"] <= 3
