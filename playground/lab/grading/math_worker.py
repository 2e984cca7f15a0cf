"""Compares answers with math-verify, a JSON line at a time. It runs as a program of its own."""

import faulthandler
import json
import logging
import signal
import sys
from contextlib import suppress
from math import floor, log10
from typing import Any


def _decimals(*readings: list[Any]) -> int:
    """math-verify compares to six decimals, at which 1e-9 and 5e-9 are equal. Small numbers get more."""
    sizes = []
    for reading in filter(None, readings):
        with suppress(Exception):  # a formula has no size
            sizes.append(abs(float(reading[0])))
    largest = max(sizes, default=0)
    return 5 - floor(log10(largest)) if 0 < largest < 0.001 else 6


def serve(seconds: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, whose end closes the input
    logging.disable()
    from math_verify import parse, verify

    def read(texts: list[str]) -> list[Any]:
        """The first of the texts that holds mathematics: as an expression, and as it was written."""
        found = [parse(text, parsing_timeout=None) for text in texts]
        return next((one for one in found if one[1:]), next(filter(None, found), []))

    read(["$1$"])  # loads the grammar, which must not count against an answer
    print("ready", flush=True)
    for line in sys.stdin:
        # This watchdog ends the process even inside one long multiplication, which no signal interrupts.
        faulthandler.dump_traceback_later(seconds, exit=True)
        texts, expected = json.loads(line)
        answer = read(texts)
        wanted = read(expected)
        right = verify(wanted, answer, float_rounding=_decimals(wanted, answer), timeout_seconds=None)
        print(json.dumps([bool(right), str(answer[-1]) if answer else None]), flush=True)
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    serve(float(sys.argv[1]))
