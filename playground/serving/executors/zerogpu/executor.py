"""An executor without a scheduler: each run is one call for the GPU."""

import logging
import os
from collections.abc import Generator
from threading import Lock, Semaphore

import gradio as gr
import spaces

from playground import process
from playground.engines.base import CountRequest, Request
from playground.engines.description import ModelDescription
from playground.engines.recognition import ready_loader
from playground.errors import InternalError, PlaygroundError
from playground.models.spec import ModelSpec
from playground.serving.executors import relay
from playground.serving.executors.base import Executor, LoadedModel, load_and_describe
from playground.serving.executors.zerogpu.duration import seconds_for
from playground.serving.jobs import Job, NoGpuError
from playground.serving.options import ServeOptions
from playground.status import Progress, Status

log = logging.getLogger(__name__)

_CALLS_AT_ONCE = 4  # each is a process with its own copy of the weights on a GPU
_WAITING = Status("queued", "Waiting for a GPU")

# A fork in the middle of another request's check would leave that tokenizer locked in the child.
_CHECKING = Lock()
os.register_at_fork(
    before=_CHECKING.acquire, after_in_parent=_CHECKING.release, after_in_child=_CHECKING.release
)


class ZeroGpuExecutor(Executor):
    """Make it before launch, when ZeroGPU looks for the functions that need a GPU."""

    loads_on_demand = False

    def __init__(self, options: ServeOptions) -> None:
        for name in ("allow_any_model", "cooldown"):
            if getattr(options, name):
                raise PlaygroundError(f"{name} can have no effect on ZeroGPU. Leave it out.", name)
        process.prepare_for_zero_gpu()
        self._budget = options.memory_budget
        self._models: dict[ModelSpec, LoadedModel] = {}
        self._places = Semaphore(_CALLS_AT_ONCE)
        self._call = spaces.GPU(self._step_through, duration=lambda spec, request, seconds: seconds)

    def prepare(self, spec: ModelSpec) -> None:
        """Load on the calling thread, since only the one that imported `spaces` has its emulation of CUDA."""
        if spec in self._models:
            return
        if spec.runs_as_gguf:
            message = f"ZeroGPU lends its GPU to PyTorch alone, so {spec.label} cannot run as GGUF here."
            raise PlaygroundError(f"{message} Name a transformers checkpoint, without a GGUF type.", "model")
        log.info("Loading %s", spec.label)
        held = sum(model.info.bytes_held for model in self.loaded().values())
        # A graph is recorded on a real card, and would not outlive the call that has one.
        loader = ready_loader(
            spec.with_options(cuda_graphs=False, compile=False), budget=self._budget, reserved=held
        )
        self._models[spec] = load_and_describe(loader, requantizes=False)

    def load(self, spec: ModelSpec, progress: Progress) -> ModelDescription:
        if spec not in self._models:
            raise PlaygroundError(
                f"{spec.label} was not loaded at the start, and ZeroGPU cannot now.", "model"
            )
        return self._models[spec].description

    def loaded(self) -> dict[ModelSpec, ModelDescription]:
        return {spec: model.description for spec, model in self._models.items()}

    def run(self, spec: ModelSpec, request: Request, job: Job, progress: Progress) -> None:
        job.meet(self.load(spec, progress))
        engine = self._models[spec].engine
        with _CHECKING:  # the run begins here too, so that bad input costs none of the visitor's quota
            trial = engine.begin(request)
            engine.release(trial)
        if isinstance(request, CountRequest):  # it needs no GPU
            job.trace = trial.trace
            return
        progress(_WAITING)
        while not self._places.acquire(timeout=0.1):
            progress(_WAITING)
        try:
            relay.deliver(self._call(spec, request, seconds_for(engine.info, trial.trace)), request, job)
        except gr.Error as error:
            # A worker that fails has had the GPU. All else is ZeroGPU's refusal to lend one.
            kind = InternalError if "worker" in error.title else NoGpuError
            raise kind(f"{error.title}: {error.message!s}") from None
        finally:
            self._places.release()

    def close(self) -> None:
        for model in self._models.values():
            model.engine.close()

    def _step_through(
        self, spec: ModelSpec, request: Request, seconds: int
    ) -> Generator[relay.RunEvent, None, None]:
        """This runs in the forked process. What it takes and yields is pickled."""
        yield from relay.step_through(self._models[spec].engine, request)
