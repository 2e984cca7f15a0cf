"""The settings in the graph that ComfyUI saves in a picture."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from playground.errors import PlaygroundError
from playground.settings.description import checked
from playground.settings.images import KARRAS, ImageSettings
from playground.traces.a1111 import Parameters

KEY = "prompt"
_LONGEST, _MOST_LINKS = 1_000_000, 50
_SAMPLERS = ("KSampler", "KSamplerAdvanced", "SamplerCustom", "SamplerCustomAdvanced")
_PARTS_OF_A_SAMPLER = ("noise", "guider", "sampler", "sigmas", "latent_image")
_NUMBERS = {
    **dict.fromkeys(("seed", "noise_seed"), "seed"),
    **{"steps": "steps", "cfg": "guidance_scale", "width": "width", "height": "height"},
}
_SCHEDULERS = {
    **{name: name for name in ("ddim", "ddpm", "euler", "lcm")},
    **{"euler_ancestral": "euler_a", "dpmpp_2m": "dpm++", "uni_pc": "unipc", "uni_pc_bh2": "unipc"},
    **dict.fromkeys(("dpmpp_2m_sde", "dpmpp_2m_sde_gpu"), "dpm++_sde"),
}
_FILES = {"ckpt_name": "Model", "unet_name": "Model", "lora_name": "LoRA", "control_net_name": "ControlNet"}

Graph = Mapping[str, Mapping[str, Any]]  # each node's inputs, by its id


def read(text: Any) -> Parameters | None:
    """Those of the first sampler, which is the one that starts from an empty picture. None without one."""
    if not isinstance(text, str) or len(text) > _LONGEST:
        return None
    try:
        nodes = json.loads(text)
        graph = {key: dict(node["inputs"]) for key, node in nodes.items()}
        kinds = {key: str(node.get("class_type")) for key, node in nodes.items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
    samplers = [graph[key] for key in graph if kinds[key] in _SAMPLERS]
    if not samplers:
        return None
    sampler = next(
        (one for one in samplers if "width" in _linked(graph, one.get("latent_image"))), samplers[0]
    )
    inputs = {k: v for part in _PARTS_OF_A_SAMPLER for k, v in _linked(graph, sampler.get(part)).items()}
    inputs |= sampler
    settings: dict[str, Any] = {}
    rest = [f"{len(samplers) - 1} more samplers"] if samplers[1:] else []

    def take(label: str, name: str, value: Any) -> None:
        try:
            settings[name] = checked(ImageSettings, {name: value})[name]
        except (PlaygroundError, KeyError):
            rest.append(f"{label}: {_value(graph, inputs.get(label, value))!s:.60}")

    for label, name in _NUMBERS.items():
        if label in inputs:
            take(label, name, _value(graph, inputs[label]))
    emptied = [graph[key] for key in graph if kinds[key] == "ConditioningZeroOut"]
    for name, link in (
        ("prompt", inputs.get("positive", inputs.get("conditioning"))),
        ("negative_prompt", inputs.get("negative")),
    ):
        settings[name] = ""
        for node in _upstream(graph, link):
            if node in emptied:
                break
            if "guidance" in node and name == "prompt" and settings.get("guidance_scale", 1) == 1:
                take("guidance", "guidance_scale", _value(graph, node["guidance"]))  # FLUX's own
            if words := [_value(graph, node[key]) for key in ("t5xxl", "text_g", "text") if key in node]:
                settings[name] = words[0] if isinstance(words[0], str) else ""
                rest += (
                    []
                    if isinstance(words[0], str)
                    else [f"The {name.replace('_', ' ')}, which a node computes"]
                )
                break
    take("sampler_name", "scheduler", _SCHEDULERS.get(str(_value(graph, inputs.get("sampler_name")))))
    spacing = _value(graph, inputs.get("scheduler", "normal"))
    if spacing == "karras":
        take("scheduler", "scheduler", settings.get("scheduler", "") + KARRAS)
    elif spacing not in ("normal", "simple"):
        rest.append(f"scheduler: {spacing!s:.60}")
    rest += [f"denoise: {inputs['denoise']!s:.20}"] if inputs.get("denoise", 1) != 1 else []
    rest += [
        f"{_FILES[key]}: {value!s:.60}"
        for node in graph.values()
        for key, value in node.items()
        if key in _FILES
    ]
    return Parameters(settings, rest[:20])


def _linked(graph: Graph, value: Any) -> Mapping[str, Any]:
    """A link is a node's id with the number of one of its outputs."""
    with suppress(TypeError, LookupError):
        return graph[str(value[0])] if isinstance(value, list) else {}
    return {}


def _upstream(graph: Graph, link: Any) -> Iterator[Mapping[str, Any]]:
    """The nodes that a conditioning has passed through. One with two outputs has the negative second."""
    for _ in range(_MOST_LINKS):
        if not (node := _linked(graph, link)):
            return
        yield node
        link = node.get("conditioning") or node.get("negative" if link[1:] == [1] else "positive")


def _value(graph: Graph, value: Any) -> Any:
    """A number or a text may come from a node that only holds it."""
    held = list(_linked(graph, value).values())
    return held[0] if len(held) == 1 else value
