"""Whether two answers are equal as mathematics.

A model may write 9^9^9^9. math-verify's own timeouts need the main thread, which a server's sweep does not
have, so it runs in a process that ends itself when an answer takes too long.
"""

import atexit
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Lock

from playground.errors import PlaygroundError

TOO_SLOW = "(too long to check)"


class Checker:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._one_at_a_time = seconds, Lock()
        self._worker: subprocess.Popen[str] | None = None

    def compare(self, texts: list[str], expected: list[str]) -> tuple[bool, str | None]:
        """Whether they agree, and the answer that was read. Of each list, the first that parses counts."""
        with self._one_at_a_time:
            reply = ""
            try:
                worker = self._running()
                assert worker.stdin and worker.stdout
                print(json.dumps([texts, expected]), file=worker.stdin, flush=True)
                reply = worker.stdout.readline()
            finally:
                if not reply:  # after an interrupt too, or the next answer would get this one's reply
                    self.close()
        right, answer = json.loads(reply) if reply else (False, TOO_SLOW)
        return right, answer

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            with suppress(OSError), worker:
                worker.kill()

    def _running(self) -> "subprocess.Popen[str]":
        if self._worker is None or self._worker.poll() is not None:
            self.close()
            program = [
                sys.executable,
                "-P",
                str(Path(__file__).with_name("math_worker.py")),
                str(self._seconds),
            ]
            self._worker = subprocess.Popen(
                program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
            )
            if not (self._worker.stdout and self._worker.stdout.readline()):
                raise PlaygroundError("math-verify did not start. Install it with: pip install math-verify")
        return self._worker


CHECKER = Checker(seconds=10)
atexit.register(CHECKER.close)
