"""What every engine offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from time import perf_counter
from types import TracebackType
from typing import Any, Generic, Literal, Protocol, Self, TypeVar

from playground.engines.batch import run_together
from playground.errors import PlaygroundError
from playground.frames import Frame, Record, Trace
from playground.sampling import registry
from playground.settings.adapters import Adapter, read_adapters
from playground.settings.caps import NO_CAPS, Caps
from playground.settings.description import Given, Settings, checked
from playground.settings.images import ImageSettings, with_picture_paths
from playground.settings.text import TextSettings
from playground.status import format_bytes, progress_bar
from playground.traces.inspection import Inspection

Kind = Literal["text", "image"]
KINDS: tuple[Kind, ...] = ("text", "image")
SETTINGS: dict[Kind, type[Settings]] = {"text": TextSettings, "image": ImageSettings}
GEMMA, AUTOREGRESSIVE = STOCK_FAMILIES = ("diffusion-gemma", "autoregressive")  # these have no mask token
Pins = Mapping[Any, str | int]  # by position
Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]
Continuation = str | list[int]


@dataclass(frozen=True)
class Request:
    """Its settings are checked as it is made, so a bad one is refused before any model is fetched."""

    prompt: Prompt = ""
    settings: Mapping[str, Any] = field(default_factory=Given)
    raw: bool = False  # a text prompt is continued as it is, without the chat template
    kind: Kind = "text"
    caps: Caps = NO_CAPS
    ceiling: int | None = None  # without a length, the canvas is as long as fits, up to this
    alternatives: int = 0  # how many of the likeliest tokens to list with each commit

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", checked(SETTINGS[self.kind], self.settings))
        registry.find(self.settings.get("rule", "off"))
        if self.raw not in (True, False, None):
            raise PlaygroundError(f"raw must be true or false; got {self.raw!r:.80}.", "raw")
        if self.raw and self.kind != "text":
            raise PlaygroundError("raw is for text models. Leave it out.", "raw")

    def start_on(self, engine: "Engine[RunT]") -> "RunT":
        return engine.start(self)


@dataclass(frozen=True, kw_only=True)
class ForkRequest(Request):
    parent: Trace
    step: int
    pin: Pins | None = None
    remask: Iterable[int] | None = None
    fit: bool = False  # a text pin takes the leading space of what it replaces, and overwrites nothing else

    def start_on(self, engine: "Engine[RunT]") -> "RunT":
        engine.info.check_adapters_of(self.parent)
        return engine.start_fork(self)


@dataclass(frozen=True, kw_only=True)
class InspectionRequest(Request):
    trace: Trace
    inspection: Inspection

    def start_on(self, engine: "Engine[RunT]") -> "RunT":
        engine.info.check_adapters_of(self.trace)
        return engine.start_inspection(self)


@dataclass(frozen=True)
class ModelInfo:
    name: str
    family: str
    device: str
    dtype: str
    quantization: str
    bytes_held: int
    kind: Kind = "text"
    revision: str | None = None  # the hub's commit
    context: int = 0
    chats: bool = False  # otherwise it continues text
    step_path: str = "eager"  # or "graphs", or "fused graphs"
    notice: str | None = None  # why it runs more slowly than it could
    adapter: list[str] = field(default_factory=list, hash=False)  # those merged in, as NAME or NAME:WEIGHT
    requested_revision: str | None = None
    takes_pictures: bool = False  # in its messages
    takes_tools: bool = False  # its chat template describes them to the model
    gives_confidence: bool = True

    def check_makes(self, kind: Kind) -> None:
        if kind != self.kind:
            raise PlaygroundError(f"{self.name} makes {self.kind}, and this asks for {kind}.", "model")

    def check_adapters_of(self, trace: Trace) -> None:
        """They may have been moved since, so the folders above them do not count."""
        recorded = read_adapters(trace.made_with.get("adapter") or ())
        theirs, own = (
            [(one.stem, one.weight) for one in map(Adapter.parse, side)] for side in (recorded, self.adapter)
        )
        if theirs != own:
            made = f"with the adapter {' and '.join(recorded):.400}" if recorded else "without an adapter"
            raise PlaygroundError(f"This trace was made {made}. Load the model in the same way.", "adapter")


class Resolver(Protocol):
    """Fills in what a request leaves out, and refuses what its model cannot honour. It is plain data."""

    @property
    def controls(self) -> frozenset[str]:
        """The settings that the model honours."""

    def resolve(self, model: str, given: Mapping[str, Any], caps: Caps) -> Settings:
        """`given` has been checked. `model` is the name for messages."""


class Run:
    """All that belongs to one request. Its trace starts with frame 0."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._began: float | None = None
        self._spent_before = 0.0

    @property
    def finished(self) -> bool:
        return self.trace.finish_reason is not None

    def start_clock(self) -> None:
        """An engine calls this as a step begins. Only the first call counts."""
        self._began = self._began or perf_counter()

    def elapsed(self) -> float:
        return self._spent_before + (perf_counter() - self._began if self._began else 0.0)

    def resume_clock(self, elapsed: float) -> None:
        self._began, self._spent_before = None, elapsed


RunT = TypeVar("RunT", bound=Run)


class Engine(ABC, Generic[RunT]):
    """A loaded model that advances runs step by step."""

    info: ModelInfo
    resolver: Resolver
    quantizations: tuple[str, ...] = ("none",)  # those that this model can be loaded with here
    max_batch = 1
    can_replay = False  # whether its runs can be forked and inspected

    @property
    def controls(self) -> frozenset[str]:
        """The settings that it honours."""
        return self.resolver.controls

    def resolve(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings with all that was left out filled in."""
        return dict(self.resolver.resolve(self.info.name, self._request("", settings).settings, NO_CAPS))

    @abstractmethod
    def start(self, request: Request) -> RunT:
        """Check the request and set up its run, without touching the device."""

    @abstractmethod
    def step(self, runs: Sequence[RunT]) -> list[Frame]:
        """Advance each unfinished run by one frame, which is also appended to its trace."""

    def start_fork(self, request: ForkRequest) -> RunT:
        raise PlaygroundError(f"Runs of {self.info.name} cannot be forked: its library owns the loop.")

    def start_inspection(self, request: InspectionRequest) -> RunT:
        raise PlaygroundError(f"Runs of {self.info.name} cannot be inspected: its library owns the loop.")

    def begin(self, request: Request) -> RunT:
        """Start a request of any sort, and note on its trace what it runs on."""
        run = request.start_on(self)
        run.trace.made_with = Record(asdict(self.info), controls=sorted(self.controls))
        if request.raw or (isinstance(request, ForkRequest) and request.parent.made_with.get("raw")):
            run.trace.made_with["raw"] = True  # so that a fork reads the prompt in the same way
        return run

    def release(self, run: RunT) -> None:
        """Free what the run holds. A run that has not finished counts as cancelled."""
        run.trace.finish_reason = run.trace.finish_reason or "cancelled"

    @abstractmethod
    def close(self) -> None:
        """Free the weights."""

    def stream(
        self, prompt: Prompt = "", *, raw: bool = False, **settings: Any
    ) -> Generator[Frame, None, None]:
        """Frames as they are computed. Closing the generator ends the run."""
        return self.frames(self.begin(self._request(prompt, settings, raw)))

    def generate(self, prompt: Prompt = "", *, raw: bool = False, **settings: Any) -> Trace:
        """With `raw`, a text is continued as it is, without the chat template."""
        return self.complete(self._request(prompt, settings, raw))

    def generate_many(
        self,
        prompts: Iterable[Prompt],
        *,
        raw: bool = False,
        progress: Callable[[int, int], object] | bool = True,
        **settings: Any,
    ) -> list[Trace]:
        """A trace for each prompt, as `generate` would give it, computed in batches.

        `progress` is called with the numbers done and in all; True draws a bar in a terminal or a notebook.
        """
        if isinstance(prompts, str | Mapping) or not isinstance(prompts, Iterable):
            raise PlaygroundError(f"prompts must be a list of prompts; got {prompts!r:.80}.", "prompts")
        shared = self._request("", settings, raw)
        runs, traces = [], []
        for number, prompt in enumerate(prompts, 1):  # a bad one is refused before any is computed
            try:
                runs.append(self.begin(replace(shared, prompt=prompt)))
            except PlaygroundError as error:
                raise PlaygroundError(f"Prompt {number}: {error}", error.setting) from None
        together = run_together(self, (partial(runs.pop, 0) for _ in range(len(runs))), self.max_batch)
        total = len(runs)
        with closing(together), progress_bar(shown=progress is True) as draw:
            draw(f"0 of {total}", 0, total)
            for member in together:
                if member.error:
                    raise member.error
                traces.append(member.run.trace)
                draw(f"{len(traces)} of {total}", len(traces), total)
                if callable(progress):
                    progress(len(traces), total)
        return traces

    def score(
        self,
        prompt: Prompt,
        continuation: Continuation,
        *,
        raw: bool = False,
        samples: int = 128,
        seed: int = 0,
    ) -> float:
        """The log-likelihood of the continuation, in nats. Masked models estimate it in `samples` passes."""
        raise PlaygroundError(f"{self.info.name} cannot score a text.", "model")

    def fork(
        self, trace: Trace, step: int, pin: Pins | None = None, remask: Iterable[int] | None = None
    ) -> Trace:
        """Go on from a frame of the trace, with some positions pinned to other tokens or masked again."""
        return self.complete(ForkRequest(parent=trace, step=step, pin=pin, remask=remask))

    def inspect(self, trace: Trace, position: int, top: int = 5) -> Inspection:
        """The likeliest tokens for a position, at each step in which the model looked at it."""
        inspection = Inspection.of(trace, position, top)
        self.complete(InspectionRequest(trace=trace, inspection=inspection))
        return inspection

    def complete(self, request: Request) -> Trace:
        run = self.begin(request)
        for _ in self.frames(run):
            pass
        return run.trace

    def frames(self, run: RunT) -> Generator[Frame, None, None]:
        """Step a run to its end on the calling thread."""
        try:
            yield run.trace.frames[0]
            while not run.finished:
                yield from self.step([run])
        finally:
            self.release(run)

    def _request(self, prompt: Prompt, settings: Mapping[str, Any], raw: bool = False) -> Request:
        kind = self.info.kind
        return Request(prompt, with_picture_paths(settings) if kind == "image" else settings, raw, kind)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()


class Loader(ABC):
    """A model that has been recognised but not yet fetched, so that room can be found for it first."""

    name: str
    bytes_needed: int
    memory_budget: int  # of the device that it would load onto
    quantizations: tuple[str, ...] = ()

    def adapt(self, adapters: Sequence[Any]) -> None:
        """Have these merged in as the model loads."""
        message = "An adapter cannot be merged into a GGUF file. Name the checkpoint that it was made from."
        raise PlaygroundError(message, "adapter")

    def bytes_as(self, scheme: str) -> int:
        """The bytes needed with another of `quantizations`."""
        return self.bytes_needed

    def has_room(self) -> bool:
        """Whether it fits beside what the device holds now, which a sum of sizes cannot tell."""
        return True

    def check_fits(self, budget: int) -> None:
        if self.bytes_needed <= budget:
            return
        sizes = {scheme: self.bytes_as(scheme) for scheme in self.quantizations}
        fitting = [f"{scheme} ({format_bytes(size)})" for scheme, size in sizes.items() if size <= budget]
        cure = (
            f"It would fit with quantization {' or '.join(fitting)}" if fitting else "Choose a smaller model"
        )
        need = f"needs {format_bytes(self.bytes_needed)}, and there is room for {format_bytes(budget)}"
        raise PlaygroundError(f"{self.name} {need}. {cure}.", "model")

    @abstractmethod
    def download(self) -> None: ...

    @abstractmethod
    def load(self) -> Engine[Any]: ...
