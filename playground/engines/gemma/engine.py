"""DiffusionGemma on the masked engine, with a denoiser and samplers of its own."""

from dataclasses import replace
from typing import Any

from transformers import AutoConfig

from playground.devices.triton_support import triton_works
from playground.engines.base import GEMMA, ModelInfo, Request
from playground.engines.gemma.denoiser import GemmaDenoiser
from playground.engines.gemma.pictures import PictureReader
from playground.engines.masked.engine import MaskedEngine
from playground.engines.masked.families import Family
from playground.engines.text.prompts import EncodedPrompt
from playground.engines.text.resolver import TextResolver
from playground.engines.text.run import NO_TOKEN, Setup
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.sampling.canvas import Layout
from playground.sampling.loop import Sampler
from playground.sampling.renoising import TRAITS, EntropyBoundSampler, RenoisingModel, RenoisingSampler
from playground.sampling.tempering import kernel_failure
from playground.sampling.traits import SamplerTraits, SpecialIds
from playground.settings.text import CONSTRAINTS, constraint_in

_FAMILY = Family(GEMMA, lambda raw: AutoConfig.for_model(**raw), traits=TRAITS)
_CONTROLS = frozenset(
    {"length", "steps", "block_length", "temperature", "entropy_bound", "seed", "early_stop", "stop"}
    | {"canvas", "rule", "rule_options", *CONSTRAINTS}
)
# The authors' settings, for a checkpoint that is silent on them.
_USUAL: dict[str, Any] = {"max_denoising_steps": 48, "t_max": 0.8, "t_min": 0.4, "stability_threshold": 1}
_USUAL |= {"confidence_threshold": 0.005}
_USUAL_BOUND = 0.1
_THOUGHT, _END_OF_THOUGHT = "<|channel>thought\n", "<channel|>"


class GemmaEngine(MaskedEngine):
    max_batch = 8

    def __init__(
        self,
        info: ModelInfo,
        model: Any,
        denoiser: GemmaDenoiser,
        vocabulary: Vocabulary,
        stop_ids: tuple[int, ...],
        pictures: PictureReader | None,
    ) -> None:
        size, ids = model.config.text_config.vocab_size, SpecialIds(NO_TOKEN, stop_ids, barred=())
        head = model.lm_head.weight
        has_triton = triton_works(head.device)
        failure = kernel_failure(head.device, head.dtype) if has_triton else None
        info = replace(info.noting(failure), takes_pictures=bool(pictures))
        super().__init__(info, _FAMILY, denoiser, vocabulary, ids, size)
        stated = {
            name: value for name, value in model.generation_config.to_dict().items() if value is not None
        }
        authors: dict[str, Any] = _USUAL | stated
        ends = authors.get("eos_token_id", [])
        self._pictures = pictures
        self._renoising = RenoisingModel(
            vocabulary_size=size,
            expected_embeddings=denoiser.expected_embeddings,
            draws_in_sequence=info.device == "cpu",
            logit_cap=model.final_logit_softcapping,
            has_kernel=has_triton and not failure,
            hottest=authors["t_max"],
            coldest=authors["t_min"],
            stable_passes=authors["stability_threshold"],
            sure_entropy=authors["confidence_threshold"],
            ends=tuple(ends) if isinstance(ends, list) else (ends,),
            padding=authors.get("pad_token_id"),
        )
        defaults = {
            "length": model.config.canvas_length,
            "block_length": model.config.canvas_length,
            "temperature": authors["t_max"],
            "entropy_bound": getattr(model.generation_config.sampler_config, "entropy_bound", _USUAL_BOUND),
        }
        resolver = TextResolver(_CONTROLS, defaults, steps_per_block=authors["max_denoising_steps"])
        self.resolver = self._with_thinking(resolver)

    def _encode(self, request: Request) -> EncodedPrompt:
        prompt, settings = super()._encode(request), request.settings
        is_steered = "canvas" in settings or constraint_in(settings)
        if is_steered and prompt.opens_a_turn and not settings.get("thinking"):
            prompt = self._past_the_thought(prompt)
        return self._pictures.expand(prompt) if self._pictures else prompt

    def _past_the_thought(self, prompt: EncodedPrompt) -> EncodedPrompt:
        """The model begins each answer with a thought, if only an empty one. A canvas has no room for it."""
        if prompt.text.endswith(_END_OF_THOUGHT) or len(self._vocabulary.encode(_END_OF_THOUGHT)) > 1:
            return prompt
        empty = _THOUGHT + _END_OF_THOUGHT
        return replace(
            prompt, text=prompt.text + empty, tokens=prompt.tokens + self._vocabulary.encode(empty)
        )

    def _new_sampler(self, layout: Layout, setup: Setup, traits: SamplerTraits) -> Sampler:
        settings, pictures = setup.settings, setup.prompt.model_inputs
        if setup.guide or settings.rule != "off":
            return RenoisingSampler(layout, settings, self._ids, self._renoising, pictures, setup.guide)
        if settings.entropy_bound == "off":
            cause = f"Without a rule, {self.info.name} accepts tokens by entropy_bound alone"
            raise PlaygroundError(f"{cause}. Set it to a number from 0 to 100.", "entropy_bound")
        return EntropyBoundSampler(layout, settings, self._ids, self._renoising, pictures)

    def _log_likelihood(self, setup: Setup, tokens: list[int], samples: int, seed: int) -> float:
        raise PlaygroundError(
            f"{self.info.name} cannot score a text: it has no mask to hide it with.", "model"
        )
