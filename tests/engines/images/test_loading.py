"""Fetching image models, holding them, and finding room for them."""

import json
import shutil

import accelerate
import diffusers
import pytest
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.utils import filter_repo_objects
from safetensors.torch import load_file, save_file

import playground
from playground import PlaygroundError, loading
from playground.devices import hardware
from playground.engines.images.offload import Offload, choose_placement
from playground.models import catalogue
from playground.models.outlook import outlook_of
from playground.models.spec import ModelSpec
from playground.quantization import bytes_held
from playground.serving.executors.local.pool import Pool
from playground.settings.loading import LoadOptions
from playground.status import ignore_progress
from tests.support.loaders import loader_for
from tests.support.oracle import ORACLE
from tests.support.pipelines import engine, folder, photo, pixels, plain, same

CPU = LoadOptions(device="cpu")
QUICK = {"steps": 2, "seed": 0, "width": 32, "height": 32}


@pytest.fixture
def sd(tmp_path):
    """A pipeline that the test may damage."""
    return shutil.copytree(folder("sd"), tmp_path / "sd")


def test_only_the_needed_files_are_fetched_and_then_none(hub, sd):
    needed = sorted(path.relative_to(sd).as_posix() for path in sd.rglob("*.*"))
    for surplus in (
        "v1-5.safetensors",
        "unet/diffusion_pytorch_model.bin",
        "vae/diffusion_pytorch_model.fp16.safetensors",
    ):
        (sd / surplus).write_text("not needed")
    hub.folders["test/sd"] = sd
    loader_for("test/sd", CPU).download()
    assert sorted(hub.downloads) == needed
    hub.requests.clear()
    assert same(
        playground.load("test/sd").generate("a", **QUICK).images, engine("sd").generate("a", **QUICK).images
    )
    assert hub.requests == []


@pytest.mark.parametrize(
    "form", [{"variant": "fp16"}, {"max_shard_size": "200KB"}, {"safe_serialization": False}]
)
def test_half_precision_sharded_and_pickled_weights_load(hub, tmp_path, form):
    engine("sd").pipeline.save_pretrained(tmp_path / "saved", **form)
    hub.folders["test/sd"] = tmp_path / "saved"
    assert same(
        playground.load("test/sd").generate("a", **QUICK).images, engine("sd").generate("a", **QUICK).images
    )


def test_guesses_come_from_the_tiny_autoencoder_where_it_can_be_had(hub, tmp_path):
    def preview_and_result():
        trace = playground.load(folder("eightfold")).generate("a", steps=2, seed=0)
        return trace.frames[1].images[0].size, trace.images

    projected, result = preview_and_result()
    diffusers.AutoencoderTiny().save_pretrained(tmp_path / "tiny")
    hub.folders["madebyollin/taesd"] = tmp_path / "tiny"
    decoded, again = preview_and_result()
    assert (projected, decoded) == ((8, 8), (32, 32))
    assert same(result, again)


def test_the_default_draws_from_a_prompt_where_it_can_be_fetched(hub, monkeypatch):
    hub.folders[catalogue.FAST_IMAGES.name] = folder("sd")
    assert loading.choose_default("image", CPU) == loading.Default(catalogue.FAST_IMAGES.name)
    monkeypatch.setattr(hardware, "memory_budget", lambda device: 3 * 10**9)
    assert loading.preferred_image_models(CPU)[0] == catalogue.SMALL_IMAGES


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"_class_name": "MyPipeline"}, "own code is never run"),
        ({"unet": ["my_unet", "MyUNet"]}, "needs its own code"),
        ({"_class_name": "AnimateDiffPipeline"}, "Name a one-stage text-to-image"),
        ({"_class_name": "StableDiffusionControlNetPipeline"}, "Name a one-stage text-to-image"),
    ],
)
def test_other_pipelines_are_refused(sd, change, message):
    index = sd / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | change))
    with pytest.raises(PlaygroundError, match=message):
        playground.load(sd)


def test_damaged_and_missing_weights_are_named(sd):
    weights = sd / "unet" / "diffusion_pytorch_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(PlaygroundError, match=r"unet/.* cut short or damaged"):
        playground.load(sd)
    weights.unlink()
    with pytest.raises(PlaygroundError, match="no weights for its unet"):
        playground.load(sd)


@pytest.mark.parametrize("scheme", ["int8", "int4"])
@pytest.mark.parametrize("name", ["sd", "flux"])
def test_quantization_shrinks_the_denoiser_and_the_text_encoders(name, scheme):
    full, small = engine(name), playground.load(folder(name), device="cpu", quantization=scheme)
    for part, network in full.pipeline.components.items():
        if isinstance(network, torch.nn.Module):
            assert (bytes_held(small.pipeline.components[part]) < bytes_held(network)) == (part != "vae")
    assert small.info.bytes_held < full.info.bytes_held
    exact, rough = (pixels(loaded.generate("a", image=photo(), **QUICK).images) for loaded in (full, small))
    assert 0 < abs(exact - rough).mean() < 12


def test_text_and_image_models_share_one_budget():
    text, first, second = str(ORACLE / "llada"), str(folder("sd")), str(folder("ddpm"))
    pool = Pool(budget=sum(loader_for(name, CPU).bytes_needed for name in (text, first, second)) - 1)
    for name in (text, first, second):
        with pool.lease(ModelSpec.parse(name, CPU), ignore_progress):
            pass
    assert [key.name for key in pool.loaded()] == [first, second]


@pytest.mark.parametrize(
    ("card", "host", "layer", "offload", "held"),
    [
        (20, 99, 1, "none", 17),
        (13, 99, 1, "networks", 12),
        (8, 99, 1, "layers", 1),
        (8, 99, None, "none", 17),
        (13, 16, 1, "none", 17),
    ],
)
def test_a_small_card_holds_what_it_can(card, host, layer, offload, held):
    cuda = torch.device("cuda")
    assert choose_placement(cuda, [12, 5], layer, card, host) == Offload(offload, cuda, held)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("offload", ["networks", "layers"])
def test_offloading_keeps_the_pixels(offload, device, monkeypatch):
    # diffusers would ask for "cpu:0", on which accelerate fails.
    stock = accelerate.cpu_offload
    monkeypatch.setattr(accelerate, "cpu_offload", lambda model, _, **more: stock(model, device, **more))
    loader = loader_for(str(folder("sd")), LoadOptions(device=device, dtype="float32"))
    whole = loader.load()
    loader.placement = Offload(offload, torch.device(device), 1)
    offloaded = loader.load()
    for settings in (QUICK, QUICK | {"image": photo()}):
        assert same(offloaded.generate("a", **settings).images, whole.generate("a", **settings).images)
    assert hasattr(offloaded.pipeline.unet, "_hf_hook")


@pytest.mark.parametrize(
    "cached",
    [{"allow_patterns": ["model_index.json", "vae/*"]}, {"ignore_patterns": ["tokenizer/tokenizer.json"]}],
)
def test_a_pipeline_that_another_program_cached_in_part_is_completed(hub, cached):
    hub.folders["test/sd"] = folder("sd")
    names = [path.relative_to(folder("sd")).as_posix() for path in folder("sd").rglob("*.*")]
    for name in filter_repo_objects(names, **cached):
        hf_hub_download("test/sd", name)
    assert not outlook_of(ModelSpec.parse("test/sd", CPU), "image").cached
    assert same(
        playground.load("test/sd").generate("a", **QUICK).images, engine("sd").generate("a", **QUICK).images
    )
    assert outlook_of(ModelSpec.parse("test/sd", CPU), "image").cached


def test_a_tokenizer_without_its_vocabulary_is_refused(sd):
    (sd / "tokenizer/tokenizer.json").unlink()
    with pytest.raises(PlaygroundError, match=r"incomplete: tokenizer/vocab.json is missing"):
        playground.load(sd)


@pytest.mark.parametrize(
    "file", ["unet/diffusion_pytorch_model.safetensors", "text_encoder/model.safetensors"]
)
def test_a_networks_spare_tensors_are_named(sd, file):
    tensors = {name: tensor.clone() for name, tensor in load_file(sd / file).items()}
    save_file(tensors | {"to_k_ip.weight": torch.ones(1)}, sd / file)
    assert playground.load(sd).info.notice.endswith("does not use: to_k_ip.weight.")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["sd3", "flux", "klein", "pixart"])
def test_narrow_networks_are_what_diffusers_would_load(name, dtype):
    ours = playground.load(folder(name), device="cpu", dtype=dtype).pipeline
    theirs = type(plain(name)).from_pretrained(folder(name), dtype=getattr(torch, dtype))
    for part, network in theirs.components.items():
        if isinstance(network, torch.nn.Module):
            held = [one.state_dict() | dict(one.named_buffers()) for one in (ours.components[part], network)]
            torch.testing.assert_close(*held, rtol=0, atol=0)
