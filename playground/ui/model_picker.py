"""Choosing a model with its quantization and adapters, and loading it."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing
from dataclasses import asdict, dataclass, replace
from typing import Any

import gradio as gr

from playground.engines.base import Kind, Request
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError
from playground.serving.backend import Backend
from playground.serving.jobs import Job
from playground.serving.registry import ModelChoice
from playground.settings.adapters import MAX_WEIGHT, Adapter
from playground.settings.description import controls
from playground.settings.loading import AS_SERVED, GGUF_TYPES, Edition, LoadOptions
from playground.status import format_bytes
from playground.ui.controls import Updates, Values, applied
from playground.ui.latest import Latest
from playground.ui.model_line import loading_lines, ready_line
from playground.ui.model_menu import model_choices, model_dropdown, model_help, picked
from playground.ui.visitors import caller

_NO_ADAPTER = "none"
_CANCELLED = "The download was cancelled. Choose the model again to go on."


@dataclass(frozen=True)
class PickerState:
    """The last choice that was accepted. It lives in the browser, so it arrives with the widgets' values."""

    model: str | None = None
    quantization: str | None = None
    adapters: str = _NO_ADAPTER
    adapter_weight: float = 1
    revision: str | None = None
    has_loaded: bool = False  # an opened run only names its model


class ModelPicker:
    """A panel renders `model`, `quantization` and the adapters where it wants them."""

    def __init__(self, backend: Backend, kind: Kind) -> None:
        self._backend, self._kind = backend, kind
        self.model = model_dropdown(backend, kind, render=False)
        scheme, control = backend.options.quantization, controls(LoadOptions)["quantization"]
        scheme = "none" if kind == "image" and scheme in GGUF_TYPES else scheme  # llama.cpp runs only text
        self.quantization = gr.Dropdown(
            **_only_scheme(scheme),
            label=control.label,
            info=control.help,
            filterable=False,
            interactive=True,
            render=False,
        )
        self._adapters = gr.Dropdown(
            [_NO_ADAPTER],
            value=_NO_ADAPTER,
            label="Adapter",
            info="A LoRA's hub id, folder or file. Separate several with commas.",
            allow_custom_value=True,
            interactive=True,
            render=False,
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
            render=False,
        )
        self._stored = gr.JSON(asdict(PickerState()), visible=False)
        self.parts: list[Any] = [self.model, self.quantization, self._adapters, self._weight, self._stored]

    def render_adapters(self) -> None:
        self._adapters.render()
        self._weight.render()

    @property
    def choices(self) -> list[Callable[..., Any]]:
        """The events that choose what to load."""
        return [self.model.input, self.quantization.input, self._adapters.input, self._weight.release]

    def accepted_model(self, values: Values) -> str | None:
        return self._state(values).model

    def is_new_choice(self, values: Values) -> bool:
        """Whether the page has yet to be fitted to the model in the dropdown."""
        accepted = self.accepted_model(values)
        return accepted is None or accepted != picked(values[self.model])

    def description(self, values: Values) -> ModelDescription | None:
        """Of the chosen model, if it is loaded."""
        model = self._backend.describe(caller(), self._choice(values))
        return model if model and model.info.kind == self._kind else None

    def submit(self, values: Values, request: Request) -> Job:
        return self._backend.submit(caller(), request, self._choice(values))

    def start_load(self, values: Values) -> Job:
        return self._backend.load(caller(), self._choice(values))

    async def load(self, values: Values, latest: Latest) -> AsyncIterator[dict[str, Any]]:
        """Load the chosen model, and yield values for the model line."""
        line: dict[str, Any] = {}
        try:
            async with (
                latest.turn() as adopt,
                aclosing(loading_lines(self._backend, adopt(self.start_load(values)))) as lines,
            ):
                async for line in lines:
                    yield line
            trouble = "" if line.get("tone") == "ready" or latest.busy else _CANCELLED
        except PlaygroundError as error:
            trouble = str(error)
        if trouble:
            working = self.description(applied(values, self.go_back(values)))
            line = await ready_line(self._backend, working) if working else {"tone": "error"}
            yield line | {"error": trouble}

    async def cancel_download(self, latest: Latest) -> None:
        if latest.job:
            latest.job.cancel_with_download(for_everyone=caller().is_owner)

    def accept(self, values: Values, model: ModelDescription) -> Updates:
        """Show a model that has loaded, with the quantizations and adapters that it can take."""
        info, registry = model.info, self._backend.registry
        allows_any = registry.allows_any(caller())
        state = PickerState(info.name, info.quantization, has_loaded=True)
        if self.is_new_choice(values):
            state = replace(
                state, adapters=_listed(self._backend.served_adapters(caller(), info.name, self._kind))
            )
        else:
            adapters, weight = values[self._adapters], values[self._weight]
            state = replace(
                state, adapters=adapters, adapter_weight=weight, revision=self._state(values).revision
            )
        known = self._backend.adapters(caller(), info.name, self._kind)
        schemes = [
            (f"{scheme} · {format_bytes(size)}", scheme)
            for scheme, size in model.sizes.items()
            if allows_any or scheme not in GGUF_TYPES or scheme == info.quantization
        ]
        return {
            self.model: gr.update(
                value=info.name,
                choices=model_choices(self._backend, self._kind, info.name),
                info=model_help(self._backend),
            ),
            self.quantization: gr.update(choices=schemes, visible=len(schemes) > 1 or not registry.fixed),
            self._adapters: gr.update(
                value=state.adapters,
                choices=[_NO_ADAPTER, *known],
                visible=not registry.fixed and (allows_any or bool(known)),
            ),
            self._weight: gr.update(
                value=state.adapter_weight, visible=bool(info.adapter) and not registry.fixed
            ),
            self._stored: asdict(state),
        }

    def name(self, model: str, quantization: str | None, edition: Edition) -> Updates:
        """Show an opened run's model without loading it, with its adapters' weight on the slider."""
        adapters = list(map(Adapter.parse, edition.adapter or ()))
        shared = len({adapter.weight for adapter in adapters}) == 1 and not self._backend.registry.fixed
        return {
            self.model: model,
            self.quantization: gr.update(**_only_scheme(quantization or "none")),
            self._adapters: _listed(one.name if shared else one for one in adapters),
            self._weight: adapters[0].weight if shared else 1,
            self._stored: asdict(PickerState(model, revision=edition.revision)),
        }

    def go_back(self, values: Values) -> Updates:
        """After a failed load, show the model that worked."""
        state = self._state(values)
        if not state.has_loaded:
            return {}
        return {
            self.model: state.model,
            self.quantization: state.quantization,
            self._adapters: state.adapters,
            self._weight: state.adapter_weight,
        }

    def _state(self, values: Values) -> PickerState:
        return PickerState(**values[self._stored])

    def _choice(self, values: Values) -> ModelChoice:
        name, quantization = picked(values[self.model]), values[self.quantization]
        return ModelChoice(name, quantization, self._kind, self._edition(values))

    def _edition(self, values: Values) -> Edition:
        """Adapters belong to the model that they were chosen for."""
        if self.is_new_choice(values):
            return AS_SERVED
        names = map(str.strip, (values[self._adapters] or "").split(","))
        adapters = (Adapter.parse(name) for name in names if name not in ("", _NO_ADAPTER))
        scaled = [str(Adapter(name, round(weight * values[self._weight], 12))) for name, weight in adapters]
        return Edition(scaled, self._state(values).revision)


def _only_scheme(scheme: str) -> dict[str, Any]:
    """The other choices come with the model."""
    return {"value": scheme, "choices": list(dict.fromkeys(["none", scheme]))}


def _listed(adapters: Iterable[Any]) -> str:
    return ", ".join(map(str, adapters)) or _NO_ADAPTER
