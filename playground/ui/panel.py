"""What the text and image panels share: a model, its widgets, and whose defaults those show."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import gradio as gr

from playground.engines.base import Kind, Request
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError
from playground.serving.jobs import Job
from playground.serving.service import Service
from playground.settings.adapters import MAX_WEIGHT, Adapter
from playground.settings.description import Control
from playground.settings.loading import AS_SERVED, Variant
from playground.ui.controls import PRIVATE, Updates, Values, applied, from_widget
from playground.ui.latest import Latest
from playground.ui.model_line import loading_lines, ready_line
from playground.ui.model_picker import (
    model_choices,
    model_help,
    name_quantization,
    offer_quantizations,
    picked,
)
from playground.ui.show import Show

_NO_ADAPTER = "none"
_CANCELLED = "The download was cancelled. Choose the model again to resume it."
# In the browser, since a reply from the server would wipe out what was typed while it travelled.
_TAKE_BACK_SEED = "(seed, lent) => [seed === lent.seed ? '' : seed, {}]"


@dataclass(frozen=True)
class PanelState:
    """Whose defaults the widgets started from. It lives in the browser, so it always matches their values."""

    defaults: dict[str, Any]  # as the widgets hold them
    model: str | None = None
    quantization: str | None = None
    adapters: str = _NO_ADAPTER
    adapter_weight: float = 1
    revision: str | None = None
    preset: str | None = None
    opening_preset: str = "exact"
    steps_rule: dict[str, Any] | None = None  # for assets/steps.js
    restored: bool = False  # the widgets hold an opened run's settings, whose model may not be loaded yet


class Panel(ABC):
    kind: Kind
    model: gr.Dropdown
    quantization: gr.Dropdown
    # Other widgets count as moved when they differ from their default. These have a default that shifts
    # with other input, and may pass through the very value that the user set. So the browser notes moves.
    _watched: tuple[str, ...]

    def __init__(self, service: Service, controls: Mapping[str, Control]) -> None:
        self._service, self._controls = service, controls
        self._widgets: dict[str, Any] = {}

    @property
    def choices(self) -> list[Callable[..., Any]]:
        """The events that choose what to load."""
        return [self.model.input, self.quantization.input, self._adapters.input, self._weight.release]

    def description(self, values: Values) -> ModelDescription | None:
        """Of the chosen model, if it is loaded."""
        with suppress(PlaygroundError):  # a bad name, which the load explains
            model = self._service.describe(
                picked(values[self.model]), values[self.quantization], self.kind, self._variant(values)
            )
            return model if model and model.info.kind == self.kind else None
        return None

    async def load(self, values: Values, latest: Latest) -> AsyncIterator[dict[str, Any]]:
        """Load the chosen model, and yield values for the model line."""
        line: dict[str, Any] = {}
        try:
            async with (
                latest.turn() as adopt,
                aclosing(loading_lines(self._service, adopt(self._load(values)))) as lines,
            ):
                async for line in lines:
                    yield line
            trouble = "" if line.get("tone") == "ready" or latest.busy else _CANCELLED
        except PlaygroundError as error:
            trouble = str(error)
        if trouble:
            working = self.description(applied(values, self._without_model(values, loading=False)))
            yield (await ready_line(self._service, working) if working else {"tone": "error"}) | {
                "error": trouble
            }

    async def cancel_download(self, latest: Latest) -> None:
        if latest.job:
            self._service.cancel_download(latest.job)

    async def settled(self, show: Show, values: Values, adapt: Callable[[Values], Updates]) -> Values:
        """The values to run: those that the panel will show once it has caught up with the model."""
        state = self._state(values)
        if state.restored:
            return values
        if state.model is None or state.model != picked(values[self.model]):
            await show.wait_for(self._load(values))
        elif self.description(values) is None:  # the run itself loads it
            return values
        return applied(values, await asyncio.to_thread(adapt, values))

    def submit(self, values: Values, request: Request) -> Job:
        model, quantization = picked(values[self.model]), values[self.quantization]
        return self._service.submit(request, model, quantization, self._variant(values))

    def awaits_model(self, values: Values) -> bool:
        return self._state(values).restored

    def free_seed_after(self, begun: Callable[..., Any]) -> None:
        """An opened run's seed is for repeating it once. Left in the box, it would fix all later runs."""
        both = [self._widgets["seed"], self._lent]
        begun(None, both, both, js=_TAKE_BACK_SEED, **PRIVATE)

    @abstractmethod
    def finish_adapting(self, then: Callable[..., Any]) -> None:
        """Wire what the browser has to do once the panel has been fitted to a model."""

    def _add_adapters(self) -> None:
        self._adapters = gr.Dropdown(
            [_NO_ADAPTER],
            value=_NO_ADAPTER,
            label="Adapter",
            info="A LoRA's hub id, folder or file. Several go with commas.",
            allow_custom_value=True,
            interactive=True,
        )
        self._weight = gr.Slider(
            -MAX_WEIGHT,
            MAX_WEIGHT,
            value=1,
            step=0.05,
            label="Adapter weight",
            info="Scales each adapter. The model is loaded again.",
            buttons=[],
            visible=False,
        )

    def _finish_layout(self, defaults: dict[str, Any], *more_inputs: Any) -> None:
        self.reset = gr.Button("Reset to the model's defaults", size="sm", elem_classes="quiet")
        self._stored = gr.JSON(asdict(PanelState(defaults)), visible=False)
        self._moved = gr.JSON({}, visible=False)  # the watched widgets that the user set, with their values
        self._lent = gr.JSON({}, visible=False)
        weights = [self.model, self.quantization, self._adapters, self._weight]
        self.inputs = [*weights, *more_inputs, self._stored, self._moved, self._lent, *self._widgets.values()]
        self.outputs = list(self.inputs)
        self.reset.click(self._restore_defaults, set(self.inputs), self.inputs, **PRIVATE)

    def _restore_defaults(self, values: Values) -> Updates:
        return self._set(values, self._state(values).defaults) | {self._moved: {}}

    def _load(self, values: Values) -> Job:
        model, quantization = picked(values[self.model]), values[self.quantization]
        return self._service.load(model, quantization, self.kind, variant=self._variant(values))

    def _state(self, values: Values) -> PanelState:
        return PanelState(**values[self._stored])

    def _variant(self, values: Values) -> Variant:
        """Adapters belong to the model that they were chosen for."""
        state = self._state(values)
        if state.model is None or state.model != picked(values[self.model]):
            return AS_SERVED
        names = (name for name in map(str.strip, (values[self._adapters] or "").split(",")) if name)
        adapters, scale = (Adapter.parse(name) for name in names if name != _NO_ADAPTER), values[self._weight]
        return Variant(
            [str(Adapter(name, round(weight * scale, 4))) for name, weight in adapters], state.revision
        )

    def _restored(self, values: Values, settings: Mapping[str, Any], **changes: Any) -> Updates:
        return {
            self._stored: asdict(replace(self._state(values), restored=True, **changes)),
            self._moved: {name: settings[name] for name in self._watched},
            self._lent: {"seed": str(settings["seed"])},
        }

    def _naming(self, model: str, quantization: str | None, variant: Variant) -> Updates:
        """For a model that is not loaded yet."""
        return {
            self.model: model,
            self.quantization: name_quantization(quantization or "none"),
            self._adapters: _listed(variant.adapter or []),
            self._weight: 1,
        }

    def _within_caps(self, settings: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
        """Saved settings as far as this server allows them, and a sentence on each that it does not."""
        allowed = {name: self._service.caps.top(name, value) for name, value in settings.items()}
        cut = (name for name, value in settings.items() if allowed[name] != value)
        notes = (
            f"Its {name} was {settings[name]:,}, and this server allows {allowed[name]:,}." for name in cut
        )
        return allowed, " ".join(notes)

    def _current(self, values: Values) -> dict[str, Any]:
        return {
            name: "" if values[w] is None and isinstance(w, gr.Textbox) else values[w]
            for name, w in self._widgets.items()
        }

    def _chosen(self, values: Values) -> dict[str, Any]:
        """The widgets' values as settings."""
        return {
            name: from_widget(self._controls[name], value) for name, value in self._current(values).items()
        }

    def _touched(self, values: Values) -> dict[str, Any]:
        """What the user has moved or restored."""
        state = self._state(values)
        return {
            name: value
            for name, value in self._current(values).items()
            if state.restored
            or (name in values[self._moved] if name in self._watched else value != state.defaults[name])
        }

    def _set(self, values: Values, wanted: Mapping[str, Any]) -> Updates:
        """An unchanged value is not sent back, where it could undo what the user is typing."""
        pairs = ((self._widgets[name], value) for name, value in wanted.items())
        return {w: gr.update(value=value) if value != values[w] else gr.update() for w, value in pairs}

    def _without_model(self, values: Values, loading: bool) -> Updates:
        """After a failed load, the picker goes back to the model that worked."""
        state = self._state(values)
        if not state.model or loading or state.restored:
            return {}
        return {
            self.model: state.model,
            self.quantization: state.quantization,
            self._adapters: state.adapters,
            self._weight: state.adapter_weight,
        }

    def _showing(self, values: Values, model: ModelDescription, state: PanelState) -> Updates:
        info, access, before = model.info, self._service.access, self._state(values)
        if before.model == picked(values[self.model]):
            adapters, weight, revision = values[self._adapters], values[self._weight], before.revision
        else:
            adapters, weight, revision = (
                _listed(self._service.served_adapters(info.name, self.kind)),
                1,
                None,
            )
        known = self._service.adapters(info.name, self.kind)
        state = replace(state, model=info.name, quantization=info.quantization, revision=revision)
        return {
            self.model: gr.update(
                value=info.name,
                choices=model_choices(self._service, self.kind, info.name),
                info=model_help(access.any_allowed),
            ),
            self.quantization: offer_quantizations(self._service, model),
            self._adapters: gr.update(
                value=adapters,
                choices=[_NO_ADAPTER, *known],
                visible=not access.fixed and (access.any_allowed or bool(known)),
            ),
            self._weight: gr.update(value=weight, visible=bool(info.adapter) and not access.fixed),
            self._stored: asdict(replace(state, adapters=adapters, adapter_weight=weight)),
        }


def _listed(adapters: Iterable[Any]) -> str:
    return ", ".join(map(str, adapters)) or _NO_ADAPTER
