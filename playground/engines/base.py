"""What every engine offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from functools import partial, wraps
from operator import itemgetter
from time import perf_counter
from types import TracebackType
from typing import Any, Generic, Literal, NamedTuple, Protocol, Self, TypeVar

from playground.devices import mps
from playground.engines.batch import run_together
from playground.errors import PlaygroundError, needs_both_sides
from playground.frames import Frame, Record
from playground.sampling import registry
from playground.settings.adapters import Adapter, read_adapters
from playground.settings.caps import NO_CAPS, Caps
from playground.settings.description import Given, Settings, checked
from playground.settings.images import ImageSettings, with_picture_paths
from playground.settings.text import TextSettings
from playground.status import progress_bar
from playground.traces.inspection import Inspection
from playground.traces.trace import Trace, as_trace

Kind = Literal["text", "image"]
KINDS: tuple[Kind, ...] = ("text", "image")
SETTINGS: dict[Kind, type[Settings]] = {"text": TextSettings, "image": ImageSettings}
GEMMA, AUTOREGRESSIVE = STOCK_FAMILIES = ("diffusion-gemma", "autoregressive")  # these have no mask token
Pins = Mapping[Any, str | int]  # by position
Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]
Continuation = str | list[int]
OWN_PROGRAM = "own program"  # the scope of all that is asked of an engine directly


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
    keeps_candidates: bool = False  # the inspector's, at each commit, for a reader who has no model
    scope: str | None = None  # requests with the same one may reuse each other's prompts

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
    keeps_candidates: bool = True
    fit: bool = False  # a text pin takes the leading space of what it replaces, and overwrites nothing else
    new_prompt: str | None = None  # for a picture, whose other changes are in `settings`

    def start_on(self, engine: "Engine[RunT]") -> "RunT":
        engine.info.check_made(as_trace(self.parent))
        return engine.start_fork(self)


@dataclass(frozen=True, kw_only=True)
class InspectionRequest(Request):
    trace: Trace
    inspection: Inspection

    def start_on(self, engine: "Engine[RunT]") -> "RunT":
        engine.info.check_made(self.trace)
        return engine.start_inspection(self)


class CountRequest(Request):
    """Its run ends at once, with the prompt's tokens counted on its trace."""

    def start_on(self, engine: "Engine[RunT]") -> "RunT":
        count = engine.count_tokens(self)
        run = engine.start(Request("a", ceiling=1))  # a stand-in, since the prompt itself may not fit
        run.trace.prompt_tokens, run.trace.finish_reason = count, "stop"
        return run


class Question(NamedTuple):
    text: str
    options: Sequence[tuple[str, str | None]]  # each with what it means


@dataclass(frozen=True, kw_only=True)
class DecisionRequest(Request):
    """Questions about the messages in its prompt."""

    questions: Sequence[Question]

    def start_on(self, engine: "Engine[RunT]") -> "RunT":
        return engine.start_decisions(self)


@dataclass(frozen=True, kw_only=True)
class StudyRequest(Request):
    """Its prompt is a finished text, and its run has findings in place of an answer."""

    def start_on(self, engine: "Engine[RunT]") -> "RunT":
        return engine.start_study(self)

    def result(self, trace: Trace) -> list[Any]:
        return sorted(trace.findings, key=itemgetter("start"))


@dataclass(frozen=True, kw_only=True)
class AlternativesRequest(StudyRequest):
    start: int
    end: int
    count: int

    def result(self, trace: Trace) -> list[Any]:
        return [found.text for found in trace.findings]


@dataclass(frozen=True, kw_only=True)
class InfluenceRequest(StudyRequest):
    answer: str


@dataclass(frozen=True, kw_only=True)
class ReviewRequest(StudyRequest):
    pass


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
    step_path: str = "eager"  # or "graphs", "fused graphs", or for pictures "fused blocks"
    notice: str | None = None  # why it runs more slowly than it could
    adapter: list[str] = field(default_factory=list, hash=False)  # those merged in, as NAME or NAME:WEIGHT
    requested_revision: str | None = None
    takes_pictures: bool = False  # in its messages
    takes_tools: bool = False  # its chat template describes them to the model
    gives_confidence: bool = True
    fingerprint: str | None = None  # of the files that it was loaded from

    def noting(self, notice: str | None) -> Self:
        return replace(self, notice=" ".join(filter(None, (self.notice, notice))) or None)

    def check_makes(self, kind: Kind) -> None:
        if kind != self.kind:
            raise PlaygroundError(f"{self.name} makes {self.kind}, and this asks for {kind}.", "model")

    def check_made(self, trace: Trace) -> None:
        """Refuse a trace that other files made. Without a fingerprint, only its adapters' names can tell."""
        fingerprint = trace.made_with.get("fingerprint")
        if fingerprint and fingerprint == self.fingerprint:
            return
        recorded = read_adapters(trace.made_with.get("adapter") or ())
        theirs, own = (
            [(one.stem, one.weight) for one in map(Adapter.parse, side)] for side in (recorded, self.adapter)
        )
        if theirs != own:
            made = f"with the adapter {' and '.join(recorded):.400}" if recorded else "without an adapter"
            raise PlaygroundError(f"This trace was made {made}. Load the model in the same way.", "adapter")
        if fingerprint:
            cause = f"This trace was made with {trace.model:.200}, from other files than {self.name} has now"
            raise PlaygroundError(f"{cause}. Load the model that made it, or generate it again.", "model")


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


def _in_its_turn(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(engine: "Engine[Any]", *arguments: Any, **named: Any) -> Any:
        with mps.turn_on(engine.info.device):
            return method(engine, *arguments, **named)

    return call


class Engine(ABC, Generic[RunT]):
    """A loaded model that advances runs step by step."""

    info: ModelInfo
    resolver: Resolver
    quantizations: tuple[str, ...] = ("none",)  # those that this model can be loaded with here
    max_batch = 1
    can_replay = False  # whether a run can be taken up at any frame, without computing all before it

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in vars(cls).keys() & {"start", "step", "release", "score", "close"}:
            setattr(cls, name, _in_its_turn(vars(cls)[name]))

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

    def start_decisions(self, request: DecisionRequest) -> RunT:
        raise PlaygroundError(f"{self.info.name} makes no decisions. Choose a masked text model.", "model")

    def count_tokens(self, request: Request) -> int:
        raise PlaygroundError(f"{self.info.name} does not count its prompt in tokens.", "model")

    def start_study(self, request: StudyRequest) -> RunT:
        raise needs_both_sides(self.info.name)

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

    def keep_prompts_within(self, room: int) -> None:
        """Limit the bytes that earlier prompts' keys and values may take, where the engine keeps any."""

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
        self,
        trace: Trace,
        step: int,
        pin: Pins | None = None,
        remask: Iterable[int] | None = None,
        *,
        seed: int | None = None,
    ) -> Trace:
        """Go on from a frame of the trace, with some positions pinned or masked again, or another seed."""
        return self.complete(
            ForkRequest(settings={"seed": seed}, parent=trace, step=step, pin=pin, remask=remask)
        )

    def inspect(self, trace: Trace, position: int, top: int = 5) -> Inspection:
        """The likeliest tokens for a position, at each step in which the model looked at it."""
        inspection = Inspection.of(as_trace(trace), position, top)
        self.complete(InspectionRequest(trace=trace, inspection=inspection))
        return inspection

    def review(self, text: str) -> list[Record]:
        """For each word: `text`, `start`, `end`, `surprise` in nats, and `suggestions` with probabilities."""
        return self._study(ReviewRequest(prompt=text))

    def alternatives(self, text: str, start: int, end: int, n: int = 3) -> list[str]:
        """Other texts that could stand for these characters, the best first."""
        return self._study(AlternativesRequest(prompt=text, start=start, end=end, count=n))

    def influence(self, prompt: str, answer: str, *, raw: bool = False) -> list[Record]:
        """For each word of the prompt: `text`, `start`, `end`, and the answer's loss without it, `effect`."""
        return self._study(InfluenceRequest(prompt=prompt, answer=answer, raw=raw))

    def _study(self, request: StudyRequest) -> list[Any]:
        return request.result(self.complete(request))

    def complete(self, request: Request) -> Trace:
        run = self.begin(replace(request, scope=OWN_PROGRAM))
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
        given = with_picture_paths(settings) if kind == "image" else settings
        return Request(prompt, given, raw, kind, keeps_candidates=True, scope=OWN_PROGRAM)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()
