"""A checkpoint gets its own family or a refusal, and never another's."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import playground
from playground import PlaygroundError
from playground.settings.loading import LoadOptions
from tests.support.loaders import loader_for
from tests.support.oracle import ORACLE, error_of

BD3LM, LLADA2 = "a2d-qwen3-bd3lm", "llada2-moe"
QWEN3 = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "auto_map": None}


@pytest.fixture
def copy(tmp_path_factory):
    """In a folder that is not named after the test. Without weights, as a model is before its download."""

    def copy(source, path, changes=None, weights=False):
        ignore = None if weights else shutil.ignore_patterns("*.safetensors", "expected.json")
        folder = shutil.copytree(ORACLE / source, tmp_path_factory.mktemp("x") / path, ignore=ignore)
        config = json.loads((folder / "config.json").read_text()) | (changes or {})
        (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))
        return folder

    return copy


def family_of(folder, **options):
    family = loader_for(str(folder), LoadOptions(**options))._family
    return getattr(family, "name", family)


@pytest.mark.parametrize(
    ("source", "path", "changes", "family"),
    [
        (BD3LM, "bd3lm/recipes/checkpoint-final", {}, "bd3lm"),
        (BD3LM, "bd3lm/Qwen3-mdlm", {}, "mdlm"),
        (BD3LM, "BD3LM/tuned", {"_name_or_path": "Qwen3-mdlm"}, "bd3lm"),
        (BD3LM, "tuned", {"_name_or_path": "dllm-hub/Qwen3-0.6B-diffusion-bd3lm-v0.1"}, "bd3lm"),
        (LLADA2, "llada2/models--inclusionAI--LLaDA2.1-mini/snapshots/0a1b", {}, "llada2.1"),
        (LLADA2, "python3.12.1/LLaDA2.0-mini/checkpoint-21", {}, "llada2"),
        (LLADA2, "mini-2.1", {}, "llada2.1"),
        (LLADA2, "tuned", {"model_type": "llada21_moe"}, "llada2.1"),
        ("llada", "tuned", {"model_type": "fastdllm_llada"}, "llada"),
        ("dream", "models--apple--DiffuCoder-7B-cpGRPO/snapshots/0a1b", {}, "diffucoder"),
        ("dream", "Dream-Coder-v0-Instruct-7B/checkpoint-5", {}, "dream-coder"),
        ("dream", "coder/encoder", {}, "dream"),
        ("modernbert", "ModernBERT-base-chat-v0.1/checkpoint-5", {}, "modernbert-chat"),
        (BD3LM, "plain", QWEN3 | {"auto_map": {"AutoModel": "copy.Qwen3Model"}}, "autoregressive"),
    ],
)
def test_the_whole_path_and_the_files_decide(copy, source, path, changes, family):
    assert family_of(copy(source, path, changes)) == family


def test_a_link_a_relative_path_and_the_trainers_arguments_tell_too(copy, monkeypatch):
    folder = copy(BD3LM, "bd3lm/x")
    (link := folder.parents[1] / "latest").symlink_to(folder)
    monkeypatch.chdir(folder)
    assert family_of(link) == family_of(".") == "bd3lm"
    moved = copy(BD3LM, "moved")
    torch.save({"output_dir": "runs/bd3lm/recipes"}, moved / "training_args.bin")
    assert family_of(moved) == "bd3lm"


@pytest.mark.parametrize(
    ("source", "path", "changes", "message"),
    [
        (BD3LM, "tuned", {}, "--family mdlm or --family bd3lm"),
        (BD3LM, "mdlm/bd3lm/final", {}, "point to mdlm and bd3lm"),
        (LLADA2, "LLaDA2.2-tiny", {"expert_capacity": 4, "block_size": 8}, "expert_capacity"),
        (LLADA2, "tuned", {"model_type": "llada21_moe", "split_token_id": 4}, "split_token_id"),
        (LLADA2, "LLaDA2.2-mini/final", {}, "looks like LLaDA2.2"),
        ("llada", "tuned", {"model_type": "illada", "architectures": ["ILLaDAForCausalLM"]}, "is iLLaDA"),
        ("dream", "DreamReasoner-8B", {}, "looks like DreamReasoner"),
        ("dream", "tuned", {"block_size": 32}, "looks like DreamReasoner"),
        (BD3LM, "x", QWEN3 | {"architectures": ["StableDiffcoderForCausalLM"]}, "like Stable-DiffCoder"),
        (BD3LM, "Stable-DiffCoder-8B", QWEN3, "like Stable-DiffCoder"),
        (BD3LM, "x", QWEN3 | {"auto_map": {"AutoModelForCausalLM": "tiny.Tiny"}}, r"own code \(Tiny\)"),
        (BD3LM, "x", QWEN3 | {"mask_token_id": 5}, "declares a mask token"),
    ],
)
def test_what_is_unclear_or_only_alike_is_refused_without_its_weights(copy, source, path, changes, message):
    with pytest.raises(PlaygroundError, match=message):
        family_of(copy(source, path, changes))


def test_family_overrides_names_and_never_a_config_that_would_compute_something_else(copy):
    assert family_of(copy(BD3LM, "tuned"), family="bd3lm") == "bd3lm"
    assert family_of(copy(BD3LM, "x", QWEN3 | {"mask_token_id": 5}), family="autoregressive")
    with pytest.raises(PlaygroundError, match="expert_capacity"):
        family_of(copy(LLADA2, "x", {"expert_capacity": 4}), family="llada2")


@pytest.mark.parametrize("source", ["llada", "llada-moe", LLADA2, "sdar"])
def test_a_config_saved_again_with_rope_parameters_gives_the_same_logits(copy, source):
    config = json.loads((ORACLE / source / "config.json").read_text())
    moved = {key: config[key] for key in ("rope_theta", "partial_rotary_factor") if key in config}
    changes = dict.fromkeys(moved) | {"rope_parameters": {"rope_type": "default", **moved}}
    assert error_of(playground.load(copy(source, source, changes, weights=True)), source) < 1e-4


def test_the_authors_trainers_layout_loads_and_asks_for_the_version(copy):
    folder = copy(LLADA2, "tuned", {"model_type": "llada2_moe_veomni"}, weights=True)
    tensors = load_file(ORACLE / LLADA2 / "model.safetensors")
    for kind in ("gate_proj", "up_proj", "down_proj"):
        experts = [tensors.pop(f"model.layers.1.mlp.experts.{n}.{kind}.weight") for n in range(16)]
        tensors[f"model.layers.1.mlp.experts.{kind}"] = torch.stack(experts)
    save_file(tensors, folder / "model.safetensors")
    engine = playground.load(folder)
    assert error_of(engine, LLADA2) < 1e-4
    assert "--family llada2.1" in engine.info.notice


@pytest.mark.parametrize(
    ("path", "is_trained", "aids"),
    [
        ("ModernBERT-base", False, (24, 1)),
        ("models--answerdotai--ModernBERT-large/snapshots/0a1b", False, (24, 1)),
        ("ModernBERT-base", True, ("off", 0)),
        ("ModernBERT-base/checkpoint-500", False, ("off", 0)),
        ("diffusion-roberta-base", False, ("off", 0)),
        ("ModernBERT-base-diffusion", False, ("off", 0)),
    ],
)
def test_only_a_published_masked_lm_gets_lookahead_and_the_penalty(copy, path, is_trained, aids):
    folder = copy("modernbert", path, {"_name_or_path": "answerdotai/ModernBERT-base"}, weights=True)
    (folder / "chat_template.jinja").unlink()
    if is_trained:
        torch.save({}, folder / "training_args.bin")
    settings = playground.load(folder).resolve({})
    assert (settings["lookahead"], settings["frequency_penalty"]) == aids


def test_a_block_length_in_the_name_is_found_in_the_hubs_cache(copy):
    folder = copy("sdar", "models--JetLM--SDAR-4B-Chat-b32/snapshots/0a1b", weights=True)
    assert playground.load(folder).resolve({})["block_length"] == 32
