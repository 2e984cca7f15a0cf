"""The errors that users are meant to read."""

import logging
import re
from collections.abc import Sequence

log = logging.getLogger(__name__)

# Only CUDA's allocator has an error class of its own. A CPU's, Apple's GPU's and the system's have words.
_NO_MEMORY = re.compile(
    r"out of memory|(can't|cannot) allocate memory|not enough memory|paging file is too small"
    r"|MemoryError|bad_alloc|ALLOC_FAILED|Invalid buffer size",
    re.IGNORECASE,
)


class PlaygroundError(Exception):
    """Something that the user can put right. The message names the cause and what would be accepted."""

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


class ModelUnavailableError(PlaygroundError):
    """The model's files cannot be had: it is missing, gated or out of reach."""


class HubBusyError(ModelUnavailableError):
    """The hub is limiting requests, or has a fault. The name may well be right."""


class HistoryError(PlaygroundError):
    """The history could not be read or written. No run depends on it."""


class QueueFullError(PlaygroundError):
    """Too many requests are waiting."""


class OutOfMemoryError(PlaygroundError):
    """A step did not fit, and has left its runs as they were."""


class SomeRunsFailedError(Exception):
    """Some runs of a batch failed for reasons of their own, and the others have taken the step."""

    def __init__(self, errors: Sequence[PlaygroundError | None]) -> None:
        super().__init__(next(filter(None, errors)))
        self.errors = errors  # one for each run


class InternalError(PlaygroundError):
    """A failure that is not the user's. Its details go to the log alone."""


def presentable(error: BaseException, action: str) -> PlaygroundError:
    """The error as a user may see it. It has no traceback, which would keep a model's tensors alive."""
    if isinstance(error, PlaygroundError):
        return type(error)(str(error), error.setting)
    log.error("%s failed", action, exc_info=error)
    return InternalError(f"{action} failed with {type(error).__name__}. The server's log has the details.")


def engine_closed() -> PlaygroundError:
    return PlaygroundError("This engine has been closed. Load the model again.")


def not_a_number() -> PlaygroundError:
    return PlaygroundError("The model's output is not a number. Try dtype bfloat16 or float32.")


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether a library's error, or one that led to it, says that memory ran out."""
    if error is None:
        return False
    says_so = not isinstance(error, PlaygroundError) and _NO_MEMORY.search(f"{type(error).__name__} {error}")
    return bool(says_so) or is_out_of_memory(error.__cause__ or error.__context__)


def out_of_memory_loading(model: str) -> PlaygroundError:
    return PlaygroundError(
        f"The device ran out of memory for {model}. Free some, or use quantization.", "model"
    )


def needs_both_sides(model: str) -> PlaygroundError:
    cause = f"{model} cannot study or revise a text: that takes a masked model that sees both sides of a word"
    return PlaygroundError(f"{cause}. Choose one such as ModernBERT, LLaDA or Dream.", "model")


def short_cause(error: BaseException) -> str:
    """For a notice: compilers and drivers write pages, of which the first line says what failed."""
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
