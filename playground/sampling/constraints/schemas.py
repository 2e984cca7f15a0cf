"""From a JSON Schema to a regex, all of whose matches are valid.

outlines-core's own translation passes over keywords such as `maximum`, so it is not used. The JSON is spaced
as `json.dumps` spaces it. Each item of an array or an object ends in ITEM_END, which the compiler turns into
a comma where another follows. Commas in the regex itself would double its size at each level.
"""

import json
from fractions import Fraction
from itertools import combinations
from math import inf
from typing import Any, NamedTuple
from urllib.parse import unquote

from playground.sampling.constraints import numbers
from playground.sampling.constraints.compiler import too_complex
from playground.sampling.constraints.keywords import OF_TYPE, enforced, listed, refusal
from playground.sampling.constraints.patterns import STRING_CHARACTER, either, literal, repeated
from playground.sampling.constraints.sets import distinct_items
from playground.sampling.constraints.strings import holding_json, patterns_of, string_regex

_ITEM_END = r"\x01"
_FREE_LEVELS = 3  # of nesting, within a value that may be anything
_RECURSIONS = 3  # how often a definition may lie within itself
_MOST_IN_A_SET = 100
_MOST_PARTS, _LONGEST_REGEX = 5000, 500_000
_STRING = f'"{STRING_CHARACTER}*"'
_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}

Schema = dict[str, Any]


class Translation(NamedTuple):
    regex: str
    most_bytes: int | None = None  # if limits were left out of the regex: an answer this long keeps them all


def translate(schema: Schema, reach: float = inf) -> Translation:
    """A maxLength or maxItems that takes at least `reach` bytes to exceed is left out of the regex."""
    translator = _Translator(schema, reach)
    try:
        regex = translator.value(schema, "", ())
    except RecursionError:
        raise too_complex("json_schema") from None
    if regex is None:
        raise refusal("", "no value fits. Check its bounds, and that a recursion can end")
    return Translation(regex, min(translator.left_out, default=None))


class _Translator:
    """Its methods give None where no value fits. `within` lists the references that have been followed."""

    def __init__(self, root: Schema, reach: float) -> None:
        self._root, self._reach, self._parts = root, reach, 0
        self.left_out: list[int] = []  # in bytes

    def value(self, given: Any, path: str, within: tuple[str, ...]) -> str | None:
        schema, within = self._flattened(given, path, within)
        options = ["null"] if schema.pop("nullable", False) else []
        options += [option for option in self._options(schema, path, within) if option is not None]
        if sum(map(len, options)) > _LONGEST_REGEX:
            raise too_complex("json_schema")
        return either(options) if options else None

    def _options(self, schema: Schema, path: str, within: tuple[str, ...]) -> list[str | None]:
        if union := next((name for name in ("anyOf", "oneOf") if name in schema), None):
            rest = {name: value for name, value in schema.items() if name != union}
            branches = [{"allOf": [rest, branch]} for branch in schema[union]]
            if union == "oneOf":
                self._check_exclusive(branches, path)
            return [self.value(branch, path, within) for branch in branches]
        if (values := _values(schema)) is not None:
            if beside := sorted(schema.keys() - {"enum", "const", "type"}):
                raise refusal(path, f"{beside[0]} cannot be enforced beside enum or const")
            return [_constant(value) for value in values if _has_type(value, schema)]
        if not schema:
            return [_anything(_FREE_LEVELS)]
        implied = [kind for kind, keywords in OF_TYPE.items() if keywords.keys() & schema.keys()]
        return [self._of_type(kind, schema, path, within) for kind in listed(schema.get("type", implied))]

    def _of_type(self, kind: str, schema: Schema, path: str, within: tuple[str, ...]) -> str | None:
        if kind == "object":
            return self._object(schema, path, within)
        if kind == "array":
            return self._array(schema, path, within)
        if kind == "string" and schema.get("contentMediaType") == "application/json":
            inner = self.value(schema.get("contentSchema", True), path, within)
            return inner and holding_json(inner, schema, path)
        if kind == "string":
            return string_regex(schema, self._counted(schema.get("maxLength"), bytes_each=1), path)
        if kind in ("number", "integer"):
            return _number(schema, kind == "integer", path)
        return "(?:true|false)" if kind == "boolean" else "null"

    def _counted(self, most: int | None, bytes_each: int) -> int | None:
        if most is None or most * bytes_each < self._reach:
            return most
        self.left_out.append(most * bytes_each)
        return None

    def _object(self, schema: Schema, path: str, within: tuple[str, ...]) -> str | None:
        schema = _without_pattern_properties(schema, path)
        least, most = schema.get("minProperties", 0), schema.get("maxProperties")
        required, others = dict.fromkeys(schema.get("required", ())), schema.get("additionalProperties", True)
        named = dict(schema.get("properties", {}))
        named |= {name: others for name in required if name not in named}
        takes_any_name = not named and ("additionalProperties" in schema or "properties" not in schema)
        names = {"type": "string"} | self._flattened(schema.get("propertyNames", True), path, within)[0]
        if (allowed := _values(names)) is not None and names.keys() <= {"type", "enum", "const"}:
            allowed = [name for name in allowed if isinstance(name, str) and _has_type(name, names)]
            named = dict.fromkeys(allowed, others) if takes_any_name else named
            named = {name: name in allowed and inner for name, inner in named.items()}
        elif takes_any_name:
            key = self.value({"allOf": [{"type": "string"}, names | {"nullable": False}]}, path, within)
            value = self.value(others, f"{path}.*", within)
            if least > 1:  # the model could write one name again and again
                raise refusal(
                    path, "minProperties can be enforced only up to 1, unless the names are required"
                )
            if not (key and value) or most == 0:
                return None if least else r"\{\}"
            return (
                rf"\{{{repeated(f'{key}: {value}{_ITEM_END}', least, self._counted(most, bytes_each=7))}\}}"
            )
        elif named and names != {"type": "string"}:
            raise refusal(
                path, "beside properties or required, propertyNames can be enforced only as an enum"
            )
        values = {name: self.value(inner, f"{path}.{name}", within) for name, inner in named.items()}
        if any(values[name] is None for name in required):
            return None
        if least > len(required) or (most is not None and most < len(named)):
            raise refusal(path, "minProperties and maxProperties cannot be enforced on optional properties")
        members = (
            f"(?:{_constant(name)}: {value}{_ITEM_END}){'' if name in required else '?'}"
            for name, value in values.items()
            if value is not None
        )
        return rf"\{{{''.join(members)}\}}"

    def _array(self, schema: Schema, path: str, within: tuple[str, ...]) -> str | None:
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        if most is not None and least > most:
            return None
        if schema.get("uniqueItems") and (most is None or most > 1):
            return self._set(schema, path, within)
        if most is not None and "prefixItems" not in schema:
            each = _fewest_bytes(self._flattened(schema.get("items", True), f"{path}.*", within)[0])
            most = self._counted(most, each + len(", "))
        first = schema.get("prefixItems", [])[:most]
        item = self.value(schema.get("items", True), f"{path}.*", within)
        fewest, room = max(least - len(first), 0), None if most is None else most - len(first)
        body = None if fewest else ""
        if item is not None and room != 0:
            body = repeated(item + _ITEM_END, fewest, room)
        for index in reversed(range(len(first))):
            item = self.value(first[index], f"{path}.{index}", within)
            body = None if item is None or body is None else item + _ITEM_END + body
            if index >= least:
                body = "" if body is None else f"(?:{body})?"
        return None if body is None else rf"\[{body}\]"

    def _set(self, schema: Schema, path: str, within: tuple[str, ...]) -> str | None:
        item, least = (
            self._flattened(schema.get("items", True), f"{path}.*", within)[0],
            schema.get("minItems", 0),
        )
        values = None if "prefixItems" in schema else _few_values(item)
        if values is not None and least > len(values):
            return None
        items = [_constant(value) + _ITEM_END for value in values or ()]
        if values is None or (body := distinct_items(items, least, schema.get("maxItems"))) is None:
            kinds = (
                f"an enum, booleans or up to {_MOST_IN_A_SET} whole numbers, in a count that leaves few sets"
            )
            raise refusal(path, f"uniqueItems can be enforced only on {kinds}. Use a plain list")
        return rf"\[{body}\]"

    def _flattened(self, given: Any, path: str, within: tuple[str, ...]) -> tuple[Schema, tuple[str, ...]]:
        """The schema, joined with those that its `$ref` and `allOf` name."""
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise too_complex("json_schema")
        schema = enforced(given, path)
        parts = list(schema.pop("allOf", ()))
        if (reference := schema.pop("$ref", None)) is not None:
            parts.append(within.count(reference) < _RECURSIONS and self._look_up(reference, path))
            within = (*within, reference)
        for part in parts:
            inner, within = self._flattened(part, path, within)
            if inner.get("enum") == []:
                return inner, within
            schema = _joined(schema, inner, path)
        return schema, within

    def _look_up(self, reference: str, path: str) -> Any:
        found: Any = self._root
        start, *names = unquote(reference).split("/")
        try:
            for name in names:
                found = found[
                    int(name) if isinstance(found, list) else name.replace("~1", "/").replace("~0", "~")
                ]
        except (LookupError, TypeError, ValueError):
            found = None
        if start != "#" or found is None:
            cause = f"$ref must name a part of this schema, such as #/$defs/Name; got {reference!r:.80}"
            raise refusal(path, cause)
        return found

    def _check_exclusive(self, branches: list[Schema], path: str) -> None:
        if not all(self._exclude_each_other(*pair, path) for pair in combinations(branches, 2)):
            cause = "oneOf can be enforced only where its schemas differ in type, or in a required constant"
            raise refusal(path, f"{cause}. Use anyOf")

    def _exclude_each_other(self, first: Any, second: Any, path: str, look_inside: bool = True) -> bool:
        one, other = (self._flattened(schema, path, ())[0] for schema in (first, second))
        if one.get("nullable") or other.get("nullable"):
            return False
        values, other_values = _values(one), _values(other)
        if values is not None and other_values is not None:
            return not any(value in other_values for value in values)
        kinds, other_kinds = (
            {kind.replace("integer", "number") for kind in listed(schema.get("type", []))}
            for schema in (one, other)
        )
        if kinds and other_kinds and not kinds & other_kinds:
            return True
        own, theirs = one.get("properties", {}), other.get("properties", {})
        tags = own.keys() & theirs.keys() & set(one.get("required", ())) & set(other.get("required", ()))
        return (look_inside and kinds == other_kinds == {"object"}) and any(
            self._exclude_each_other(own[tag], theirs[tag], path, look_inside=False) for tag in tags
        )


def _joined(one: Schema, other: Schema, path: str) -> Schema:
    """One schema that asks for all that these two ask for."""
    joined, shared = one | other, one.keys() & other.keys()
    clashes = {name for name in shared - {"required", "properties", "pattern"} if one[name] != other[name]}
    # The second of each pair applies to what the first, in the same schema, leaves over.
    for pair in (
        ("properties", "additionalProperties"),
        ("patternProperties", "additionalProperties"),
        ("prefixItems", "items"),
    ):
        if pair[1] in joined and one.keys() & pair and other.keys() & pair:
            clashes |= {name for name in pair if one.get(name) != other.get(name)}
    if clashes:
        cause = f"allOf, anyOf, oneOf or $ref joins two schemas that differ in {min(clashes)}"
        raise refusal(path, f"{cause}, which cannot be enforced. Write them as one")
    if "pattern" in shared:
        joined["pattern"] = tuple(dict.fromkeys(patterns_of(one) + patterns_of(other)))
    if "required" in shared:
        joined["required"] = [*one["required"], *other["required"]]
    if "properties" in shared:
        own, theirs = one["properties"], other["properties"]
        both = {name: {"allOf": [own[name], theirs[name]]} for name in own.keys() & theirs.keys()}
        joined["properties"] = own | theirs | both
    return joined


def _values(schema: Schema) -> list[Any] | None:
    if "const" not in schema:
        return schema.get("enum")
    wanted = json.dumps(schema["const"])
    return [value for value in schema.get("enum", [schema["const"]]) if json.dumps(value) == wanted]


def _few_values(schema: Schema) -> list[Any] | None:
    """Every value that fits, each once, if they can be listed."""
    if (values := _values(schema)) is not None and schema.keys() <= {"enum", "const", "type"}:
        fitting = [value for value in values if _has_type(value, schema)]
        return (
            [value for index, value in enumerate(fitting) if value not in fitting[:index]]
            if len(fitting) <= 1000
            else None
        )
    if schema == {"type": "boolean"}:
        return [True, False]
    low, high = numbers.scaled_range(schema)
    is_a_range = schema.get("type") == "integer" and schema.keys() <= {"type", *numbers.BOUNDS}
    return list(range(low, high + 1)) if is_a_range and high - low < _MOST_IN_A_SET else None


def _fewest_bytes(schema: Schema) -> int:
    """No value that fits is shorter."""
    if schema.get("type") == "object" and not schema.get("nullable"):
        return max(2, sum(len(name) + len('"": 0, ') for name in set(schema.get("required", ()))))
    return 2 if schema.get("type") == "string" else 1


def _without_pattern_properties(schema: Schema, path: str) -> Schema:
    """As pydantic writes a dict whose keys have a pattern. Only such keys are then written."""
    if not (by_pattern := schema.get("patternProperties")):
        return schema
    if len(by_pattern) > 1 or schema.get("properties") or schema.get("required"):
        raise refusal(
            path, "patternProperties can be enforced only with one pattern, and no named properties"
        )
    [(pattern, value)] = by_pattern.items()
    names = {"allOf": [{"pattern": pattern}, schema.get("propertyNames", True)]}
    return schema | {"propertyNames": names, "additionalProperties": value}


def _has_type(value: Any, schema: Schema) -> bool:
    kind = _JSON_TYPES.get(type(value), "null")
    accepted = listed(schema.get("type", kind))
    return kind in accepted or (kind == "integer" and "number" in accepted)


def _constant(value: Any) -> str:
    if isinstance(value, dict):
        return rf"\{{{''.join(f'{_constant(k)}: {_constant(v)}{_ITEM_END}' for k, v in value.items())}\}}"
    if isinstance(value, list):
        return rf"\[{''.join(_constant(item) + _ITEM_END for item in value)}\]"
    return literal(json.dumps(value, ensure_ascii=False))


def _anything(levels: int) -> str:
    options = [_STRING, r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?", "true", "false", "null"]
    if levels:
        item = _anything(levels - 1) + _ITEM_END
        options += [rf"\[(?:{item})*\]", rf"\{{(?:{_STRING}: {item})*\}}"]
    return either(options)


def _number(schema: Schema, whole: bool, path: str) -> str | None:
    step = schema.get("multipleOf")
    if step is not None and step != 1:
        exact = Fraction(str(step))
        options = (
            numbers.multiples(schema, Fraction(exact.numerator) if whole else exact) if step > 0 else None
        )
        if options is None:
            raise refusal(path, f"multipleOf must be above 0, with at most six decimals; got {step}")
    elif schema.keys() & numbers.BOUNDS:
        options = numbers.within(schema, whole or step == 1)
    else:
        options = [numbers.INTEGER if whole or step == 1 else numbers.NUMBER]
    return either(options) if options else None
