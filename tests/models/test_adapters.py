"""Adapters on text models, revisions, and checkpoints that are quantized already."""

import json

import peft
import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

import playground
from playground import PlaygroundError
from playground.sampling.denoiser import Query
from tests.support.adapters import QUERY, merged_by_hand, text_adapter
from tests.support.cli import run_cli
from tests.support.gemma import write_tiny_gemma
from tests.support.oracle import ORACLE, tiny

RUN = {"length": 8, "seed": 0, "temperature": 0}


def outcome(engine):
    cells = engine.generate([5, 6, 7], **RUN).frames[-1].cells
    return [cell.token_id for cell in cells], [cell.confidence for cell in cells]


def assert_same(engine, other):
    (tokens, confidences), (wanted, their_confidences) = outcome(engine), outcome(other)
    assert tokens == wanted
    assert confidences == pytest.approx(their_confidences, abs=1e-3)


@pytest.mark.parametrize(
    ("base", "layer", "weight", "quantization"),
    [
        ("dream", QUERY, 1, "none"),
        ("dream", QUERY, -0.5, "int8"),
        pytest.param("dream", QUERY, 0.5, "f16", marks=pytest.mark.slow),
        ("llada", "model.transformer.blocks.0.ff_out", 0.5, "none"),
        ("llada2-moe", "model.layers.0.attention.query_key_value", 1, "none"),
    ],
)
def test_it_is_merged_under_the_authors_names_before_quantizing(
    tmp_path, monkeypatch, base, layer, weight, quantization
):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "converted"))
    lora = text_adapter(tmp_path / "lora", base, layer)
    adapted = playground.load(ORACLE / base, adapter={lora: weight}, quantization=quantization)
    by_hand = merged_by_hand(tmp_path / base, base, lora, weight)
    assert_same(adapted, playground.load(by_hand, quantization=quantization))
    assert outcome(adapted) != outcome(tiny(base))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "config",
    [
        {"target_modules": "all-linear", "use_dora": True},
        {"target_modules": ["c_attn", "c_fc"], "use_rslora": True, "rank_pattern": {"c_fc": 3}},
        {"target_modules": ["wte", "c_proj", "lm_head"]},
        {"target_modules": ["lm_head"], "modules_to_save": ["ln_f"]},
    ],
)
def test_what_peft_saves_gives_pefts_own_logits(tmp_path, config):
    tokenizer = transformers.Qwen2Tokenizer.from_pretrained(ORACLE / "a2d-qwen3-mdlm")
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    base = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=320, **sizes))
    for part in (base, tokenizer):
        part.save_pretrained(tmp_path / "base")
    trained = peft.get_peft_model(base, peft.LoraConfig(r=2, lora_alpha=5, **config)).eval()
    for weight in trained.parameters():
        weight.data += 0.3 * torch.randn_like(weight) * weight.requires_grad
    trained.save_pretrained(tmp_path / "lora")
    ids = torch.tensor([[5, 6, 7]])
    engine = playground.load(tmp_path / "base", adapter=tmp_path / "lora", device="cpu")
    with torch.inference_mode():
        torch.testing.assert_close(engine._model(ids).logits, trained(ids).logits, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_diffusion_gemmas_encoder_and_decoder_keep_their_own_adapters(tmp_path):
    base = transformers.DiffusionGemmaForBlockDiffusion.from_pretrained(write_tiny_gemma(tmp_path / "base"))
    config = peft.LoraConfig(
        r=2, target_modules=r".*(language_model|decoder).*[qv]_proj", init_lora_weights=False
    )
    trained = peft.get_peft_model(base, config).eval()
    trained.save_pretrained(tmp_path / "lora")
    denoiser = playground.load(tmp_path / "lora", device="cpu")._denoiser
    ids = {"input_ids": torch.tensor([[5, 6, 7]]), "decoder_input_ids": torch.arange(20, 28)[None]}
    with torch.inference_mode():
        [logits] = denoiser.predict(
            [Query([5, 6, 7, *range(20, 28)], list(range(3, 11)), range(3, 11), {}, 1, 3)]
        )
        torch.testing.assert_close(logits, trained(**ids).logits[0], atol=1e-3, rtol=1e-3)
    model = denoiser._model
    assert model.generation_config.eos_token_id == base.generation_config.eos_token_id


def test_a_peft_folder_or_hub_id_named_as_the_model_loads_its_base(hub, tmp_path):
    lora = hub.folders["test/lora"] = text_adapter(tmp_path / "lora", base_model_name_or_path="test/dream")
    hub.folders["test/dream"] = ORACLE / "dream"
    wanted = playground.load(merged_by_hand(tmp_path / "dream", "dream", lora))
    for name in (str(lora), "test/lora"):
        engine = playground.load(name)
        assert (engine.info.name, engine.info.family) == (name, "dream")
        assert_same(engine, wanted)
    hub.requests.clear()
    assert_same(playground.load("test/lora", adapter="test/lora:0"), tiny("dream"))
    assert hub.requests == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("chat_template.jinja", "{{ messages[0].content }}"),
        ("tokenizer_config.json", '{"chat_template": "{{ messages[0].content }}"}'),
        (
            "tokenizer_config.json",
            '{"chat_template": [{"name": "default", "template": "{{ messages[0].content }}"}]}',
        ),
    ],
)
def test_an_adapters_chat_template_is_used(hub, tmp_path, file, text):
    hub.folders["test/lora"] = text_adapter(tmp_path / "lora")
    (tmp_path / "lora" / file).write_text(text)
    adapted = playground.load(ORACLE / "dream", adapter="test/lora").generate("a", **RUN)
    assert adapted.prompt_tokens == 1 < tiny("dream").generate("a", **RUN).prompt_tokens


@pytest.mark.slow
def test_convert_merges_an_adapter_and_a_converted_file_takes_none(tmp_path):
    lora, file = text_adapter(tmp_path / "lora"), tmp_path / "merged.gguf"
    assert run_cli("convert", lora, "--type", "f32", "--out", file).returncode == 0
    assert_same(playground.load(file), playground.load(lora))
    with pytest.raises(PlaygroundError, match=r"cannot be merged into .*GGUF"):
        playground.load(file, adapter=lora)


@pytest.mark.slow
def test_a_trace_records_the_adapter_and_is_forked_only_with_it(tmp_path):
    lora = text_adapter(tmp_path / "lora")
    engine = playground.load(ORACLE / "dream", adapter=f"{lora}:0.50")
    engine.generate("Hi", **RUN).save(tmp_path / "run.json")
    trace = playground.open_trace(tmp_path / "run.json")
    assert trace.made_with["adapter"] == [f"{lora}:0.5"]
    assert engine.fork(trace, step=2).text == trace.text
    with pytest.raises(PlaygroundError, match=r"made with the adapter .*lora:0\.5"):
        tiny("dream").fork(trace, step=2)


def test_bad_adapters_get_the_cause_and_the_cure(tmp_path):
    def changed(name, change):
        file = text_adapter(tmp_path / name) / "adapter_model.safetensors"
        save_file(change(load_file(file)), file)
        return file.parent

    cut = text_adapter(tmp_path / "cut") / "adapter_model.safetensors"
    cut.write_bytes(cut.read_bytes()[:300])
    (bare := text_adapter(tmp_path / "bare")).joinpath("adapter_config.json").unlink()
    for adapter, message in [
        (
            text_adapter(tmp_path / "a", "llada", "model.transformer.blocks.0.q_proj"),
            "has no model.*trained on, .*llada",
        ),
        (
            changed("b", lambda tensors: {k: t[:, :2].clone() for k, t in tensors.items()}),
            r"is \d+x2, and the model's",
        ),
        (changed("c", lambda tensors: {k: t / 0 for k, t in tensors.items()}), "NaN or infinity"),
        (changed("d", lambda tensors: dict([tensors.popitem()])), "lacks a matrix"),
        (text_adapter(tmp_path / "e", r=7), "gives the rank 7"),
        (text_adapter(tmp_path / "f", peft_type="IA3"), "only LoRA"),
        (text_adapter(tmp_path / "g", layer_replication=[[0, 1]]), "sets layer_replication"),
        (text_adapter(tmp_path / "i", init_lora_weights="corda"), "was refused by peft.*Merge it"),
        (cut.parent, "cut short or damaged.*Copy it again"),
        (bare, "has no adapter_config.json"),
        (ORACLE / "llada", "is a whole model"),
        (tmp_path / "absent", "The adapter .* is neither a folder nor a hub id"),
        (f"{bare}:40", "weight must be a number from -4 to 4"),
        ({bare: float("nan")}, "weight must be"),
        (ORACLE / "llada" / "config.json", "is not a .safetensors file"),
        (3, "adapter must be a folder"),
    ]:
        with pytest.raises(PlaygroundError, match=message):
            playground.load(ORACLE / "dream", adapter=adapter)
    with pytest.raises(PlaygroundError, match=r"is an adapter for base.*name a copy of that"):
        playground.load(text_adapter(tmp_path / "h", base_model_name_or_path="/gone/base"))
    with pytest.raises(PlaygroundError, match="Name that model too"):
        playground.load(adapter=bare)


def test_a_revision_is_fetched_recorded_and_cached(hub):
    hub.folders["test/model"], hub.folders["test/model@v1"] = ORACLE / "llada", ORACLE / "dream"
    latest, older = (playground.load("test/model", revision=revision).info for revision in (None, "v1"))
    assert (latest.family, older.family, older.requested_revision) == ("llada", "dream", "v1")
    hub.requests.clear()
    for revision in ("v1", older.revision):
        assert playground.load("test/model", revision=revision).info.family == "dream"
    assert hub.requests == []
    for name, revision, message in [
        ("test/model", "v2", "has no such revision"),
        ("test/model", "../v1", "revision must be"),
        (ORACLE / "llada", "v1", "has no revisions"),
    ]:
        with pytest.raises(PlaygroundError, match=message):
            playground.load(name, revision=revision)


@pytest.mark.parametrize(
    ("name", "card", "original"),
    [
        ("test/small-awq", "---\nbase_model:\n- owner/original\n---\n", "owner/original"),
        ("test/LLaDA-8B-Instruct-GPTQ", "No front matter", "GSAI-ML/LLaDA-8B-Instruct"),
        ("test/small-awq", "---\n[\n---\n", "the model that it was made from"),
    ],
)
def test_a_quantized_checkpoint_is_refused_with_the_id_to_use(hub, copy_of, name, card, original):
    folder = hub.folders[name] = copy_of("llada")
    config = json.loads((folder / "config.json").read_text()) | {
        "quantization_config": {"quant_method": "awq"}
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "README.md").write_text(card)
    with pytest.raises(PlaygroundError, match=rf"already quantized \(awq\).*Load {original},"):
        playground.load(name)
    assert "model.safetensors" not in hub.downloads


def test_doras_lengths_are_not_dropped_or_made_up_when_its_config_disagrees(tmp_path):
    with pytest.raises(PlaygroundError, match="use_dora is True"):
        playground.load(text_adapter(tmp_path / "lacking", use_dora=True))
    file = text_adapter(tmp_path / "spare") / "adapter_model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(tensors | {f"base_model.model.{QUERY}.lora_magnitude_vector": torch.ones(1)}, file)
    with pytest.raises(PlaygroundError, match="use_dora is False"):
        playground.load(file.parent)
