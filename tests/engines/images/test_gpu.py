"""Pipelines on a real card."""

import pytest
import torch

import playground
from playground import PlaygroundError, quantization
from playground.devices import hardware, triton_support
from playground.settings.loading import LoadOptions
from tests.support.loaders import loader_for

diffusers = pytest.importorskip("diffusers")

from playground.engines.images import autoencoder  # noqa: E402
from playground.engines.images.offload import Offload  # noqa: E402
from tests.support.pipelines import FAMILIES, folder, generators, photo, pixels  # noqa: E402

pytestmark = pytest.mark.gpu

CUDA = torch.device("cuda", 0)
QUICK = {"steps": 3, "seed": 0, "width": 32, "height": 32}


def difference(images, others):
    return abs(pixels(images) - pixels(others))


def peak_of(work):
    hardware.return_freed_memory()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_picture_equals_a_plain_diffusers_call(name, dtype):
    engine = playground.load(folder(name), device="cuda:0", dtype=dtype, compile=False)
    trace = engine.generate("a cat", n=2, **QUICK)
    plain = diffusers.DiffusionPipeline.from_pretrained(folder(name), dtype=getattr(torch, dtype)).to(CUDA)
    size = {"width": 32, "height": 32, "num_images_per_prompt": 2}
    expected = plain("a cat", num_inference_steps=3, generator=generators(0, 2), **size).images
    assert difference(trace.images, expected).max() <= 1
    assert pixels(trace.images).std() > 1


@pytest.mark.parametrize("name", ["sdxl", "klein"])
def test_blocks_are_fused_by_default_and_draw_nearly_the_same(name):
    if reason := triton_support.why_no_triton(CUDA):
        pytest.skip(reason)
    fused, plain = (playground.load(folder(name), compile=compiles) for compiles in (True, False))
    assert (fused.info.step_path, fused.info.notice, plain.info.step_path) == ("fused blocks", None, "eager")
    assert difference(*(engine.generate("a", **QUICK).images for engine in (fused, plain))).mean() < 4


@pytest.mark.parametrize(
    ("offload", "scheme"), [("networks", "none"), ("layers", "none"), ("networks", "int8")]
)
@pytest.mark.parametrize("name", ["sdxl", "flux"])
def test_offloading_keeps_the_picture_and_leaves_the_card(name, offload, scheme):
    options = LoadOptions(device="cuda:0", dtype="float32", quantization=scheme, compile=False)
    loader = loader_for(str(folder(name)), options)
    whole = loader.load()
    loader.placement = Offload(offload, CUDA, 1)
    offloaded = loader.load()
    assert offload in offloaded.info.notice
    for settings in (QUICK, QUICK | {"image": photo(), "strength": 0.7}):
        pictures = (engine.generate("a", **settings).images for engine in (offloaded, whole))
        assert difference(*pictures).max() <= 1
    frames = offloaded.stream("a", **QUICK)
    next(frames), next(frames), frames.close()
    networks = [part for part in offloaded.pipeline.components.values() if isinstance(part, torch.nn.Module)]
    assert not any(weight.is_cuda for network in networks for weight in network.parameters())


@pytest.mark.parametrize("scheme", ["int8", "int4", "fp8"])
@pytest.mark.parametrize("name", ["sd", "flux"])
def test_a_quantized_pipeline_is_smaller_and_draws_nearly_the_same(name, scheme):
    if scheme not in quantization.offered(CUDA):
        pytest.skip(f"this card has no {scheme}")
    full, small = (
        playground.load(folder(name), quantization=each, compile=False) for each in ("none", scheme)
    )
    assert small.info.bytes_held < full.info.bytes_held
    pictures = (engine.generate("a", image=photo(), **QUICK).images for engine in (full, small))
    assert 0 < difference(*pictures).mean() < 12


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_layers_are_quantized_on_the_card_one_at_a_time(scheme):
    network = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024, dtype=torch.bfloat16) for _ in range(64)))
    layer = network[0].weight.nbytes
    assert layer <= peak_of(lambda: quantization.quantize(network, scheme, CUDA)) < 32 * layer
    assert not any(tensor.is_cuda for tensor in network.state_dict().values())


def test_a_run_short_of_memory_is_tiled_and_says_so(monkeypatch):
    engine = playground.load(folder("sd"), device="cuda:0", dtype="float32")
    settings = QUICK | {"width": 128, "height": 128}
    whole = engine.generate("a", **settings)
    monkeypatch.setattr(hardware, "free_on", lambda card: 5 * 10**6)
    tiled = engine.generate("a", **settings)
    assert not whole.frames[-1].delta.warnings and "tiles" in tiled.frames[-1].delta.warnings[0]
    assert 0 < difference(tiled.images, whole.images).mean() < 12


@pytest.mark.parametrize(("gigabytes", "tiles"), [(0.6, True), (1.6, True), (4.6, False)])
@torch.no_grad()
def test_sdxls_decoder_stays_within_what_is_spare(gigabytes, tiles):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    with CUDA:
        vae = diffusers.AutoencoderKL(
            block_out_channels=(128, 256, 512, 512), layers_per_block=2, sample_size=1024, **blocks
        ).to(torch.bfloat16)
        latents = torch.randn(2, 4, 128, 128, dtype=torch.bfloat16)
    assert autoencoder.fit(vae, (1024, 1024), 2, int(gigabytes * 1e9)) == tiles
    peak = peak_of(lambda: vae.decode(latents))
    print(f"Decoding took {peak / 1e9:.2f} of {gigabytes} GB")
    assert peak <= gigabytes * 1e9


def test_an_overflow_in_float16_is_an_error():
    engine = playground.load(folder("sd"), dtype="float16")
    engine.pipeline.vae.decoder.conv_in.weight.fill_(60_000)
    with pytest.raises(PlaygroundError, match=r"decoder gave NaN.*use dtype bfloat16"):
        engine.generate("a", **QUICK)


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_rounding_leaves_little_reserved_beside_the_weights(scheme):
    def spare():
        hardware.return_freed_memory()
        return torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    before = spare()
    network = torch.nn.Sequential(*(torch.nn.Linear(4096, 12288, bias=False, device=CUDA) for _ in range(4)))
    quantization.quantize(network, scheme, CUDA)
    assert spare() - before < 0.25 * quantization.bytes_held(network)
