"""Many runs on the calling thread, stepped together."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Protocol

from playground.errors import OutOfMemoryError, SomeRunsFailedError


class Steps(Protocol):
    """What a batch needs of an engine."""

    def step(self, runs: Sequence[Any]) -> object: ...

    def release(self, run: Any) -> None: ...


@dataclass
class Member:
    run: Any = None  # None if it could not begin
    error: Exception | None = None
    seconds: float = 0.0  # its share of the steps that it took part in

    @property
    def ended(self) -> bool:
        return self.error is not None or self.run.finished


def run_together(
    engine: Steps, beginnings: Iterable[Callable[[], Any]], size: int
) -> Generator[Member, None, None]:
    """Yields the runs in the order given, as they end. One joins whenever fewer than `size` are going."""
    waiting, members = iter(beginnings), deque[Member]()
    going: list[Member] = []
    try:
        while True:
            while len(going) < size and (begin := next(waiting, None)):
                members.append(member := _begun(begin))
                going += [member] if member.run else []
            if stepping := [member for member in going if not member.ended]:
                _step(engine, stepping)
            for member in going:
                if member.ended:
                    engine.release(member.run)
            if not members:
                return
            going = [member for member in going if not member.ended]
            while members and members[0].ended:
                yield members.popleft()
    finally:
        for member in going:
            engine.release(member.run)


def _begun(begin: Callable[[], Any]) -> Member:
    try:
        return Member(begin())
    except Exception as error:
        return Member(error=error)


def _step(engine: Steps, members: list[Member]) -> None:
    began = perf_counter()
    failure: Exception | None = None
    try:
        engine.step([member.run for member in members])
    except OutOfMemoryError as error:
        failure = OutOfMemoryError(str(error))  # its traceback would hold on to the memory
    except Exception as error:
        failure = error
    if isinstance(failure, OutOfMemoryError) and members[1:]:
        half = len(members) // 2
        _step(engine, members[:half])
        _step(engine, members[half:])
        return
    errors = failure.errors if isinstance(failure, SomeRunsFailedError) else [failure] * len(members)
    for member, own in zip(members, errors, strict=True):
        member.error = own
        member.seconds += (perf_counter() - began) / len(members)
