"""Constrained runs on random weights, which would never write a valid answer by themselves."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import jsonschema
import pytest
from pydantic import BaseModel, Field

import playground
from playground import PlaygroundError
from playground.sampling.constraints.automaton import Automaton
from tests.support.causal import write_tiny_causal
from tests.support.oracle import FOLDERS, tiny


class Person(BaseModel):
    name: str
    age: int = Field(ge=18, le=120)
    tags: list[bool] = []


PROMPT = "Name a boat."
SCHEMA = {"json_schema": Person.model_json_schema()}
CONSTRAINTS = [
    SCHEMA,
    {"json_schema": {"type": "object"}},
    {"regex": r" ?<think>[é你]{1,3}\d*"},
    {"choices": ["yes", "yes please", "no 👍"]},
]
OPTIONS = {
    "steps": [1, 2, 7, 100],
    "block_length": [1, 3, 8, 64],
    "temperature": [0, 1, 2],
    "top_k": [1, 5],
    "top_p": [0.1, 0.9],
    "min_p": [0.5],
    "repetition_penalty": [2],
    "logit_bias": [{"1": -100, "70": 100}],
    "preset": ["fast"],
    "cache": ["none", "prefix", "dual"],
    "order": ["margin", "entropy", "random", "left_to_right"],
    "threshold": [0, 0.2, "off"],
    "entropy_bound": [5],
    "edit_threshold": [0, 0.3],
    "cfg_scale": [1],
    "eos_penalty": [-100, 100],
    "early_stop": [False],
    "rule": ["factor", "remask", "stability"],
}


def check(trace):
    settings = trace.settings
    assert trace.finish_reason == "stop"
    if settings.json_schema:
        jsonschema.validate(json.loads(trace.text), settings.json_schema)
    else:
        assert trace.text in settings.choices or re.fullmatch(settings.regex, trace.text)


def check_a_random_run(engine, seed):
    chance = random.Random(seed)
    drawn = {name: chance.choice(values) for name, values in OPTIONS.items() if chance.random() < 0.5}
    settings = {name: value for name, value in drawn.items() if name in engine.controls}
    constraint = chance.choice(CONSTRAINTS)
    trace = engine.generate(PROMPT, length=chance.randint(24, 44), seed=seed, **constraint, **settings)
    check(trace)
    step = chance.randrange(len(trace.frames))
    assert engine.fork(trace, step).frames[-1].token_ids == trace.frames[-1].token_ids
    check(engine.fork(trace, step, remask=chance.sample(range(24), 5)))


@pytest.mark.parametrize("folder", FOLDERS)
@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 12), marks=pytest.mark.slow)])
def test_an_answer_is_valid_at_any_settings(folder, seeds):
    for seed in seeds:
        check_a_random_run(tiny(folder), 100 * FOLDERS.index(folder) + seed)


def test_the_autoregressive_baseline_is_constrained_too(tmp_path):
    write_tiny_causal(tmp_path, "llama")
    engine = playground.load(tmp_path, device="cpu")
    for seed in range(5):
        check_a_random_run(engine, seed)


def test_too_short_a_canvas_is_refused_with_a_length_that_works():
    with pytest.raises(PlaygroundError, match="needs a length of") as refusal:
        tiny("llada").generate(PROMPT, length=3, **SCHEMA)
    needed = int(re.search(r"length of (\d+)", str(refusal.value))[1])
    check(tiny("llada").generate(PROMPT, length=needed, steps=2, **SCHEMA))
    with pytest.raises(PlaygroundError, match="needs a length of"):
        tiny("llada").generate(PROMPT, length=needed - 1, **SCHEMA)


def test_a_default_length_grows_to_hold_the_answer():
    assert tiny("modernbert").generate(PROMPT, choices=["~" * 50], steps=2).text == "~" * 50


def test_the_structure_appears_before_the_values_and_within_the_steps():
    trace = tiny("llada").generate(PROMPT, length=40, block_length=40, steps=10, json_schema=Person)
    assert trace.frames[1].text.startswith('{"name":')
    assert trace.frames[1].cells[0].rule == "forced"
    assert {"forced", "quota"} <= {cell.rule for cell in trace.frames[-1].cells}
    assert trace.usage.forward_passes <= 10


def test_a_batch_and_a_saved_trace_give_the_same_answer(tmp_path):
    engine, settings = tiny("dream"), {"length": 32, "steps": 6, "seed": 1, **SCHEMA}
    alone = engine.generate(PROMPT, **settings)
    assert engine.generate_many(["Other.", PROMPT], **settings)[1].text == alone.text
    alone.save(tmp_path / "run.json")
    assert engine.generate(PROMPT, **playground.open_trace(tmp_path / "run.json").settings).text == alone.text


def test_pins_and_inspection_keep_to_the_constraint():
    engine = tiny("llada")
    trace = engine.generate(PROMPT, length=8, choices=["x1", "y2"])
    assert [engine.fork(trace, 0, pin={1: digit}).text for digit in "12"] == ["x1", "y2"]
    with pytest.raises(PlaygroundError, match="no answer fits choices"):
        engine.fork(trace, 0, pin={0: "z"})
    first_look = engine.inspect(trace, 0, top=20).looks[0]
    assert {candidate.piece.strip() for candidate in first_look.candidates} <= {"x", "y", ""}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"regex": "a", "choices": ["a"]}, "choices cannot be used with regex"),
        ({"regex": "a", "stop": "b"}, "stop cannot be used"),
        ({"regex": "a", "canvas": "[MASK]"}, "canvas cannot be used"),
        ({"regex": "a", "speculate": True}, "speculate cannot be used"),
        ({"regex": r"a[^\s\S]"}, "a part that no text can match"),
        ({"regex": "(a"}, "not a regular expression"),
        ({"regex": r"(a)\1"}, "backreference"),
        ({"json_schema": "{oops"}, "json_schema must be a JSON object"),
        ({"json_schema": [1]}, "json_schema must be a JSON object"),
        ({"choices": "yes"}, "choices must be"),
    ],
)
def test_bad_constraints_are_refused(settings, message):
    with pytest.raises(PlaygroundError, match=message):
        tiny("nemotron-diffusion").generate(PROMPT, **settings)


def test_an_engine_that_cannot_be_constrained_says_so():
    with pytest.raises(PlaygroundError, match="cannot be constrained by regex"):
        playground.load("sudoku").generate("." * 81, regex="1+")


@pytest.mark.slow
def test_trained_weights_extract_fields(modernbert):
    example = 'Text: Bob is 25.\nJSON: {"name": "Bob", "age": 25}\n'
    trace = modernbert.generate(f"{example}Text: Maria, 41, moved.\nJSON:", json_schema=Person)
    assert Person.model_validate_json(trace.text) == Person(name="Maria", age=41)


def test_a_large_limit_costs_nothing_and_still_holds(modernbert):
    schema = {"type": "string", "maxLength": 10_000}
    check(tiny("llada").generate(PROMPT, length=160, steps=4, json_schema=schema))
    [dashes] = modernbert.vocabulary.encode("-" * 64)
    greedy = {"length": 24, "steps": 3, "logit_bias": {str(dashes): 100}}
    trace = modernbert.generate(PROMPT, json_schema=schema | {"maxLength": 400}, **greedy)
    check(trace)
    assert len(trace.text) > 200


@pytest.mark.parametrize("is_refused", [False, True])
def test_requests_that_come_together_compile_once(monkeypatch, is_refused):
    engine, compiled, arrived = tiny("llada"), [], Barrier(4)

    def counted(*arguments):
        compiled.append(arguments)
        if is_refused:
            raise PlaygroundError("too complex")
        return Automaton(*arguments)

    def is_accepted(_):
        arrived.wait()
        with suppress(PlaygroundError):
            return bool(engine.generate(PROMPT, length=12, steps=1, regex=f"once{is_refused}"))

    monkeypatch.setattr("playground.engines.text.constraints.Automaton", counted)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(is_accepted, range(4))) == [None if is_refused else True] * 4
    assert len(compiled) == 1
