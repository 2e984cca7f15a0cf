"""Whether Triton's kernels run on a device."""

import logging
from collections.abc import Callable
from functools import cache

import torch

from playground.errors import short_cause

log = logging.getLogger(__name__)


def triton_works(device: torch.device) -> bool:
    return device.type == "cuda" and why_no_triton(device) is None


@cache
def why_no_triton(card: torch.device) -> str | None:
    if torch.cuda.get_device_capability(card) < (8, 0):
        return "Triton has no matrix instructions for cards before Ampere"
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # compiles a C module, as each launch does
    except ImportError:
        return "Triton is not installed"
    except Exception as error:
        log.debug("Triton failed to start", exc_info=error)
        return "Triton could not start; it needs a C compiler and Python's headers"
    return None


def failure_in(trial: Callable[[], object], what: str) -> str | None:
    """Triton compiles for each card anew, so a kernel is tried on each before it is trusted."""
    try:
        trial()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = short_cause(error)
        log.warning(
            notice := f"The kernel for {what} failed, so steps are slower than they could be: {cause}."
        )
        return notice
    return None
