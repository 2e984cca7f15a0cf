"""The service without a scheduler: each run is one call for the GPU."""

import logging
import os
from threading import Lock
from typing import Any

from playground.engines.base import Engine, Request
from playground.errors import PlaygroundError
from playground.serving.executors.zerogpu.duration import seconds_for
from playground.serving.executors.zerogpu.pool import PreloadedPool
from playground.serving.executors.zerogpu.relay import Relay
from playground.serving.jobs import Job
from playground.serving.options import ServeOptions
from playground.serving.service import Service
from playground.status import ignore_progress

log = logging.getLogger(__name__)

_LIBRARY_SWITCHES = {
    "HF_DEACTIVATE_ASYNC_LOAD": "1",  # transformers would move weights on threads without the emulation
    "USE_HUB_KERNELS": "NO",  # and fetch compiled code for a card that is not there yet
    "TOKENIZERS_PARALLELISM": "false",  # its threads do not survive a fork
}

# A fork in the middle of another request's check would leave that tokenizer locked in the child.
_CHECKING = Lock()
os.register_at_fork(
    before=_CHECKING.acquire, after_in_parent=_CHECKING.release, after_in_child=_CHECKING.release
)


class ZeroGpuService(Service):
    """Make it on the main thread, before launch. It loads every served model there and then."""

    def __init__(self, options: ServeOptions) -> None:
        for name in ("allow_any_model", "cooldown"):
            if getattr(options, name):
                raise PlaygroundError(f"{name} can have no effect on ZeroGPU. Leave it out.", name)
        os.environ.update(_LIBRARY_SWITCHES)
        pool = PreloadedPool(options.memory_budget)
        super().__init__(options, pool)
        self.served.fix()

        for source in options.model or [self.default.wait(ignore_progress)]:
            pool.preload(source, options.load_options(source))
        try:
            source = options.image_model or self.image_default.wait(ignore_progress)
            pool.preload(source, options.load_options(source))
        except PlaygroundError as error:
            if options.image_model:
                raise
            log.warning("There is no image model. %s", error)
        # A process that is forked keeps the names that it finds.
        self._relay = Relay([self._labelled(engine) for engine in pool.loaded().values()])

    def _fetch_others(self, warm_up: Job) -> None:
        """Nothing is left to fetch, and ZeroGPU has deleted the files of the weights that it packed."""

    def _run(self, job: Job, engine: Engine[Any], request: Request) -> None:
        # The run begins here too, so that bad input costs none of the visitor's quota.
        with _CHECKING:
            request, run = self._begin(engine, request)
            engine.release(run)
        self._relay.drive(job, engine, request, seconds_for(engine.info, run.trace))
