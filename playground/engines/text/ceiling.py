"""From the most tokens that a client allows to a canvas that fits, and costs little while it is unused."""

from collections.abc import Callable, Mapping
from typing import Any

from playground.engines.text.resolver import TextResolver
from playground.settings.caps import Caps
from playground.settings.text import MAX_LENGTH, TextSettings

WHOLE_VIEW = 1024  # a longer canvas is shown a stretch at a time
_STRETCH = 256  # masks, about as many as the models' authors run with


def fitted(
    ceiling: int,
    given: Mapping[str, Any],
    resolver: TextResolver,
    caps: Caps,
    room_for: Callable[[TextSettings], int],
    can_stop: bool,
) -> dict[str, Any]:
    """The settings to add. `room_for` gives the longest canvas that the context holds beside the rest."""
    usual = resolver.serving(caps.defaults).implied_by(given)
    length = caps.top("length", min(ceiling, MAX_LENGTH))
    while True:
        added = {"length": length} | (_stretch(usual | dict(given), resolver) if length > WHOLE_VIEW else {})
        room = room_for(TextSettings.model_construct(**{"block_length": length, **usual, **given, **added}))
        if room < length and length > 1:
            length = max(room, WHOLE_VIEW if length > WHOLE_VIEW and room > 0 else 1)
        elif length > WHOLE_VIEW and not can_stop:  # it would write to the last position
            length = min(usual["length"], WHOLE_VIEW)
        elif length > WHOLE_VIEW and "steps" not in given and caps.top("steps", length) < length:
            length = max(caps.top("steps", length), WHOLE_VIEW)  # more would leave each block too few steps
        else:
            return added


def _stretch(values: Mapping[str, Any], resolver: TextResolver) -> dict[str, Any]:
    if "lookahead" not in resolver.controls:  # such a model never sees past its block
        return {}
    block = values.get("block_length", _STRETCH)
    return {"block_length": block, "lookahead": values.get("lookahead", max(_STRETCH - block, 0))}
