"""Limits that are too large to count are kept by the size of the whole answer."""

import json
from random import Random

import jsonschema
import pytest

from playground.sampling.constraints.automaton import Automaton, Spellings
from playground.sampling.constraints.guide import Guide
from playground.sampling.constraints.schemas import translate

TOKENS = [
    b"",
    *(bytes([byte]) for byte in b'{}[]":, 1ab'),
    b"a" * 8,
    b"b" * 9,
    b"a" * 30,
    b"b" * 70,
    b"1, " * 9,
]
SCHEMA = {
    "properties": {"a": {"type": "string", "maxLength": 200}, "b": {"items": {"const": 1}, "maxItems": 70}},
    "required": ["a", "b"],
}


@pytest.fixture(scope="module")
def guide():
    regex, most_bytes = translate(SCHEMA, reach=200)
    assert (most_bytes, regex) == (200, translate(json.loads(json.dumps(SCHEMA).replace("max", "x-"))).regex)
    return Guide(Automaton(regex, "json_schema", Spellings(TOKENS), True), lambda text: [], most_bytes)


def test_a_model_that_writes_the_longest_tokens_in_any_order_stays_within_them(guide):
    automaton, longest = guide.automaton, 0
    for seed in range(40):
        chance = Random(seed)
        canvas = [None] * chance.randint(automaton.shortest, 120)
        while holes := [place for place, token in enumerate(canvas) if token is None]:
            window = holes[: chance.choice([1, 4, 200])]
            for place, allowed in guide.options(
                canvas, chance.sample(window, chance.randint(1, len(window)))
            ):
                fitting = [token for token in range(len(TOKENS)) if automaton.admits(allowed, token)]
                [canvas[place]] = chance.choices(
                    fitting, [(1 + len(TOKENS[token])) ** 3 for token in fitting]
                )
        assert guide.can_complete(canvas)
        value, size = json.JSONDecoder().raw_decode(
            b"".join(TOKENS[token] for token in canvas).decode().lstrip()
        )
        jsonschema.validate(value, SCHEMA)
        longest = max(longest, size)
    assert 100 < longest <= 200  # room is kept for closing the answer


def test_pins_beyond_the_limit_leave_no_answer(guide):
    start = [TOKENS.index(bytes([byte])) for byte in b'{"a": "']
    long = TOKENS.index(b"b" * 70)
    assert guide.can_complete([*start, long, *[None] * 30])
    assert not guide.can_complete([*start, long, long, long, *[None] * 30])
