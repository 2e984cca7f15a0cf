"""Which family a checkpoint belongs to. One that only looks like a family is refused."""

from collections.abc import Mapping
from typing import NamedTuple

import transformers

from playground.engines.masked import configs
from playground.engines.masked.families import ACCEPTED, FAMILIES, Family
from playground.errors import PlaygroundError
from playground.models.clues import Clues

# The model types that need no clue. Some are written only by the authors' trainers.
_BY_TYPE = {
    "sdar": "sdar",
    "llada21_moe": "llada2.1",
    "nemotron_labs_diffusion": "nemotron-diffusion",
    "fast_dllm_qwen": "fast-dllm-v2",
}
_CONVERTED_QWENS = {"mdlm": "mdlm", "bd3lm": "bd3[-_]?lm"}
_DREAMS = {
    "dream": r"dream[-_ ]?v0",
    "dream-coder": r"dream[-_ ]?coder",
    "diffucoder": r"diffu[-_ ]?coder",
    "DreamReasoner": r"dream[-_ ]?reasoner",
}
_LLADA2S = {
    "llada2": r"llada[-_ ]?2(?:[._]0|(?![._]?\d))",
    "llada2.1": r"llada[-_ ]?2[._]?1(?![\db])",
    "LLaDA2.2": r"llada[-_ ]?2[._]?2(?![\db])",
}
_MODERNBERTS = {"modernbert-chat": r"modernbert[^/\\\n]*chat", "masked-lm": r"(?m)modernbert-(base|large)$"}
_STABLE_DIFFCODER = r"stable[-_ ]?diffcoder"
_LOOK_ALIKES = {
    "DreamReasoner": "it is block-causal, and has other layers than Dream",
    "LLaDA2.2": "it routes its experts by block, and its sampler moves text",
    "Stable-DiffCoder": "it is a block-diffusion model in Llama's files",
}


class Detected(NamedTuple):
    family: Family
    notice: str | None = None  # where it is a guess, which affects only the default settings


def detect(raw: configs.RawConfig, model: str, clues: Clues) -> Detected:
    kind = str(raw.get("model_type", "")).lower()
    if kind in _BY_TYPE:
        return Detected(FAMILIES[_BY_TYPE[kind]])
    if kind in ("llada", "lladamoe", "fastdllm_llada"):
        return Detected(FAMILIES["llada-moe" if "num_experts" in raw else "llada"])
    if kind == "illada":
        cause = f"{model} is iLLaDA, which does not run here: it has not been checked against its own code"
        raise PlaygroundError(f"{cause}. Use GSAI-ML/LLaDA-8B-Instruct or GSAI-ML/LLaDA-1.5.", "model")
    if kind == "dream":
        return Detected(_dream(raw, model, clues))
    if kind in ("a2d-qwen2", "a2d-qwen3"):
        name = _named(model, clues, _CONVERTED_QWENS)
        if name is None:  # their attention differs, and the wrong one writes nonsense
            raise _undecided(model, "Neither its path nor its files say which", list(_CONVERTED_QWENS))
        return Detected(FAMILIES[name])
    if kind in ("llada2_moe", "llada2_moe_veomni"):
        return _llada2(raw, model, clues)
    if kind == "modernbert" and (clues.title_has("chat") or clues.named(_MODERNBERTS) == ["modernbert-chat"]):
        return Detected(FAMILIES["modernbert-chat"])
    if _is_masked_lm(raw):
        return Detected(FAMILIES["masked-lm"])
    what = (raw.get("architectures") or [kind or "unnamed architecture"])[0]
    raise PlaygroundError(
        f"{model} ({what}) is not a diffusion model that runs here. Accepted: {ACCEPTED}.", "model"
    )


def check_is_autoregressive(raw: configs.RawConfig, model: str, clues: Clues) -> None:
    """A diffusion model may declare a stock type, and would then load cleanly and write nonsense."""
    code = [
        str(path) for role, path in (raw.get("auto_map") or {}).items() if str(role).startswith("AutoModel")
    ]
    classes = [*map(str, raw.get("architectures") or ()), *(path.rpartition(".")[2] for path in code)]
    if any(c.title_has(_STABLE_DIFFCODER) for c in (clues, Clues(" ".join(classes + code)))):
        raise _look_alike(model, "Stable-DiffCoder")
    cure = "If it is an ordinary causal LM, pass --family autoregressive."
    if code and (own := [name for name in classes if name not in dir(transformers)]):
        cause = f"{model} needs its own code ({own[0]:.80}), which is never run here"
        raise PlaygroundError(f"{cause}, so it may not be autoregressive. {cure}", "family")
    if raw.get("mask_token_id") is not None and not configs.has_masked_lm_class(raw):
        cause = f"{model} declares a mask token, so it may be a diffusion model"
        raise PlaygroundError(f"{cause}. Name its family with --family: {ACCEPTED}.", "family")


def _dream(raw: configs.RawConfig, model: str, clues: Clues) -> Family:
    if raw.get("block_size") is not None:
        raise _look_alike(model, "DreamReasoner")
    renamed_coder = clues.title_has(r"(?<!en)(?<!de)coder") and not Clues(clues.title).named(_DREAMS)
    return FAMILIES["dream-coder" if renamed_coder else _named(model, clues, _DREAMS) or "dream"]


def _llada2(raw: configs.RawConfig, model: str, clues: Clues) -> Detected:
    configs.check_not_llada22(raw)  # first, since the config's keys are surer than any name
    renamed = clues.title_has(r"(?<![\d.])2\.1(?!\d)")
    if name := "llada2.1" if renamed else _named(model, clues, _LLADA2S):
        return Detected(FAMILIES[name])
    # The two compute the same logits.
    cause = f"Nothing says whether {model} is LLaDA2.0 or 2.1, so it does not edit tokens by default"
    return Detected(FAMILIES["llada2"], f"{cause}. Pass --family llada2 or --family llada2.1.")


def _named(model: str, clues: Clues, patterns: Mapping[str, str]) -> str | None:
    found = clues.named(patterns)
    if len(found) > 1:
        raise _undecided(model, f"Its names point to {' and '.join(found)}", found)
    if found and found[0] in _LOOK_ALIKES:
        raise _look_alike(model, found[0])
    return found[0] if found else None


def _undecided(model: str, cause: str, candidates: list[str]) -> PlaygroundError:
    flags = " or ".join(f"--family {name}" for name in candidates if name in FAMILIES)
    return PlaygroundError(
        f"The family of {model} cannot be told. {cause}. Pass {flags} (in Python, family=).", "family"
    )


def _look_alike(model: str, name: str) -> PlaygroundError:
    return PlaygroundError(
        f"{model} looks like {name}, which does not run here: {_LOOK_ALIKES[name]}, "
        "so it needs its own code. Choose another model, or pass --family if it is not one.",
        "model",
    )


def _is_masked_lm(raw: configs.RawConfig) -> bool:
    architectures = raw.get("architectures") or ["ForMaskedLM"]
    has_head = any(name.endswith(("ForMaskedLM", "ForPreTraining", "LMHeadModel")) for name in architectures)
    causal = raw.get("is_decoder") or raw.get("is_encoder_decoder") or raw.get("causal")
    return has_head and not causal and configs.has_masked_lm_class(raw)
