"""Which runs a sweep needs, and in what order."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from os import PathLike, fspath
from secrets import token_hex
from typing import Any, NamedTuple

from playground.engines import recognition
from playground.engines.base import SETTINGS, Kind, Request
from playground.errors import PlaygroundError
from playground.lab.cases import Case, CaseReader
from playground.lab.grading import Scorer, check_scorer
from playground.lab.sweep.axes import Axis, parse_axes, point_name
from playground.lab.sweep.prompts import given_cases, with_canvases
from playground.lab.sweep.variants import Variants, read_variants, variant_axis
from playground.models.fingerprint import digest
from playground.models.spec import ModelSpec
from playground.settings.assignments import setting_name
from playground.settings.description import controls, draw_seed, validate
from playground.settings.images import PICTURES
from playground.settings.loading import LoadOptions
from playground.settings.text import CONSTRAINTS

_MOST_RUNS = 1_000_000  # a larger plan would take gigabytes, and is surely a mistake
# The exact run leaves these to the model, even where the sweep fixes them: they trade quality for speed.
_SHORTCUTS = ("preset", "steps", "threshold", "entropy_bound", "cache", "rule", "rule_options")
# These define the task, so where one is varied, each of its values has an exact run of its own.
_TASK = ("model", "seed", "length", "stop", *CONSTRAINTS)


class Weights(NamedTuple):
    """What has to be loaded for a run. None is the default."""

    model: str | None
    quantization: str | None


class Result(NamedTuple):
    """What stays in memory of a finished run."""

    text: str
    thumbnails: list[str]
    forward_passes: int
    completion_tokens: int
    seconds: float
    finish_reason: str | None
    model: str


@dataclass(eq=False, slots=True)
class Trial:
    """One run, which several cells may share."""

    weights: Weights
    request: Request
    label: str
    key: str  # of its request
    is_exact: bool = False
    stored_as: str = ""  # the key of its trace in the store, once its model is known
    result: Result | None = None  # once it has finished
    error: str | None = None

    @property
    def ended(self) -> bool:
        return self.result is not None or self.error is not None


class CellPlan(NamedTuple):
    """One prompt with one value of each axis."""

    case: int
    place: tuple[int, ...]  # the index of each value
    trial: Trial
    exact: Trial | None


@dataclass
class SweepPlan:
    kind: Kind
    axes: list[Axis]
    cases: list[Case]
    fixed: dict[str, Any]  # with model, quantization and seed, unless they are varied
    scorer: Scorer = "auto"
    raw: bool = False
    warnings: Sequence[str] = ()
    most_runs: int = _MOST_RUNS
    cells: list[CellPlan] = field(init=False)

    def __post_init__(self) -> None:
        self._trials: dict[tuple[int, str], Trial] = {}
        self._secret = token_hex()
        # Texts that are not graded are compared with the exact run.
        self.is_graded = callable(self.scorer) or any(case.expected for case in self.cases)
        self._check_size(len(self.cases) * len(self.places))
        # Prompt by prompt, so that a sweep which is stopped has judged its points on the same prompts.
        self.cells = [self._cell(case, place) for case in range(len(self.cases)) for place in self.places]
        self._check_size(len(self._trials))

    @cached_property
    def places(self) -> list[tuple[int, ...]]:
        return list(product(*(range(len(axis.values)) for axis in self.axes)))

    @cached_property
    def varied(self) -> set[str]:
        """The settings that an axis sets."""
        return {name for axis in self.axes for name in axis.setting_names}

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    def values_at(self, place: tuple[int, ...]) -> dict[str, Any]:
        return {axis.name: axis.values[index] for axis, index in zip(self.axes, place, strict=True)}

    def by_weights(self, loaded: Collection[Weights] = ()) -> dict[Weights, list[Trial]]:
        """The runs in groups that need one load each, with what is loaded already first."""
        groups: dict[Weights, list[Trial]] = {}
        for trial in self._trials.values():
            groups.setdefault(trial.weights, []).append(trial)
        return dict(sorted(groups.items(), key=lambda group: group[0] not in loaded))

    def _cell(self, case: int, place: tuple[int, ...]) -> CellPlan:
        own: dict[str, Any] = {}
        for axis, index in zip(self.axes, place, strict=True):
            own |= axis.settings_at(index)
        exact = None
        if self.kind == "text" and not self.is_graded:
            values = {name: value for name, value in self.fixed.items() if name not in _SHORTCUTS}
            values |= {name: value for name, value in own.items() if name in _TASK}
            values |= {"quantization": "none"} if "quantization" in self.varied else {}
            exact = self._trial(case, values, "the exact run")
            exact.is_exact = True
        name = point_name(self.values_at(place)) or "as set"
        return CellPlan(case, place, self._trial(case, self.fixed | own, name), exact)

    def _trial(self, index: int, values: dict[str, Any], name: str) -> Trial:
        case = self.cases[index]
        settings = values | ({"canvas": case.canvas} if case.canvas else {})
        if self.kind == "text":
            settings.setdefault("preset", "exact")
        if case.stop and not case.canvas and not settings.keys() & {"stop", *CONSTRAINTS}:
            settings["stop"] = [case.stop]
        key = (index, repr(sorted(item for item in settings.items() if item[0] not in PICTURES)))
        if key in self._trials:
            return self._trials[key]
        weights = Weights(settings.pop("model", None), settings.pop("quantization", None))
        # Each point reads its prompts' common start for itself, so that their times can be compared.
        request = Request(case.prompt, settings, self.raw, self.kind, scope=f"{self._secret} {name}")
        name += f", prompt {index + 1}" if len(self.cases) > 1 else ""
        return self._trials.setdefault(
            key, Trial(weights, request, name, digest(case.prompt, self.raw, key[1]))
        )

    def _check_size(self, runs: int) -> None:
        if runs > self.most_runs:
            message = f"This sweep needs {runs:,} runs, and the most is {self.most_runs:,}. "
            message += "Use fewer values, or set limit to take only the first prompts."
            message += " Python and the sweep command take more." * (self.most_runs < _MOST_RUNS)
            raise PlaygroundError(message, "vary")


def plan_sweep(
    prompt: Any,
    vary: Any,
    settings: Mapping[str, Any],
    *,
    variants: Any = None,
    prompts: Any = None,
    expected: Any = None,
    fill: bool | None = None,
    kind: Any = None,
    columns: Any = None,
    template: Any = None,
    shots: Any = None,
    limit: Any = None,
    encoding: Any = None,
    scorer: Any = None,
    raw: bool | None = None,
    kind_of: Callable[[str], Kind | None],
    seed: Callable[[], int] = draw_seed,
    most_runs: Mapping[Kind, int] | None = None,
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
    variants = read_variants(variants)
    kind = kind or _infer_kind(vary, variants, fixed, model, kind_of)

    axes = parse_axes(vary, kind)
    checked = validate(SETTINGS[kind], fixed)
    fixed = {name: getattr(checked, name) for name in fixed} | {k: v for k, v in weights.items() if v}
    varied = [axis.name for axis in axes]
    for name in fixed.keys() & varied:
        raise PlaygroundError(f"{name} is both varied and fixed. Give it in one place.", name)
    if variants:
        axes.insert(0, variant_axis(variants, kind))
        for name in axes[0].setting_names.intersection(varied):
            raise PlaygroundError(f"{name} is both varied and set by a variant. Give it in one place.", name)
    named = set(fixed).union(*(axis.setting_names for axis in axes))
    if kind == "image" and "image" not in named and (needy := named & {"strength", "mask"}):
        raise PlaygroundError(f"{min(needy)} needs a picture to start from. Give one as the image.", "image")
    varies_length = any("length" in axis.setting_names for axis in axes)

    scorer = check_scorer(scorer)
    reader = CaseReader(columns, template, shots, limit, for_chat=not raw)
    cases = given_cases(prompt, expected, prompts, reader, encoding)
    warnings: list[str] = []
    if kind == "text" or fill:
        cases, warnings = with_canvases(
            cases, fill, fixed.pop("canvas", None), varies_length or "length" in fixed
        )
    warnings += reader.warnings
    if scorer != "auto" and not (kind == "text" and (callable(scorer) or any(c.expected for c in cases))):
        cure = reader.missed_answers or "Give some, or leave it out."
        raise PlaygroundError(f"A scorer needs texts with expected answers. {cure}", "scorer")
    if kind == "text" and reader.unused and not callable(scorer):
        unread = (
            f"No expected answers were found. These columns were not read: {', '.join(reader.unused):.200}."
        )
        warnings.append(f"{reader.missed_answers or unread} Quality is only agreement with the exact run.")
    if kind == "image" and any(c.expected or c.canvas or not isinstance(c.prompt, str) for c in cases):
        message = "Pictures have no expected answers, holes or conversations. Give prompts alone."
        raise PlaygroundError(message, "expected")
    if kind == "text" and not all(case.text.strip() for case in cases):
        raise PlaygroundError("There is nothing to generate from. Give a prompt or a file of them.", "prompt")
    if varies_length and any(case.canvas for case in cases):
        raise PlaygroundError("A text with holes sets its own length. Vary another setting.", "length")
    if "seed" not in {*fixed, *varied}:
        fixed["seed"] = seed()
    most = most_runs[kind] if most_runs else _MOST_RUNS
    return SweepPlan(kind, axes, cases, fixed, scorer, raw or False, warnings, most)


def kind_from_files(name: str) -> Kind | None:
    """None for a model that cannot be had. Its cells will say why."""
    from playground.models.files import find_files

    try:
        return recognition.kind_of(find_files(ModelSpec.parse(name, LoadOptions())))
    except PlaygroundError:
        return None


def _infer_kind(
    vary: Any,
    variants: Variants,
    fixed: Mapping[str, Any],
    model: str | None,
    kind_of: Callable[[str], Kind | None],
) -> Kind:
    varied = (
        {setting_name(name): values for name, values in vary.items()} if isinstance(vary, Mapping) else {}
    )
    models: Sequence[str] = [model] if model else []
    if "model" in varied:
        models = parse_axes({"model": varied["model"]}, "text")[0].values
    named = (own.get("model") for own in variants.values())
    models = [*models, *(fspath(name) for name in named if name and isinstance(name, str | PathLike))]
    image_only = controls(SETTINGS["image"]).keys() - controls(SETTINGS["text"]).keys()
    by_settings: Kind = "image" if image_only & {*varied, *fixed}.union(*variants.values()) else "text"
    return next((kind for name in models if (kind := kind_of(name))), by_settings)
