"""Each tensor of a LoRA file is used as its trainer meant it, or is named to the user."""

import json

import diffusers
import pytest
import torch
from safetensors.torch import save_file

import playground
from playground import PlaygroundError
from playground.engines.images.original_names import originals_of
from tests.support.pipelines import folder, plain
from tests.support.single_files import under_original_names

QUERY = "down_blocks.1.attentions.0.transformer_blocks.0.attn1.to_q"
CONVOLUTION = "mid_block.resnets.0.conv1"


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def random(*shape):
    return 0.3 * torch.randn(shape)


def kohya(layer, prefix="lora_unet_"):
    return prefix + layer.replace(".", "_")


@pytest.fixture
def adapted(tmp_path):
    def load(name, tensors, weight=1, metadata=None):
        save_file({key: t.contiguous() for key, t in tensors.items()}, tmp_path / "a.safetensors", metadata)
        return playground.load(folder(name), adapter={tmp_path / "a.safetensors": weight})

    return load


def assert_changed_by(loaded, name, part, changes):
    expected = {key: t + changes.get(key, 0) for key, t in getattr(plain(name), part).state_dict().items()}
    torch.testing.assert_close(getattr(loaded.pipeline, part).state_dict(), expected)


def lora_of(weights, key_of):
    """Each layer has a rank and an alpha of its own."""
    tensors, changes = {}, {}
    matrices = {name: w for name, w in weights.items() if w.ndim in (2, 4) and name.endswith(".weight")}
    for i, (name, weight) in enumerate(matrices.items()):
        rank, alpha, key = 1 + i % 5, 0.5 + i % 3, key_of(name.removesuffix(".weight"))
        down, up = random(rank, *weight.shape[1:]), random(len(weight), rank, *[1] * (weight.ndim - 2))
        tensors |= {f"{key}.lora_down.weight": down, f"{key}.lora_up.weight": up}
        tensors[f"{key}.alpha"] = torch.tensor(alpha)
        changes[name] = (alpha / rank * up.flatten(1) @ down.flatten(1)).view_as(weight)
    return tensors, changes


@pytest.mark.parametrize(
    ("name", "part", "key_of"),
    [
        ("sd", "unet", kohya),
        ("flux", "transformer", "transformer.{}".format),
        ("flux", "transformer", lambda layer: kohya(layer, "lora_transformer_")),
        ("flux", "text_encoder_2", lambda layer: kohya(layer, "lora_te3_")),
        ("sdxl", "text_encoder_2", lambda layer: kohya(layer, "lora_te2_")),
        ("qwen-image", "transformer", "diffusion_model.{}".format),
        ("sd3", "transformer", lambda layer: kohya(layer, "lycoris_")),
    ],
)
def test_every_layer_has_its_own_alpha(adapted, name, part, key_of):
    weights = {key: t for key, t in getattr(plain(name), part).state_dict().items() if "shared" not in key}
    weights = {key: t for key, t in weights.items() if "embed_tokens" not in key}
    tensors, changes = lora_of(weights, key_of)
    loaded = adapted(name, tensors)
    assert_changed_by(loaded, name, part, changes)
    assert loaded.info.notice is None


@pytest.mark.parametrize(
    ("name", "key_of"),
    [
        ("sdxl", kohya),
        ("flux", kohya),
        ("sd3", kohya),
        ("klein", "diffusion_model.{}".format),
        ("Z-Image-Turbo", "base_model.model.{}".format),
    ],
)
def test_the_authors_names_and_their_fused_layers(adapted, name, key_of):
    part = "unet" if name == "sdxl" else "transformer"
    network = getattr(plain(name), part)
    tensors, changes = lora_of(under_original_names(network), key_of)
    loaded = adapted(name, tensors, 0.5)
    own = {
        key: at.cut(changes[at.name]) / 2 for key, at in originals_of(network).items() if at.name in changes
    }
    assert_changed_by(loaded, name, part, own)
    assert loaded.info.notice is None


def loha():
    a, b, c, d = random(32, 4), random(4, 32), random(32, 4), random(4, 32)
    return QUERY, {"hada_w1_a": a, "hada_w1_b": b, "hada_w2_a": c, "hada_w2_b": d}, (a @ b) * (c @ d) / 2


def whole_lokr():
    a, b = random(4, 4), random(8, 8, 3, 3)
    return CONVOLUTION, {"lokr_w1": a, "lokr_w2": b}, torch.kron(a[..., None, None], b)


def factored_lokr():
    a, b, c = random(4, 4), random(8, 4), random(4, 8)
    return QUERY, {"lokr_w1": a, "lokr_w2_a": b, "lokr_w2_b": c}, torch.kron(a, b @ c) / 2


def tucker():
    down, mid, up = random(4, 32, 1, 1), random(4, 4, 3, 3), random(32, 4, 1, 1)
    change = torch.einsum("oa,abhw,bi->oihw", up[..., 0, 0], mid, down[..., 0, 0]) / 2
    return CONVOLUTION, {"lora_down.weight": down, "lora_mid.weight": mid, "lora_up.weight": up}, change


def dora(axis):
    down, up, weight = random(4, 32), random(32, 4), plain("sd").unet.get_submodule(QUERY).weight.detach()
    moved = weight + up @ down / 2
    lengths = moved.norm(dim=axis, keepdim=True)
    wanted = 1 + torch.rand_like(lengths)
    parts = {"lora_down.weight": down, "lora_up.weight": up, "dora_scale": wanted}
    return QUERY, parts, moved / lengths * wanted - weight


@pytest.mark.parametrize(
    "method", [loha, whole_lokr, factored_lokr, tucker, lambda: dora(0), lambda: dora(1)]
)
def test_lycoris_methods(adapted, method):
    layer, parts, change = method()
    tensors = {f"{kohya(layer)}.{end}": t for end, t in (parts | {"alpha": torch.tensor(2)}).items()}
    assert_changed_by(adapted("sd", tensors, 0.5), "sd", "unet", {f"{layer}.weight": change / 2})


def test_plain_differences_to_norms_and_biases(adapted):
    weight, bias = random(32), random(32)
    loaded = adapted("sd", {"lora_unet_conv_norm_out.diff": weight, "lora_unet_conv_norm_out.diff_b": bias})
    assert_changed_by(loaded, "sd", "unet", {"conv_norm_out.weight": weight, "conv_norm_out.bias": bias})


def test_the_alphas_in_diffusers_header(adapted):
    layers = {QUERY: 8 / 2, QUERY.replace("to_q", "to_k"): 1 / 2}
    down, up = random(4, 32), random(32, 4)
    tensors = {
        f"unet.{at}.lora_{side}.weight": t.clone() for at in layers for side, t in (("A", down), ("B", up))
    }
    config = {"unet.r": 4, "unet.lora_alpha": 8, "unet.alpha_pattern": {"to_k": 1}, "unet.use_rslora": True}
    loaded = adapted("sd", tensors, metadata={"lora_adapter_metadata": json.dumps(config)})
    assert_changed_by(
        loaded, "sd", "unet", {f"{at}.weight": scale * up @ down for at, scale in layers.items()}
    )


@pytest.mark.slow
def test_early_diffusers_names_give_diffusers_own_weights(adapted, tmp_path):
    attention = QUERY.removesuffix(".to_q")
    layers = [f"unet.{attention}.processor.to_{end}_lora" for end in ("q", "k", "v", "out")]
    tensors = {f"{at}.down.weight": random(2, 32) for at in layers}
    loaded = adapted("sd", tensors | {f"{at}.up.weight": random(32, 2) for at in layers})
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder("sd"))
    pipeline.load_lora_weights(tmp_path, weight_name="a.safetensors")
    pipeline.fuse_lora(["unet"])
    pipeline.unload_lora_weights()
    torch.testing.assert_close(loaded.pipeline.unet.state_dict(), pipeline.unet.state_dict())


def test_what_is_not_used_is_named_and_the_rest_is_merged(adapted):
    tensors, changes = lora_of({f"{QUERY}.weight": torch.empty(32, 32)}, kohya)
    spare = {"bundle_emb.own.string_to_param.*": random(2, 32), f"{kohya(QUERY)}.oft_blocks": random(2, 2)}
    loaded = adapted("sd", tensors | spare)
    assert_changed_by(loaded, "sd", "unet", changes)
    assert all(key in loaded.info.notice for key in spare)


def test_half_a_layer_and_another_familys_file_are_refused(adapted):
    tensors, _ = lora_of({f"{QUERY}.weight": torch.empty(32, 32)}, kohya)
    shared, _ = lora_of({"encoder.layers.0.mlp.fc1.weight": torch.empty(32, 32)}, "lora_te1_{}".format)
    with pytest.raises(PlaygroundError, match="not this model's, such as lora_unet_down_blocks"):
        adapted("flux", tensors | shared)
    del tensors[f"{kohya(QUERY)}.lora_up.weight"]
    with pytest.raises(PlaygroundError, match="to_q lacks its matrix 'up'"):
        adapted("sd", tensors)
