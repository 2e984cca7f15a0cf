"""The rules that a run can name: those that ship, and those that users register."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from playground.errors import PlaygroundError
from playground.frames import BUILT_IN_RULES
from playground.sampling import shipped_rules
from playground.sampling.step import Choice, Step
from playground.settings.text import RULE_NAME

Function = TypeVar("Function", bound=Callable[[Step], Choice])


@dataclass(frozen=True)
class NamedRule:
    name: str
    function: Callable[[Step], Choice]
    options: Mapping[str, Any] | None = None  # with their defaults; None takes any
    remasks: bool = True

    @property
    def help(self) -> str:
        return (self.function.__doc__ or "").strip().partition("\n")[0]

    def with_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options of a run."""
        if self.options is None:
            return dict(given)
        for name, value in given.items():
            if name not in self.options:
                known = f"Accepted: {', '.join(self.options)}" if self.options else "It takes none"
                message = f"The rule {self.name} has no option {name!r:.80}. {known}."
                raise PlaygroundError(message, "rule_options")
            default = self.options[name]
            if not (default is None or type(value) is type(default) or _widens(value, default)):
                message = f"The option {name} takes a value such as {default!r}; got {value!r:.80}."
                raise PlaygroundError(message, "rule_options")
        return {**self.options, **given}


_SHIPPED = (
    NamedRule("factor", shipped_rules.factor, {"factor": 1.0}, remasks=False),
    NamedRule("remask", shipped_rules.remask, {"below": 0.5}),
    NamedRule("stability", shipped_rules.stability, {"passes": 2, "confidence": 0.99}, remasks=False),
)
_RESERVED = ("off", *BUILT_IN_RULES, *(shipped.name for shipped in _SHIPPED))
_rules = {shipped.name: shipped for shipped in _SHIPPED}


def rule(
    name: str, *, options: Mapping[str, Any] | None = None, remasks: bool = True
) -> Callable[[Function], Function]:
    """Register a function from a `Step` to a `Choice`, for runs to name as their `rule`.

    `options` are its defaults for `rule_options`, and others are then refused. With `remasks=False`, what it
    commits is final at once, and not at the block's end. Registering a name again replaces the function.
    """
    if not isinstance(name, str) or not re.fullmatch(RULE_NAME, name):
        accepted = 'a name of up to 64 letters, digits, dots, dashes or underscores, as in @rule("mine")'
        raise PlaygroundError(f"A rule needs {accepted}; got {name!r:.80}.", "rule")
    if name in _RESERVED:
        raise PlaygroundError(f"The name {name} belongs to a built-in rule. Choose another.", "rule")

    def register(function: Function) -> Function:
        _rules[name] = NamedRule(name, function, None if options is None else dict(options), remasks)
        return function

    return register


def registered() -> dict[str, NamedRule]:
    return dict(_rules)


def find(name: str) -> NamedRule | None:
    """The rule that the setting names, or None where it is off."""
    if name != "off" and name not in _rules:
        cure = "Register your own with @playground.rule, or start with --plugin FILE"
        raise PlaygroundError(
            f"There is no rule {name!r}. Accepted: off, {', '.join(_rules)}. {cure}.", "rule"
        )
    return _rules.get(name)


def _widens(value: Any, default: Any) -> bool:
    return type(value) is int and type(default) is float
