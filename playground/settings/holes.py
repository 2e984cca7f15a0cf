"""How a canvas spells its holes: [MASK], [MASK*8] or [MASK*1..8]."""

import re

HOLE = re.compile(r"\[MASK(?:\s*\*([^\]]{0,80}))?\]")
MOST_LENGTHS = 16  # that are tried for a range of any width


def has_holes(text: str) -> bool:
    return bool(HOLE.search(text))


def has_ranged_holes(text: str) -> bool:
    """Whether the model is to choose the length of any."""
    return any(".." in lengths for lengths in HOLE.findall(text))
