"""The families of masked text models, one row each."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from torch import Tensor
from transformers import PreTrainedConfig

from playground.engines.base import STOCK_FAMILIES
from playground.engines.masked import configs
from playground.errors import PlaygroundError
from playground.models.clues import Clues
from playground.sampling.quotas import even_split, rounded_split, timestep_split
from playground.sampling.traits import SamplerTraits, SpecialIds


@dataclass(frozen=True)
class Family:
    name: str
    stock_config: Callable[[configs.RawConfig], PreTrainedConfig]
    head: Literal["causal", "masked"] = "causal"  # which kind of stock class holds it
    tensor_names: Mapping[str, str] = field(default_factory=dict)
    split_tensors: Callable[[Mapping[str, Tensor], PreTrainedConfig], dict[str, Tensor]] | None = None
    tokenizer_class: str = "PreTrainedTokenizerFast"
    mask_token: str | None = None  # where neither the config nor the tokenizer declares it
    stop_tokens: tuple[str, ...] = ()  # beside the declared end tokens
    stop_strings: tuple[str, ...] = ()
    writes_special_tokens: bool = True
    thinks: bool = False
    needs_bos: bool = False  # before raw text, although its tokenizer adds none
    chat_template: str | None = None  # where the tokenizer has none
    traits: SamplerTraits = field(default_factory=SamplerTraits)
    # Unless they are set here, there is one block, and one step for each token.
    defaults: Mapping[str, Any] = field(default_factory=lambda: {"block_length": 32})
    canvas_defaults: Mapping[str, Any] = field(default_factory=dict)
    fast: Mapping[str, Any] = field(default_factory=lambda: {"cache": "dual", "threshold": 0.9})
    opens_on_fast: bool = True  # where the fast preset is known to keep the text readable
    steps_for_whole_blocks: bool = False  # a canvas shorter than a block still gets a block's steps

    def special_ids(self, mask: int, stops: Iterable[int], markers: Iterable[int], size: int) -> SpecialIds:
        """`markers` are all the special tokens. Ids beyond the model's `size` logits are left out."""
        if self.writes_special_tokens:
            return SpecialIds(mask, tuple(token for token in stops if token < size), barred=(mask,))
        return SpecialIds(mask, (), barred=tuple(token for token in markers if token < size))


_TAGGED_TURNS = (
    "{% set tags = {'system': 'SYS', 'user': 'Question', 'assistant': 'Answer'} %}"
    "{% for message in messages %}{% set tag = tags[message.role] %}"
    "{{ '[' ~ tag ~ ']\n' ~ message.content | trim ~ '\n[/' ~ tag ~ ']\n\n' }}"
    "{% endfor %}{{ '[Answer]\n' }}"
)

_DREAM = Family(
    "dream",
    configs.qwen2,
    tokenizer_class="Qwen2Tokenizer",
    stop_tokens=("<|im_end|>", "<|endoftext|>", "<|dlm_pad|>"),
    needs_bos=True,
    traits=SamplerTraits(timestep_split, even_split, shifted=True, scores_filtered=True, top_p_first=True),
    defaults={"length": 256, "order": "entropy", "temperature": 0.2, "top_p": 0.95},
    # Dream scores after temperature and top-p, where nearly every token would pass a threshold.
    fast={
        "cache": "dual",
        "threshold": 0.9,
        "block_length": 32,
        "order": "confidence",
        "temperature": 0.0,
        "top_p": 1.0,
    },
)

_MDLM = Family(
    "mdlm",
    configs.converted_qwen,
    tokenizer_class="Qwen2Tokenizer",
    mask_token="<|mask|>",
    stop_tokens=("<|im_end|>", "<|endoftext|>"),
    traits=SamplerTraits(rounded_split),
)

_BLOCKS_FROM_START = SamplerTraits(block_causal=True, grid_includes_prompt=True, scores_filtered=True)

_LLADA2 = Family(
    "llada2",
    configs.llada2,
    split_tensors=configs.llada2_tensors,
    mask_token="<|mask|>",
    stop_tokens=("<|role_end|>",),
    traits=replace(_BLOCKS_FROM_START, can_edit=True),
    defaults={"block_length": 32, "threshold": 0.95},
    fast={"threshold": 0.85},
    opens_on_fast=False,
)

FAMILIES = {
    family.name: family
    for family in (
        Family("llada", configs.llada, tensor_names=configs.LLADA_TENSOR_NAMES, stop_tokens=("<|eot_id|>",)),
        Family("llada-moe", configs.llada_moe, mask_token="<|mask|>", stop_tokens=("<|role_end|>",)),
        _DREAM,
        replace(_DREAM, name="dream-coder", defaults={**_DREAM.defaults, "temperature": 0.1}),
        replace(_DREAM, name="diffucoder", defaults={**_DREAM.defaults, "temperature": 0.4}),
        _MDLM,
        replace(
            _MDLM,
            name="bd3lm",
            traits=SamplerTraits(rounded_split, block_causal=True),
            fast={"threshold": 0.9},
        ),
        Family(
            "sdar",
            configs.qwen3,
            tokenizer_class="Qwen2Tokenizer",
            stop_tokens=("<|im_end|>", "<|endoftext|>"),
            thinks=True,
            traits=_BLOCKS_FROM_START,
            defaults={"block_length": 4, "threshold": 0.85, "temperature": 1.0},
            fast={"threshold": 0.75},
            opens_on_fast=False,
        ),
        _LLADA2,
        replace(
            _LLADA2,
            name="llada2.1",
            defaults={**_LLADA2.defaults, "edit_threshold": 0.9},
            fast={"threshold": 0.7, "edit_threshold": 0.5},
        ),
        Family(
            "nemotron-diffusion",
            configs.nemotron,
            tensor_names={r"^encoder\.": "model.", r"^diffusion_head\.": "lm_head."},
            stop_tokens=("<|im_end|>",),
            traits=SamplerTraits(block_causal=True, causal_prefix=True, opener="drawn"),
            defaults={"block_length": 32, "threshold": 0.9},
            fast={"threshold": 0.7},
            opens_on_fast=False,
        ),
        Family(
            "fast-dllm-v2",
            configs.qwen2,
            tokenizer_class="Qwen2Tokenizer",
            mask_token="|<MASK>|",
            stop_tokens=("<|im_end|>",),
            traits=replace(
                _BLOCKS_FROM_START,
                shifted=True,
                opener="greedy",
                filters_when_greedy=False,
                strict_threshold=True,
            ),
            defaults={"block_length": 32, "sub_block_length": 8, "threshold": 0.9, "top_p": 0.95},
            fast={"threshold": 0.7},
            opens_on_fast=False,
            steps_for_whole_blocks=True,
        ),
        Family(
            "modernbert-chat",
            configs.masked_lm,
            head="masked",
            stop_strings=("\n[/Answer]", "[/Answer]"),
            chat_template=_TAGGED_TURNS,
            traits=SamplerTraits(rounded_split),
        ),
        # Short blocks keep a masked LM near what it was trained on.
        Family(
            "masked-lm",
            configs.masked_lm,
            head="masked",
            tokenizer_class="AutoTokenizer",
            writes_special_tokens=False,
            traits=SamplerTraits(penalty_memory=(48, 4)),
            defaults={"length": 32, "block_length": 8, "temperature": 0.6, "top_k": 20},
            canvas_defaults={"block_length": 32, "temperature": 0.0, "frequency_penalty": 0.0},
        ),
    )
}

ACCEPTED = ", ".join([*FAMILIES, *STOCK_FAMILIES])

# These never learnt to write. The masks ahead keep them from ending the text, and the penalty keeps them out
# of loops. Both would spoil a model that has been tuned for diffusion, so no other name gets them.
_PLAIN_MASKED_LMS = r"(?m)^(modernbert|roberta|bert)-(base|large)(-(un)?cased)?$"
_WRITING_AIDS = {"lookahead": 24, "frequency_penalty": 1.0}


def with_writing_aids(family: Family, title: str) -> Family:
    """`title` is the model's own name, without its owner or the folders above it."""
    if family.name == "masked-lm" and Clues(title).title_has(_PLAIN_MASKED_LMS):
        return replace(family, defaults={**family.defaults, **_WRITING_AIDS})
    return family


def named(name: str) -> Family:
    if name not in FAMILIES:
        raise PlaygroundError(f"family must be one of {ACCEPTED}; got {name!r}.", "family")
    return FAMILIES[name]
