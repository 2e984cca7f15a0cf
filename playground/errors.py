"""The errors that users are meant to read."""

import logging
from collections.abc import Sequence

log = logging.getLogger(__name__)


class PlaygroundError(Exception):
    """Something that the user can put right. The message names the cause and what would be accepted."""

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


class ModelUnavailableError(PlaygroundError):
    """The model's files cannot be had: it is missing, gated or out of reach."""


class HubBusyError(ModelUnavailableError):
    """The hub is limiting requests, or has a fault. The name may well be right."""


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
