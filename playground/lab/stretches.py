"""How much of two token sequences lies in common stretches."""

from collections.abc import Sequence


def shared_ratio(left: Sequence[int], right: Sequence[int]) -> float:
    """Equals difflib's `ratio` with autojunk off, which itself takes cubic time on repetitive text."""
    letters = {token: chr(index) for index, token in enumerate({*left, *right})}
    a, b = ("".join(map(letters.__getitem__, tokens)) for tokens in (left, right))
    shared, pending = 0, [(a, b, len(a))]
    while pending:
        a, b, most = pending.pop()
        start, size = _longest_stretch(a, b, most)
        if size:
            shared, other = shared + size, b.index(a[start : start + size])
            pending += [(a[:start], b[:other], size - 1), (a[start + size :], b[other + size :], size)]
    return 2 * shared / (len(left) + len(right)) if left or right else 1.0


def _longest_stretch(a: str, b: str, most: int) -> tuple[int, int]:
    """Its first start in `a`, and its size, which is known not to exceed `most`."""
    best, size, start = 0, 0, 0
    absent: set[str] = set()  # repetitive text asks for the same stretch again and again
    while size < most and start + size < len(a):
        longer = a[start : start + size + 1]
        if longer not in absent and longer in b:
            best, size = start, size + 1
            absent.clear()
        else:
            absent.add(longer)
            start += 1
    return best, size
