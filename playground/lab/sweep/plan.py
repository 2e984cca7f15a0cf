"""Which runs a sweep needs, and in what order."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from os import PathLike, fspath
from typing import Any, NamedTuple

from playground.engines.base import SETTINGS, Kind, Request
from playground.errors import PlaygroundError
from playground.frames import Trace
from playground.lab.prompt_files import Case, case_from, expected_answers, read_prompts
from playground.lab.sweep.axes import Axis, label, parse_axes
from playground.settings.assignments import setting_name
from playground.settings.description import controls, draw_seed, validate
from playground.settings.images import PICTURES
from playground.settings.loading import LoadOptions

# Every run's trace is kept, so that its cell can be played.
MAX_RUNS: dict[Kind, int] = {"text": 1000, "image": 200}
# The exact run leaves these to the model, even where the sweep fixes them: they trade quality for speed.
_SHORTCUTS = ("preset", "steps", "threshold", "entropy_bound", "cache")
# It follows the cell in these, even where they are varied: with others it would be another task's answer.
_TASK = ("model", "seed", "length", "stop", "width", "height", "n", "strength", "negative_prompt")


class Weights(NamedTuple):
    """What has to be loaded for a run. None is the default."""

    model: str | None
    quantization: str | None


@dataclass(eq=False)
class Trial:
    """One run, which several cells may share."""

    weights: Weights
    request: Request
    label: str
    is_exact: bool = False
    trace: Trace | None = None  # once it has finished
    error: str | None = None

    @property
    def ended(self) -> bool:
        return self.trace is not None or self.error is not None


class GridSlot(NamedTuple):
    """One prompt at one point of the axes."""

    case: int
    point: tuple[int, ...]
    trial: Trial
    exact: Trial | None


@dataclass
class SweepPlan:
    kind: Kind
    axes: list[Axis]
    cases: list[Case]
    fixed: dict[str, Any]  # with model, quantization and seed, unless they are varied
    slots: list[GridSlot] = field(init=False)

    def __post_init__(self) -> None:
        self._trials: dict[str, Trial] = {}
        self._check_size(len(self.cases) * len(self.points))
        # Prompt by prompt, so that a sweep which is stopped has judged its points on the same prompts.
        self.slots = [self._slot(case, point) for case in range(len(self.cases)) for point in self.points]
        self._check_size(len(self._trials))

    @property
    def points(self) -> list[tuple[int, ...]]:
        return list(product(*(range(len(axis.values)) for axis in self.axes)))

    @property
    def has_expected(self) -> bool:
        return any(case.expected for case in self.cases)

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    def values_at(self, point: tuple[int, ...]) -> dict[str, Any]:
        return {axis.name: axis.values[index] for axis, index in zip(self.axes, point, strict=True)}

    def by_weights(self, loaded: Collection[Weights] = ()) -> dict[Weights, list[Trial]]:
        """The runs in groups that need one load each, with what is loaded already first."""
        groups: dict[Weights, list[Trial]] = {}
        for trial in self._trials.values():
            groups.setdefault(trial.weights, []).append(trial)
        return dict(sorted(groups.items(), key=lambda group: group[0] not in loaded))

    def _slot(self, case: int, point: tuple[int, ...]) -> GridSlot:
        varied = self.values_at(point)
        exact = None
        if not self.has_expected:
            values = {name: value for name, value in self.fixed.items() if name not in _SHORTCUTS}
            values |= {name: value for name, value in varied.items() if name in _TASK}
            values |= {"quantization": "none"} if "quantization" in varied else {}
            exact = self._trial(case, values, "the exact run")
            exact.is_exact = True
        name = ", ".join(f"{name} {label(value)}" for name, value in varied.items())
        return GridSlot(case, point, self._trial(case, self.fixed | varied, name), exact)

    def _trial(self, index: int, values: dict[str, Any], name: str) -> Trial:
        case = self.cases[index]
        settings = values | ({"canvas": case.canvas} if case.canvas else {})
        if self.kind == "text":
            settings.setdefault("preset", "exact")
        key = repr((index, sorted(item for item in settings.items() if item[0] not in PICTURES)))
        weights = Weights(settings.pop("model", None), settings.pop("quantization", None))
        name += f", prompt {index + 1}" if self.cases[1:] else ""
        request = Request(case.prompt, settings, kind=self.kind)
        return self._trials.setdefault(key, Trial(weights, request, name))

    def _check_size(self, runs: int) -> None:
        if runs > (most := MAX_RUNS[self.kind]):
            message = (
                f"This sweep needs {runs:,} runs, and the most is {most:,}. Use fewer values or prompts."
            )
            raise PlaygroundError(message, "vary")


def plan_sweep(
    prompt: Any,
    vary: Any,
    settings: Mapping[str, Any],
    *,
    prompts: Any = None,
    expected: Any = None,
    fill: bool = False,
    kind: Any = None,
    kind_of: Callable[[str], Kind | None],
) -> SweepPlan:
    """Check all that can be checked without a model. `settings` may hold model and quantization."""
    fixed = {name: value for name, value in settings.items() if value is not None}
    if isinstance(model := fixed.pop("model", None), PathLike):
        model = fspath(model)
    if not isinstance(model, str | None):
        raise PlaygroundError(f"model must be a hub id or a folder; got {model!r:.80}.", "model")
    weights = {"model": model, "quantization": fixed.pop("quantization", None)}
    validate(LoadOptions, {"quantization": weights["quantization"]})
    if kind not in (None, *SETTINGS):
        raise PlaygroundError(f"kind must be text or image; got {kind!r:.80}.", "kind")
    kind = kind or _infer_kind(vary, fixed, model, kind_of)

    axes = parse_axes(vary, kind)
    checked = validate(SETTINGS[kind], fixed)
    fixed = {name: getattr(checked, name) for name in fixed} | {k: v for k, v in weights.items() if v}
    varied = [axis.name for axis in axes]
    for name in fixed.keys() & varied:
        raise PlaygroundError(f"{name} is both varied and fixed. Give it in one place.", name)
    if "seed" not in varied:
        fixed.setdefault("seed", draw_seed())

    cases = _cases(prompt, prompts, expected, fill, fixed.pop("canvas", None))
    if kind == "image" and any(case.expected or case.canvas for case in cases):
        raise PlaygroundError("Pictures have no expected answers or holes. Give prompts alone.", "expected")
    if kind == "text" and not all(case.prompt.strip() or case.canvas for case in cases):
        raise PlaygroundError("There is nothing to generate from. Give a prompt or a file of them.", "prompt")
    if "length" in varied and any(case.canvas for case in cases):
        raise PlaygroundError("A text with holes sets its own length. Vary another setting.", "length")
    return SweepPlan(kind, axes, cases, fixed)


def kind_from_files(location: str) -> Kind | None:
    """None for a model that cannot be had. Its cells will say why."""
    from playground.engines.loading.repository import Repository

    if location.lower().endswith((".gguf", ".safetensors")):
        return "text" if location.lower().endswith(".gguf") else "image"
    try:
        found = Repository(location).first_of("model_index.json", "config.json")
    except PlaygroundError:
        return None
    return "image" if found == "model_index.json" else "text"


def _infer_kind(
    vary: Any, fixed: Mapping[str, Any], model: str | None, kind_of: Callable[[str], Kind | None]
) -> Kind:
    varied = (
        {setting_name(name): values for name, values in vary.items()} if isinstance(vary, Mapping) else {}
    )
    models: Sequence[str] = [model] if model else []
    if "model" in varied:
        models = parse_axes({"model": varied["model"]}, "text")[0].values
    image_only = controls(SETTINGS["image"]).keys() - controls(SETTINGS["text"]).keys()
    by_settings: Kind = "image" if image_only & {*varied, *fixed} else "text"
    return next((kind for name in models if (kind := kind_of(name))), by_settings)


def _cases(prompt: Any, prompts: Any, expected: Any, fill: bool, canvas: str | None) -> list[Case]:
    if not isinstance(prompt, str):
        raise PlaygroundError(
            f"prompt must be text, and several go in prompts; got {prompt!r:.80}.", "prompt"
        )
    answers = expected_answers(expected, "The prompt")
    if prompts is None:
        cases = [Case(prompt, None, answers)]
    elif prompt.strip() or answers:
        raise PlaygroundError("Give either one prompt and its answer, or a file or list of them.", "prompts")
    elif isinstance(prompts, str | PathLike):
        cases = read_prompts(prompts)
    elif isinstance(prompts, Sequence) and prompts:
        cases = [case_from(item, f"Prompt {number}") for number, item in enumerate(prompts, 1)]
    else:
        raise PlaygroundError(f"prompts must be a file or a list of prompts; got {prompts!r:.80}.", "prompts")
    if canvas is not None and (fill or any(case.canvas for case in cases)):
        raise PlaygroundError("The prompts have their own holes. Leave canvas out.", "canvas")
    if fill:
        return [case if case.canvas else Case("", case.prompt or None, case.expected) for case in cases]
    return [replace(case, canvas=case.canvas or canvas) for case in cases]
