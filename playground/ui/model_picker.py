"""Choosing a model with its quantization and adapters, and loading it."""

from collections.abc import AsyncIterator, Callable, Iterable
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
from playground.settings.description import controls
from playground.settings.loading import AS_SERVED, GGUF_TYPES, LoadOptions, Variant
from playground.status import format_bytes
from playground.ui.controls import Updates, Values, applied
from playground.ui.latest import Latest
from playground.ui.model_line import loading_lines, ready_line
from playground.ui.model_menu import model_choices, model_dropdown, model_help, picked

_NO_ADAPTER = "none"
_CANCELLED = "The download was cancelled. Choose the model again to resume it."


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

    def __init__(self, service: Service, kind: Kind) -> None:
        self._service, self._kind = service, kind
        self.model = model_dropdown(service, kind, render=False)
        scheme, control = service.options.quantization, controls(LoadOptions)["quantization"]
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
        with suppress(PlaygroundError):  # a bad name, which the load explains
            model = self._service.describe(*self._weights(values), self._kind, self._variant(values))
            return model if model and model.info.kind == self._kind else None
        return None

    def submit(self, values: Values, request: Request) -> Job:
        return self._service.submit(request, *self._weights(values), self._variant(values))

    def start_load(self, values: Values) -> Job:
        return self._service.load(*self._weights(values), self._kind, variant=self._variant(values))

    async def load(self, values: Values, latest: Latest) -> AsyncIterator[dict[str, Any]]:
        """Load the chosen model, and yield values for the model line."""
        line: dict[str, Any] = {}
        try:
            async with (
                latest.turn() as adopt,
                aclosing(loading_lines(self._service, adopt(self.start_load(values)))) as lines,
            ):
                async for line in lines:
                    yield line
            trouble = "" if line.get("tone") == "ready" or latest.busy else _CANCELLED
        except PlaygroundError as error:
            trouble = str(error)
        if trouble:
            working = self.description(applied(values, self.go_back(values)))
            line = await ready_line(self._service, working) if working else {"tone": "error"}
            yield line | {"error": trouble}

    async def cancel_download(self, latest: Latest) -> None:
        if latest.job:
            self._service.cancel_download(latest.job)

    def accept(self, values: Values, model: ModelDescription) -> Updates:
        """Show a model that has loaded, with the quantizations and adapters that it can take."""
        info, access = model.info, self._service.access
        state = PickerState(info.name, info.quantization, has_loaded=True)
        if self.is_new_choice(values):
            state = replace(state, adapters=_listed(self._service.served_adapters(info.name, self._kind)))
        else:
            adapters, weight = values[self._adapters], values[self._weight]
            state = replace(
                state, adapters=adapters, adapter_weight=weight, revision=self._state(values).revision
            )
        known = self._service.adapters(info.name, self._kind)
        schemes = [
            (f"{scheme} · {format_bytes(size)}", scheme)
            for scheme, size in model.sizes.items()
            if access.any_allowed or scheme not in GGUF_TYPES or scheme == info.quantization
        ]
        return {
            self.model: gr.update(
                value=info.name,
                choices=model_choices(self._service, self._kind, info.name),
                info=model_help(access.any_allowed),
            ),
            self.quantization: gr.update(choices=schemes, visible=len(schemes) > 1 or not access.fixed),
            self._adapters: gr.update(
                value=state.adapters,
                choices=[_NO_ADAPTER, *known],
                visible=not access.fixed and (access.any_allowed or bool(known)),
            ),
            self._weight: gr.update(
                value=state.adapter_weight, visible=bool(info.adapter) and not access.fixed
            ),
            self._stored: asdict(state),
        }

    def name(self, model: str, quantization: str | None, variant: Variant) -> Updates:
        """Show an opened run's model without loading it."""
        return {
            self.model: model,
            self.quantization: gr.update(**_only_scheme(quantization or "none")),
            self._adapters: _listed(variant.adapter or []),
            self._weight: 1,
            self._stored: asdict(PickerState(model, revision=variant.revision)),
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

    def _weights(self, values: Values) -> tuple[str | None, str | None]:
        return picked(values[self.model]), values[self.quantization]

    def _variant(self, values: Values) -> Variant:
        """Adapters belong to the model that they were chosen for."""
        if self.is_new_choice(values):
            return AS_SERVED
        names = map(str.strip, (values[self._adapters] or "").split(","))
        adapters = (Adapter.parse(name) for name in names if name not in ("", _NO_ADAPTER))
        scaled = [str(Adapter(name, round(weight * values[self._weight], 4))) for name, weight in adapters]
        return Variant(scaled, self._state(values).revision)


def _only_scheme(scheme: str) -> dict[str, Any]:
    """The other choices come with the model."""
    return {"value": scheme, "choices": list(dict.fromkeys(["none", scheme]))}


def _listed(adapters: Iterable[Any]) -> str:
    return ", ".join(map(str, adapters)) or _NO_ADAPTER
