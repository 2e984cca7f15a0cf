"""The most work that one run may ask of a server, and what the server prefers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from math import ceil
from typing import Any

from playground.errors import PlaygroundError
from playground.settings.holes import MOST_LENGTHS, has_ranged_holes

# A named rule may take this many times a block's steps, so that it can mask tokens again.
RULE_STEPS_FACTOR = 2


@dataclass(frozen=True)
class Caps:
    """A model's own default is lowered to its cap. What a caller asks for above one is refused."""

    length: int | None = None
    steps: int | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict, hash=False)  # the server's own, for text

    def top(self, name: str, usual: Any) -> Any:
        """A setting's usual value or limit, or its cap if that is lower."""
        cap = {"length": self.length, "steps": self.steps}.get(name)
        return usual if cap is None else min(usual, cap)

    def check(self, controls: Collection[str], settings: Mapping[str, Any]) -> None:
        """`settings` are a run's, with nothing left out."""
        for name, cap in (("length", self.length), ("steps", self.steps)):
            if cap and name in controls and settings[name] > cap:
                message = f"{name} must be at most {cap:,} on this server; got {settings[name]:,}."
                raise PlaygroundError(message, name)
        if self.steps and editing_passes(settings) > self.steps:
            most = self.steps // blocks(settings)
            message = f"edit_steps must be at most {most} on this server, with {blocks(settings)} blocks."
            raise PlaygroundError(message, "edit_steps")
        # Speculation may draft once a token. The cap on length bounds that only if a draft takes one pass.
        if (
            self.steps
            and settings.get("speculate")
            and _draft_passes(settings) > 1
            and most_passes(settings) > self.steps
        ):
            cause = (
                f"Such drafts may take {most_passes(settings):,} steps, and this server allows {self.steps:,}"
            )
            raise PlaygroundError(f"{cause}. Speculate with threshold 0 and no rule.", "threshold")


NO_CAPS = Caps()


def blocks(settings: Mapping[str, Any]) -> int:
    return ceil(int(settings["length"]) / int(settings["block_length"]))


def editing_passes(settings: Mapping[str, Any]) -> int:
    """The most passes that editing adds to the steps."""
    edits = settings.get("edit_threshold", "off") != "off"
    return blocks(settings) * int(settings["edit_steps"]) if edits else 0


def most_passes(settings: Mapping[str, Any]) -> int:
    """The most steps of a text run."""
    if not has_ranged_holes(settings.get("canvas") or ""):
        return _filling_passes(settings)
    # Choosing the holes' lengths may leave fewer blocks, which round their steps differently.
    lengths = range(int(settings["length"]), 0, -int(settings["block_length"]))
    return MOST_LENGTHS + max(_filling_passes({**settings, "length": length}) for length in lengths)


def _filling_passes(settings: Mapping[str, Any]) -> int:
    if settings.get("speculate"):  # at worst, a round of drafting and verifying gains one token
        return int(settings["length"]) * (_draft_passes(settings) + 1)
    return blocks(settings) * _block_passes(settings) + editing_passes(settings)


def _block_passes(settings: Mapping[str, Any]) -> int:
    share = ceil(int(settings["steps"]) / blocks(settings))
    return share if settings["rule"] == "off" else RULE_STEPS_FACTOR * share


def _draft_passes(settings: Mapping[str, Any]) -> int:
    return 1 if settings["threshold"] == 0 and settings["rule"] == "off" else _block_passes(settings)
