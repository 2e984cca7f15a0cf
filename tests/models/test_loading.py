import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import playground
from playground import PlaygroundError
from playground.devices import hardware
from tests.support.oracle import ORACLE, tiny


def tokens(engine):
    return engine.generate("Hi there", length=8, seed=0, early_stop=False).frames[-1].token_ids


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def shard(folder):
    tensors = load_file(folder / "model.safetensors")
    places = {name: f"model-0000{index % 2 + 1}-of-00002.safetensors" for index, name in enumerate(tensors)}
    for filename in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == filename}, folder / filename)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    (folder / "model.safetensors").unlink()
    return folder


@pytest.mark.parametrize("family", ["llada", "llada-moe"])
def test_a_sharded_checkpoint_loads(copy_of, family):
    assert tokens(playground.load(shard(copy_of(family)), device="cpu")) == tokens(tiny(family))


def test_a_missing_shard_is_named(copy_of):
    folder = shard(copy_of("dream"))
    (folder / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(PlaygroundError, match=r"model-00002-of-00002\.safetensors is missing"):
        playground.load(folder)


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("dream", lambda t: t.pop("model.norm.weight"), "lacks model.norm.weight"),
        ("dream", lambda t: t.update(surplus=torch.ones(2)), "unexpected surplus"),
        (
            "dream",
            lambda t: t.update({"model.norm.weight": torch.ones(3)}),
            "wrong shape for model.norm.weight",
        ),
        ("llada-moe", lambda t: t.pop("model.layers.0.mlp.experts.3.up_proj.weight"), "llada-moe"),
        ("llada-moe", lambda t: t.pop("model.layers.0.mlp.experts.3.down_proj.weight"), "down_proj"),
    ],
)
def test_a_wrong_tensor_is_an_error(copy_of, family, change, message):
    path = copy_of(family) / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path)
    with pytest.raises(PlaygroundError, match=message):
        playground.load(path.parent)


@pytest.mark.parametrize("filename", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_file_that_is_cut_short_or_missing_is_named(copy_of, filename):
    path = copy_of("llada") / filename
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(PlaygroundError, match="cut short"):
        playground.load(path.parent)
    path.unlink()
    with pytest.raises(PlaygroundError, match=f"has no .*{filename}"):
        playground.load(path.parent)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"]}, "not a diffusion model"),
        ({"model_type": "bert", "architectures": ["BertForTokenClassification"]}, "not a diffusion model"),
        ({"scale_logits": True}, "sets scale_logits to True; only False"),
    ],
)
def test_other_architectures_are_refused(copy_of, changes, message):
    folder = copy_of("llada")
    edit_config(folder, **changes)
    with pytest.raises(PlaygroundError, match=message):
        playground.load(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "device must be one of auto, .*cpu"),
        ({"dtype": "float8"}, "dtype must be one of auto, float32"),
        ({"quantization": "int2"}, "quantization must be one of none"),
        ({"family": "gpt"}, "family must be one of llada"),
        ({"family": "llada"}, "is not a llada model"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(PlaygroundError, match=message):
        playground.load(ORACLE / "dream", **options)


@pytest.mark.parametrize(
    ("source", "name", "family"),
    [("dream", "Dream-Coder-v0", "dream-coder"), ("dream", "DiffuCoder-7B", "diffucoder")],
)
def test_look_alikes_are_told_apart_by_name_unless_overridden(copy_of, source, name, family):
    folder = copy_of(source, name)
    assert playground.load(folder).info.family == family
    assert playground.load(folder, family=source).info.family == source


def test_modernbert_chat_gets_its_template_where_the_files_lack_it(copy_of):
    folder = copy_of("modernbert", "ModernBERT-base-chat")
    (folder / "chat_template.jinja").unlink()
    assert tokens(playground.load(folder, device="cpu")) == tokens(tiny("modernbert"))


def test_code_in_a_checkpoint_is_never_run(copy_of):
    folder = copy_of("dream")
    for name in ("configuration_dream", "modeling_dream", "tokenization_dream"):
        (folder / f"{name}.py").write_text("raise SystemExit('remote code ran')")
    assert tokens(playground.load(folder, device="cpu")) == tokens(tiny("dream"))


def test_a_chosen_dtype_is_used_and_a_closed_engine_says_so():
    with playground.load(ORACLE / "llada", device="cpu", dtype="bfloat16") as engine:
        assert engine.info.bytes_held < 0.51 * tiny("llada").info.bytes_held
        assert len(tokens(engine)) == 8
    with pytest.raises(PlaygroundError, match="closed"):
        tokens(engine)


@pytest.mark.parametrize(("capability", "dtype"), [((9, 0), torch.bfloat16), ((7, 5), torch.float16)])
def test_the_dtype_follows_the_card(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert hardware.pick_dtype("auto", torch.device("cuda")) == dtype
    assert hardware.pick_dtype("auto", torch.device("cpu")) == torch.float32
