"""Each text model in the list is recognised and sized from a config of its published form, under its name."""

import json
import shutil

import pytest

import playground
from playground.models.catalogue import KNOWN_MODELS, SUDOKU
from playground.settings.loading import LoadOptions
from tests.support.gemma import GEMMA_PARAMETERS, full_size_config
from tests.support.loaders import loader_for
from tests.support.oracle import ORACLE, tiny


def sizes(vocabulary, width, inner, layers, heads, key_heads, **more):
    names = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    shape = dict(zip(names, (vocabulary, width, inner, layers, heads), strict=True))
    return shape | {"num_key_value_heads": key_heads, "tie_word_embeddings": False} | more


TIED = {"tie_word_embeddings": True}
LLADA = {"embedding_size": 126464, "d_model": 4096, "mlp_hidden_size": 12288, "n_layers": 32}
LLADA |= {"n_heads": 32, "n_kv_heads": 32}
QWEN_7B = sizes(152064, 3584, 18944, 28, 28, 4)
SMALL_QWEN = sizes(151936, 1024, 3072, 28, 16, 8, head_dim=128, **TIED)
LLADA2 = sizes(157184, 2048, 5120, 20, 16, 4, head_dim=128, num_experts=256, moe_intermediate_size=512)
BASE, LARGE = sizes(50368, 768, 1152, 22, 12, 12, **TIED), sizes(50368, 1024, 2624, 28, 16, 16, **TIED)
ROBERTA = {"model_type": "roberta", "architectures": ["RobertaForMaskedLM"], "type_vocab_size": 1}
SMOL = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}

# The tiny checkpoint whose config has the same keys, and the published sizes.
FORMS = {
    "LLaDA-8B-Instruct": ("llada", LLADA),
    "LLaDA-1.5": ("llada", LLADA),
    "LLaDA-MoE-7B-A1B-Instruct": (
        "llada-moe",
        sizes(157184, 2048, None, 16, 16, 16, num_experts=64, expert_intermediate_size=1024),
    ),
    "Dream-v0-Instruct-7B": ("dream", QWEN_7B),
    "Dream-Coder-v0-Instruct-7B": ("dream", QWEN_7B),
    "DiffuCoder-7B-cpGRPO": ("dream", QWEN_7B),
    "Qwen3-0.6B-diffusion-mdlm-v0.1": ("a2d-qwen3-mdlm", SMALL_QWEN),
    "Qwen3-0.6B-diffusion-bd3lm-v0.1": ("a2d-qwen3-bd3lm", SMALL_QWEN),
    "SDAR-1.7B-Chat": ("sdar", sizes(151936, 2048, 6144, 28, 16, 8, head_dim=128)),
    "LLaDA2.0-mini": ("llada2-moe", LLADA2),
    "LLaDA2.1-mini": ("llada2-moe", LLADA2),
    "Nemotron-Labs-Diffusion-3B": ("nemotron-diffusion", sizes(131072, 3072, 9216, 26, 32, 8, head_dim=128)),
    "Nemotron-Labs-Diffusion-8B": ("nemotron-diffusion", sizes(131072, 4096, 14336, 34, 32, 8, head_dim=128)),
    "Nemotron-Labs-Diffusion-14B": (
        "nemotron-diffusion",
        sizes(131072, 5120, 16384, 40, 32, 8, head_dim=128),
    ),
    "Fast_dLLM_v2_1.5B": ("fast-dllm-v2", sizes(151936, 1536, 8960, 28, 12, 2, **TIED)),
    "Fast_dLLM_v2_7B": ("fast-dllm-v2", QWEN_7B),
    "ModernBERT-base": ("modernbert", BASE),
    "ModernBERT-large": ("modernbert", LARGE),
    "ModernBERT-base-chat-v0.1": ("modernbert", BASE),
    "ModernBERT-large-chat-v0.1": ("modernbert", LARGE),
    "roberta-base": (None, sizes(50265, 768, 3072, 12, 12, 12, **TIED, **ROBERTA)),
    "SmolLM2-135M-Instruct": (None, sizes(49152, 576, 1536, 30, 9, 3, **TIED, **SMOL)),
    "diffusiongemma-26B-A4B-it": (None, full_size_config()),
}
LISTED = {model.name.partition("/")[2]: model for model in KNOWN_MODELS if model is not SUDOKU}


@pytest.mark.parametrize("title", LISTED)
def test_a_listed_model_gets_its_family_and_size_from_its_config_alone(title, hub, tmp_path):
    model, (like, published) = LISTED[title], FORMS[title]
    config = json.loads((ORACLE / like / "config.json").read_text()) if like else {}
    (folder := tmp_path / "repository").mkdir()
    (folder / "config.json").write_text(json.dumps(config | published))
    hub.folders[model.name] = folder
    loader = loader_for(model.name, LoadOptions(device="cpu", dtype="bfloat16"))
    assert getattr(loader._family, "name", loader._family) == model.family
    assert loader.bytes_needed == pytest.approx(2 * model.parameters, rel=0.04)
    assert model.family != "diffusion-gemma" or loader.bytes_needed == 2 * GEMMA_PARAMETERS


def test_nemotrons_adapter_for_drafts_and_its_code_are_left_alone(hub, tmp_path):
    folder = hub.folders["test/nemotron"] = shutil.copytree(ORACLE / "nemotron-diffusion", tmp_path / "n")
    (folder / "linear_spec_lora").mkdir()
    spare = [
        "linear_spec_lora/adapter_config.json",
        "linear_spec_lora/adapter_model.safetensors",
        "modeling.py",
    ]
    for name in spare:
        (folder / name).write_text("{}")
    engine, settings = playground.load("test/nemotron", device="cpu"), {"length": 4, "seed": 0}
    assert (
        engine.generate("Hi", **settings).text == tiny("nemotron-diffusion").generate("Hi", **settings).text
    )
    assert set(spare).isdisjoint(hub.downloads)
