"""Asks a named rule for its choice. It may be a user's, so nothing that it does is trusted."""

from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from operator import index
from typing import Any

from playground.errors import PlaygroundError
from playground.sampling.plugins import describe
from playground.sampling.registry import NamedRule
from playground.sampling.step import Choice, Decision, Step
from playground.settings.text import MAX_LENGTH


class _BadChoiceError(Exception):
    pass


def ask(rule: NamedRule, step: Step) -> tuple[list[int], list[int]]:
    """The positions to commit, and those to mask again."""
    copies: dict[str, Any] = {
        name: dict(getattr(step, name))
        for name in ("revisable", "proposal", "confidence", "margin", "entropy")
    }
    own = replace(step, masks=list(step.masks), options=deepcopy(step.options), decision=Decision(), **copies)
    failed = f"The rule {rule.name} failed at step {step.index}"
    try:
        return _checked(rule.function(own), rule, step)
    except _BadChoiceError as error:
        raise PlaygroundError(f"{failed}: {error}.", "rule") from None
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # SystemExit and its like would end the thread that steps every run
        raise PlaygroundError(f"{failed} with {describe(error)}", "rule") from error


def _checked(choice: Any, rule: NamedRule, step: Step) -> tuple[list[int], list[int]]:
    if not isinstance(choice, Choice):
        raise _BadChoiceError(f"it must return a playground.Choice; got {choice!r:.80}")
    commit, remask = _positions(choice.commit, "commit"), _positions(choice.remask, "remask")
    if remask and not rule.remasks:
        raise _BadChoiceError("it masks tokens again, and was registered with remasks=False")
    _check_among(commit, set(step.masks), "commit", "step.masks")
    _check_among(remask, step.revisable, "remask", "step.revisable")
    return commit, remask


def _positions(given: Any, part: str) -> list[int]:
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping):
        items = list(islice(given, 2 * MAX_LENGTH))  # it may be endless
        # torch would let a tensor of flags pass as the positions 0 and 1.
        items = [item.tolist() if hasattr(item, "tolist") else item for item in items]
        if all(hasattr(item, "__index__") and not isinstance(item, bool) for item in items):
            return list(dict.fromkeys(map(index, items)))
    raise _BadChoiceError(f"{part} must be a list of positions; got {given!r:.80}")


def _check_among(positions: list[int], allowed: Collection[int], part: str, name: str) -> None:
    if wrong := [position for position in positions if position not in allowed]:
        raise _BadChoiceError(
            f"{part} takes positions in {name}, here {sorted(allowed)!s:.120}; got {wrong[0]}"
        )
