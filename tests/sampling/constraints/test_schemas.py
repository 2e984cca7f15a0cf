"""What the automata admit, held against the `jsonschema` package and Python's `re`."""

import datetime
import enum
import ipaddress
import json
import random
import re
import uuid
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pydantic
import pytest
from openai.lib._pydantic import to_strict_json_schema
from pydantic import BaseModel, Field, HttpUrl

from playground import PlaygroundError
from playground.sampling.constraints import numbers
from playground.sampling.constraints.compiler import START, byte_automaton
from playground.sampling.constraints.patterns import NOTHING, either, whole_match
from playground.sampling.constraints.schemas import translate


def schema_regex(schema):
    return translate(schema).regex


class Colour(enum.Enum):
    RED = "red"
    REDDISH = "reddish"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, gt=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    colour: Colour = Field(description="Its coat")


class Owner(BaseModel):
    """A person."""

    name: str = Field(min_length=1, max_length=12)
    born: datetime.date
    seen: datetime.datetime | None = None
    id: uuid.UUID
    code: str = Field(pattern=r'^[A-Z"\\]{2}-\d+$')
    score: float = Field(ge=0, lt=1)
    place: tuple[int, bool]
    counts: dict[str, int] = {}
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=2)


class Tree(BaseModel):
    children: list["Tree"]


def accepts(table, text):
    state = START
    for byte in text.encode():
        state = table[state, byte]
    return bool(table[state, 0])


def samples(table, count=150):
    """Random walks, which choose among the next states so that strings end."""
    chance = random.Random(0)
    for _ in range(count):
        state, text = START, bytearray()
        while (row := table[state, 1:]).any() and not (table[state, 0] and chance.random() < 0.3):
            state = chance.choice(sorted(set(row.tolist()) - {0}))
            text.append(chance.choice(np.flatnonzero(row == state).tolist()) + 1)
        assert table[state, 0]
        yield text.decode()


OPTIONAL = {
    "properties": {"a": {"type": "null"}, "b": {"const": [1, {"c": ", ]"}]}, "d": {"type": "boolean"}}
}
FORMATS = ("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")
slow = pytest.mark.slow


class Account(BaseModel):
    handle: str = Field(pattern="^[a-z_]+$", min_length=3, max_length=8)
    site: HttpUrl
    coats: dict[Colour, bool]


ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
PASSWORD = {"type": "string", "pattern": r"^(?=.*\d)(?!.*\s)(?!1+$).+$", "maxLength": 3}
# Strings that begin alike, so that the automaton must follow several at once.
OVERLAPPING = {"anyOf": [PASSWORD, {"pattern": "^1+$", "minLength": 2}, {"const": "1 a"}]}
ZOD = {
    "properties": {
        "id": {"type": "string", "format": "ulid", "pattern": "^[0-9A-H]{2}$"},
        "blob": {"format": "base64", "contentEncoding": "base64", "pattern": "^$|^(?:[A-Z]{4})*$"},
        "word": {
            "type": "string",
            "format": "ends_with",
            "allOf": [{"pattern": "^a.*"}, {"pattern": ".*z$"}],
        },
        "size": {"type": "number", "minimum": -3.4e38, "maximum": 3.4e38},
        "stars": {"type": "number", "minimum": 0, "maximum": 5, "multipleOf": 0.5},
        "never": {"not": {}},
    }
}
LABELS = {"items": {"enum": ["a", "b", "c"]}, "uniqueItems": True}
MANY_LABELS = {"items": {"type": "integer", "minimum": 1, "maximum": 20}, "uniqueItems": True}
INHERITING = {
    "allOf": [
        {"properties": {"a": {"type": "integer"}}, "required": ["a"]},
        {"properties": {"a": {"minimum": 7}, "b": {"type": "null"}}, "required": ["b"]},
    ]
}


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        (Owner.model_json_schema(), []),
        (OPTIONAL, [{}, {"d": True}, {"a": None, "d": False}, {"b": [1, {"c": ", ]"}]}]),
        ({"enum": [1, 12, 1.5, "é\n", None]}, [1, 12, 1.5, "é\n", None]),
        ({"type": "object"}, [{}, {"a": [{"b": [1, -2.5, 'x"']}], "c": None}]),
        (OVERLAPPING, ["a1", '"1\\', "11111", "1 a"]),
        (Account.model_json_schema(), [{"handle": "a_b", "site": "https://a.org/b", "coats": {"red": True}}]),
        pytest.param(INHERITING, [{"a": 7, "b": None}], marks=slow),
        pytest.param({"format": "email", "pattern": ZOD_EMAIL}, ["a.b@c-d.co.uk"], marks=slow),
        pytest.param({"format": "time", "pattern": "Z$"}, ["10:00:00Z"], marks=slow),
        pytest.param({"propertyNames": {"type": "string"}}, [{"a": 1}], marks=slow),
        pytest.param({"propertyNames": {"pattern": "^a+$", "maxLength": 2}}, [{"aa": 1}], marks=slow),
        pytest.param(to_strict_json_schema(Owner), [], marks=slow),
        pytest.param(Tree.model_json_schema(), [{"children": [{"children": []}]}], marks=slow),
        pytest.param({"type": "string", "pattern": "^ab"}, ["ab", "abc"], marks=slow),
        (ZOD, [{"id": "A1", "word": "abz", "size": 2.5, "stars": 3.5}]),
        (LABELS | {"minItems": 1}, [["c", "a"], ["b"]]),
        pytest.param(MANY_LABELS | {"minItems": 1}, [[1, 5, 20]], marks=slow),
        pytest.param(MANY_LABELS | {"maxItems": 3}, [[], [1, 5, 20]], marks=slow),
        pytest.param(
            {"patternProperties": {"^a": {"const": 1}}, "minProperties": 1, "maxProperties": 2},
            [{"ab": 1}],
            marks=slow,
        ),
        ({"type": "string", "maxLength": 255}, ["é" * 255]),
        pytest.param(
            {"type": "integer", "minimum": -7, "maximum": 20, "multipleOf": 5}, [-5, 20], marks=slow
        ),
        pytest.param({"prefixItems": [{"const": 1}, {"const": 2}], "items": False}, [[], [1, 2]], marks=slow),
        pytest.param({"anyOf": [{"const": [1]}, {"items": {"const": 1}, "minItems": 3}]}, [[1]], marks=slow),
        *(pytest.param({"type": "string", "format": name}, [], marks=slow) for name in FORMATS),
    ],
)
def test_all_that_a_schema_admits_is_valid(schema, values):
    table = byte_automaton(schema_regex(schema), "json_schema")
    validator = jsonschema.Draft202012Validator(
        schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
    )
    for text in samples(table):
        validator.validate(json.loads(text))
    assert all(accepts(table, json.dumps(value, ensure_ascii=False)) for value in values)


@slow
@pytest.mark.parametrize(
    "kind",
    [
        *(ipaddress.IPv4Network, ipaddress.IPv6Network, pydantic.IPvAnyInterface, pydantic.IPvAnyAddress),
        *(pydantic.UUID7, pydantic.Base64Str, pydantic.Base64UrlStr, pydantic.Json[dict[str, list[int]]]),
        *(re.Pattern, Fraction, set[Colour], frozenset[bool]),
    ],
)
def test_pydantic_accepts_all_that_its_own_types_admit(kind):
    adapter = pydantic.TypeAdapter(kind)
    for text in samples(byte_automaton(schema_regex(adapter.json_schema()), "json_schema")):
        adapter.validate_json(text)


def test_a_unicode_property_means_its_characters():
    table = byte_automaton(whole_match(r"\p{Greek}[\p{Nd}x][^\P{Lu}]\\p"), "regex")
    assert [accepts(table, text + "\\p") for text in ("λ7É", "λxA", "q7É", "λyÉ", "λ7é")] == [True] * 2 + [
        False
    ] * 3


def test_a_step_admits_exactly_its_multiples():
    chance = random.Random(0)
    for _ in range(150):
        step = Decimal(
            chance.choice(["0.5", "0.01", "0.25", "0.0001", "0.005", "5", "20", "1000", "2.5", "3", "0.3"])
        )
        size = chance.choice([10, 900, 1_000_000]) if step % 3 and step != Decimal("0.3") else 900
        counts = sorted(chance.randint(-size, size) for _ in range(2))
        low, high = (count * step + chance.choice([0, step / 2]) for count in counts)
        regex = re.compile(
            either(numbers.multiples({"minimum": low, "maximum": high}, Fraction(step))).replace(
                NOTHING, "(?!)"
            )
        )
        near = [count + shift for count in (*counts, 0) for shift in range(-3, 4)]
        for count in [*near, *(chance.randint(-size, size) for _ in range(30))]:
            for number in (count * step, count * step + step / 5, count * step + Decimal(1)):
                fits = low <= number <= high and number % step == 0
                assert bool(regex.fullmatch(format(number.normalize() + 0, "f"))) == fits, (
                    step,
                    low,
                    high,
                    number,
                )


def test_draft_7_tuples_and_openapi_nullable_mean_what_their_newer_forms_do():
    pair = [{"type": "string"}, {"type": "null"}]
    closed = schema_regex({"prefixItems": pair, "items": False})
    assert schema_regex({"items": pair, "additionalItems": False}) == closed
    assert schema_regex({"items": pair}) == schema_regex({"prefixItems": pair})
    assert schema_regex({"type": "string", "nullable": True}) == schema_regex({"type": ["null", "string"]})


def test_an_email_address_keeps_to_the_lengths_of_its_parts():
    table = byte_automaton(schema_regex({"format": "email", "maxLength": 100}), "json_schema")
    assert accepts(table, '"a@b.org"')
    assert not accepts(table, f'"{"a" * 65}@b.org"')
    assert not accepts(table, f'"a@{"b" * 64}.org"')


def test_bounds_admit_exactly_the_numbers_within_them():
    chance = random.Random(0)
    for _ in range(40):
        names = chance.sample(numbers.BOUNDS, chance.randint(1, 2))
        bounds = {name: chance.randint(-1200, 1200) / chance.choice([1, 10, 100]) for name in names}
        whole = chance.random() < 0.5
        regex, validator = (
            re.compile(either(numbers.within(bounds, whole))),
            jsonschema.Draft7Validator(bounds),
        )
        near = [round(bound + shift, 2) for bound in bounds.values() for shift in (-1, -0.01, 0, 0.01, 1)]
        for number in [*near, *(chance.randint(-1300, 1300) for _ in range(50)), 0]:
            number = round(number) if whole else number
            assert bool(regex.fullmatch(str(number))) == validator.is_valid(number), (bounds, number)


@pytest.mark.parametrize(
    ("regex", "texts"),
    [
        (r"^(yes|yes please|\d+?\.[^\W\d]{2}.)$", ["yes", "yes please", "12.ab你"]),
        pytest.param(r"(?i)[^k]\S\D(?s:.)no", ["a-b\nNo"], marks=slow),
    ],
)
def test_all_that_a_regex_admits_matches(regex, texts):
    table = byte_automaton(whole_match(regex), "regex")
    assert all(re.fullmatch(regex, text) for text in samples(table))
    assert all(accepts(table, text) for text in texts)


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ({"items": {"properties": {"tags": {"uniqueItems": True}}}}, r"at \*\.tags, uniqueItems"),
        ({"not": {"type": "null"}}, "not cannot"),
        ({"type": "number", "multipleOf": 1e-9}, "multipleOf"),
        ({"type": "number", "multipleOf": 0}, "multipleOf"),
        ({"items": {"enum": [1, 1.0]}, "uniqueItems": True, "minItems": 2}, "no value fits"),
        ({"patternProperties": {"a": {}, "b": {}}}, "patternProperties"),
        ({"minProperties": 2}, "minProperties"),
        ({"properties": {"a": {}, "b": {}}, "maxProperties": 1}, "maxProperties"),
        ({"contentMediaType": "application/json", "contentSchema": {"const": 'a"'}}, "JSON within a string"),
        ({"pattern": r"\p{Nothing}"}, "unknown property"),
        ({"type": "string", "format": "isbn"}, "format 'isbn'"),
        ({"type": "string", "pattern": "a{4}", "maxLength": 3}, "no value fits"),
        ({"type": "string", "pattern": "a(?=b)"}, "lookahead"),
        ({"type": "string", "pattern": "^(?!a$|b)"}, "lookahead"),
        ({"properties": {"b": {}}, "propertyNames": {"pattern": "a"}}, "propertyNames"),
        ({"required": ["b"], "propertyNames": {"enum": ["a"]}}, "no value fits"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"allOf": [{"properties": {"a": {}}}, {"additionalProperties": False}]}, "allOf"),
        ({"enum": [1, 5], "maximum": 3}, "maximum"),
        ({"$ref": "other.json"}, r"\$ref"),
        ({"$ref": "#"}, "no value fits"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no value fits"),
        ({"type": "text"}, "type must be"),
        ({"minItems": "2"}, "minItems must be"),
        ({"properties": {str(n): {"$ref": "#"} for n in range(40)}}, "too complex"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(schema, named):
    with pytest.raises(PlaygroundError, match=named) as refusal:
        schema_regex(schema)
    assert refusal.value.setting == "json_schema"


@slow
@pytest.mark.parametrize("regex", ["[ab]*a[ab]{24}", "(a{9999}){9999}"])
def test_a_regex_that_blows_up_is_refused(regex):
    with pytest.raises(PlaygroundError, match="regex is too complex"):
        byte_automaton(whole_match(regex), "regex")
