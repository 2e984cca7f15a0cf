"""Pipelines on small cards, on Apple's GPU and in narrow types, as far as a CPU can show it."""

import json
import shutil
from types import SimpleNamespace

import diffusers
import pytest
import torch
from torch.nn import functional

import playground
from playground import PlaygroundError, quantization
from playground.engines.images import autoencoder
from playground.engines.images.offload import Offload
from playground.engines.images.previews import Previewer
from playground.settings.loading import LoadOptions
from tests.support.cards import GIB, Card, show_to_torch
from tests.support.loaders import loader_for
from tests.support.pipelines import engine, folder, photo, pixels, same

QUICK = {"steps": 2, "seed": 0, "width": 32, "height": 32}
_CLIP_L = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "vocab_size": 49408}
SDXL = {
    "text_encoder": _CLIP_L,
    "text_encoder_2": _CLIP_L | {"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32},
    "unet": {
        "block_out_channels": [320, 640, 1280],
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
        "layers_per_block": 2,
        "transformer_layers_per_block": [1, 2, 10],
        "cross_attention_dim": 2048,
    },
    "vae": {
        "block_out_channels": [128, 256, 512, 512],
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
        "layers_per_block": 2,
        "sample_size": 1024,
    },
}


@pytest.fixture
def sdxl_on(monkeypatch, tmp_path):
    """The loader of a pipeline of SDXL's shape, which reads no weights to plan."""
    copy = shutil.copytree(folder("sdxl"), tmp_path / "sdxl")
    for name, shape in SDXL.items():
        path = copy / name / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | shape))

    def recognise(*cards, **options):
        show_to_torch(monkeypatch, cards)
        return loader_for(str(copy), LoadOptions(**options))

    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 32 * GIB}))
    monkeypatch.setattr("playground.devices.hardware._CONTAINER_LIMITS", ())
    return recognise


@pytest.mark.parametrize(
    ("total", "others", "offload", "held"),
    [(12, 0, "none", 6.9), (12, 4, "networks", 5.1), (8, 0, "networks", 5.1), (6, 0, "layers", 0.1)],
)
def test_sdxl_leaves_room_for_decoding(sdxl_on, total, others, offload, held):
    loader = sdxl_on(Card(total=total * GIB, others=others * GIB))
    assert (loader.placement.offload, round(loader.bytes_needed / 1e9, 1)) == (offload, held)
    assert (loader.placement.notice is None) == (offload == "none")
    loader.check_fits(loader.memory_budget)


def test_a_pipeline_needs_one_card_with_room_and_takes_the_emptiest(sdxl_on):
    first, second = Card(total=12 * GIB, ours=6 * GIB), Card(total=12 * GIB)
    loader = sdxl_on(first, second)
    assert loader.has_room() and loader._pick_card() == torch.device("cuda", 1)
    second.ours = 6 * GIB
    assert not loader.has_room()
    with pytest.raises(PlaygroundError, match=r"needs 6\.9 GB, and only 6\.4 GB on cuda:0 and"):
        loader.load()
    loader = sdxl_on(Card(total=4 * GIB), Card(total=4 * GIB), quantization="int8")
    assert loader.bytes_needed < loader.memory_budget
    with pytest.raises(PlaygroundError, match=r"there is room for 3\.7 GB"):
        loader.check_fits(loader.memory_budget)


def test_networks_that_wait_in_main_memory_are_quantized_for_the_card(monkeypatch):
    calls, name, stock = set(), str(folder("sd")), quantization.layers.make_matrix

    def make_matrix(weight, scheme, device):
        calls.add((weight.device.type, scheme, device))
        return stock(weight, scheme, weight.device)

    monkeypatch.setattr(quantization.layers, "make_matrix", make_matrix)
    show_to_torch(monkeypatch, [Card(ours=GIB), Card()])
    loader = loader_for(name, LoadOptions(quantization="int8"))
    loader.placement = Offload("networks", torch.device("cuda"), 1)
    loader.load()
    assert calls == {("cpu", "int8", torch.device("cuda", 1))}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gigabytes", "slices", "tile"), [(10, False, None), (5, True, None), (1.6, True, 512), (0.5, True, 256)]
)
@pytest.mark.parametrize("model_class", [diffusers.AutoencoderKL, diffusers.AutoencoderKLFlux2])
def test_the_decoder_takes_as_much_at_once_as_fits(model_class, gigabytes, slices, tile):
    with torch.device("meta"):
        vae = model_class(latent_channels=4, **SDXL["vae"]).bfloat16()
    seen = []
    vae.decoder.register_forward_hook(lambda *call: seen.append(call[2].shape))
    vae.blend_h = vae.blend_v = lambda first, second, extent: second  # slow without weights, and of no matter
    assert autoencoder.fit(vae, (1024, 1024), 2, int(gigabytes * 1e9)) == bool(tile)
    assert vae.decode(torch.empty(2, 4, 128, 128, device="meta").bfloat16()).sample.shape == (
        2,
        3,
        1024,
        1024,
    )
    assert max(seen) == (1 if slices else 2, 3, tile or 1024, tile or 1024)


@pytest.mark.parametrize("more", [{}, {"image": photo((72, 56))}])
def test_a_run_is_tiled_only_while_memory_is_short_and_says_so(monkeypatch, more):
    loaded, settings = playground.load(folder("sd"), device="cpu"), QUICK | {"width": 72, "height": 56} | more
    sides = []
    for half in (loaded.pipeline.vae.encoder, loaded.pipeline.vae.decoder):
        half.register_forward_hook(lambda _, inputs, out: sides.extend([inputs[0].shape[3], out.shape[3]]))
    monkeypatch.setattr(Offload, "spare_for_autoencoder", lambda *_: 2 * 10**6)
    tiled = loaded.generate("a", **settings)
    assert max(sides) == 32 and "tiles" in tiled.frames[-1].delta.warnings[0]
    monkeypatch.setattr(Offload, "spare_for_autoencoder", lambda *_: 10**9)
    whole = loaded.generate("a", **settings)
    assert same(whole.images, engine("sd").generate("a", **settings).images)
    assert not whole.frames[-1].delta.warnings
    assert 0 < abs(pixels(tiled.images) - pixels(whole.images)).mean() < 12


class OnMps(torch.Tensor):
    """Pools as Apple's GPU does."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.Tensor.cpu:
            return args[0].as_subclass(torch.Tensor)
        if function is functional.adaptive_avg_pool2d and args[0].shape[-1] % args[1][-1]:
            raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes.")
        return super().__torch_function__(function, types, args, kwargs)


@torch.no_grad()
def test_a_preview_needs_no_even_division_on_apples_gpu():
    previewer, latents = Previewer(None, diffusers.AutoencoderTiny(), 8), torch.randn(1, 4, 9, 9)
    assert same(previewer.guesses(latents.as_subclass(OnMps), (72, 72)), previewer.guesses(latents, (72, 72)))


@pytest.mark.parametrize(
    ("name", "dtype", "layer", "message"),
    [
        ("sd", "float16", "unet.conv_in", "denoiser gave NaN.*use dtype bfloat16"),
        ("sd", "float16", "vae.decoder.conv_in", "decoder gave NaN.*use dtype bfloat16"),
        ("sdxl", "float16", "vae.decoder.conv_in", "decoder gave NaN.*weights are damaged"),
        ("flux", "float32", "transformer.x_embedder", "denoiser gave NaN.*weights are damaged"),
        ("ddpm", "float32", "unet.conv_in", "denoiser gave NaN"),
    ],
)
def test_an_overflow_is_an_error_and_the_next_run_works(name, dtype, layer, message):
    loaded = playground.load(folder(name), device="cpu", dtype=dtype)
    settings = {"steps": 2, "seed": 0}
    before = loaded.generate("a", **settings).images
    network, _, path = layer.partition(".")
    hook = getattr(loaded.pipeline, network).get_submodule(path).register_forward_hook(lambda *c: c[2] / 0)
    with pytest.raises(PlaygroundError, match=message):
        loaded.generate("a", **settings)
    hook.remove()
    assert same(loaded.generate("a", **settings).images, before)


@pytest.mark.parametrize("name", ["Z-Image-Turbo", "qwen-image"])
def test_a_family_that_overflows_is_never_run_in_float16(monkeypatch, name):
    path = str(folder(name))
    show_to_torch(monkeypatch, [Card("T4", (7, 5))])
    assert loader_for(path, LoadOptions())._dtype == torch.bfloat16
    with pytest.raises(PlaygroundError, match=r"overflow in float16. Use dtype auto"):
        loader_for(path, LoadOptions(dtype="float16"))


def test_nothing_waits_in_main_memory_that_is_the_cards_own(sdxl_on, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=8 * GIB, available=7 * GIB))
    loader = sdxl_on(Card(total=8 * GIB, is_integrated=True))
    assert loader.placement.offload == "none"
    with pytest.raises(PlaygroundError, match="It would fit with quantization int8"):
        loader.check_fits(loader.memory_budget)
