"""Repositories with a model_index.json beside a config.json: DiffusionGemma's, and flat DDPM ones."""

import shutil

import diffusers
import pytest
from PIL import Image

import playground
from playground.lab.sweep import sweep
from playground.models.files import find_files
from playground.models.outlook import outlook_of
from playground.models.spec import ModelSpec
from playground.settings.loading import LoadOptions
from tests.support.clients import post
from tests.support.gemma import write_published_gemma
from tests.support.loaders import loader_for
from tests.support.servers import served

CPU = LoadOptions(device="cpu")
GEMMA = "google/diffusiongemma-26B-A4B-it"
SHORT = {"length": 8, "steps": 2, "seed": 1}


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    return write_published_gemma(tmp_path_factory.mktemp("gemma"))


@pytest.fixture(scope="module")
def answer(gemma, tmp_path_factory):
    """From the same checkpoint without diffusers' files."""
    ignore = shutil.ignore_patterns("model_index.json", "scheduler")
    plain = shutil.copytree(gemma, tmp_path_factory.mktemp("plain") / "gemma", ignore=ignore)
    return playground.load(plain, device="cpu").generate("Hi", **SHORT).text


@pytest.fixture(params=["folder", "hub"])
def name(request, gemma, hub):
    hub.folders[GEMMA] = gemma
    return GEMMA if request.param == "hub" else str(gemma)


def test_gemma_loads_and_reads_pictures_with_its_own_processor(name, answer):
    engine = playground.load(name, device="cpu")
    assert (engine.info.kind, engine.info.family) == ("text", "diffusion-gemma")
    assert engine.generate("Hi", **SHORT).text == answer
    picture = [{"role": "user", "content": [{"type": "image", "image": Image.new("RGB", (40, 40))}]}]
    assert 60 < engine.generate(picture, **SHORT).usage.prompt_tokens < 100


def test_gemma_is_sized_from_its_configs_and_fetches_only_what_it_needs(gemma, hub):
    hub.folders[GEMMA], spec = gemma, ModelSpec.parse(GEMMA, CPU)
    before = outlook_of(spec, "text")
    assert (before.cached, round(before.bytes_needed / 1e9), hub.requests) == (False, 104, [])

    loader = loader_for(GEMMA, CPU)
    assert sorted(hub.downloads) == ["config.json", "model_index.json"]
    assert loader.bytes_needed == pytest.approx(
        playground.load(gemma, device="cpu").info.bytes_held, rel=0.01
    )
    assert not outlook_of(spec, "text").cached

    loader.download()
    assert sorted(hub.downloads) == sorted(p.name for p in gemma.glob("*.*") if p.name != "README.md")
    assert sum(name.endswith(".safetensors") for name in hub.downloads) > 1
    assert outlook_of(spec, "text").cached

    hub.requests.clear()
    fingerprint = playground.load(GEMMA, device="cpu").info.fingerprint
    assert (fingerprint, hub.requests) == (playground.load(gemma, device="cpu").info.fingerprint, [])


def test_gemma_in_a_folder_is_sized_by_its_shards(gemma):
    outlook = outlook_of(ModelSpec.parse(str(gemma), CPU), "text")
    assert outlook.cached and outlook.fits
    assert outlook.bytes_needed == pytest.approx(loader_for(str(gemma), CPU).bytes_needed, rel=0.05)


def test_gemma_is_served(name, answer):
    with served(model=[name]) as server:
        assert post(server, **SHORT).json()["choices"][0]["message"]["content"] == answer


def test_gemma_is_swept_and_its_runs_are_stored(name, answer, tmp_path):
    arguments = {"model": name, "device": "cpu", "store": tmp_path / "runs.db", "length": 8, "seed": 1}
    first, again = (sweep("Hi", vary={"steps": [2, 3]}, **arguments).cells for _ in range(2))
    assert first[0].trace.text == answer
    assert [cell.trace.frames[-1].elapsed for cell in again] == pytest.approx(
        [cell.trace.frames[-1].elapsed for cell in first], abs=1e-3
    )


@pytest.mark.parametrize("where", ["folder", "hub"])
def test_a_flat_ddpm_repository_still_makes_pictures(where, tmp_path, hub):
    blocks = {
        "down_block_types": ["DownBlock2D"],
        "up_block_types": ["UpBlock2D"],
        "block_out_channels": [32],
    }
    pipeline = diffusers.DDPMPipeline(diffusers.UNet2DModel(8, **blocks), diffusers.DDPMScheduler())
    folder = hub.folders["test/flat"] = tmp_path / "flat"
    pipeline.save_config(folder)
    pipeline.unet.save_pretrained(folder)
    pipeline.scheduler.save_pretrained(folder)
    name = str(folder) if where == "folder" else "test/flat"
    assert find_files(spec := ModelSpec.parse(name, CPU)).kind == "image"
    assert playground.load(name, device="cpu").generate(steps=2).images[0].size == (8, 8)
    assert outlook_of(spec, "image").cached
