"""Checkpoints in one .safetensors file."""

import shutil

import pytest
import torch

import playground
from playground import PlaygroundError
from playground.traces.image_files import saved_settings
from tests.support.oracle import ORACLE
from tests.support.pipelines import engine, folder, same
from tests.support.single_files import original_tensors, saved

CONFIGS = "stable-diffusion-v1-5/stable-diffusion-v1-5"
QUICK = {"steps": 2, "seed": 0}


def draws_as_the_folder_does(loaded):
    return same(loaded.generate("a", **QUICK).images, engine("sd").generate("a", **QUICK).images)


def weights_fetched(hub):
    return [name for name in hub.downloads if name.endswith(".safetensors")]


def test_a_file_loads_with_its_familys_configs_and_then_offline(hub, tmp_path):
    hub.folders[CONFIGS] = folder("sd")
    file = saved(tmp_path / "dreamy.safetensors", original_tensors())
    assert draws_as_the_folder_does(playground.load(file))
    assert weights_fetched(hub) == []
    hub.requests.clear()
    [picture] = (
        playground.load(file, quantization="int8").generate("a", **QUICK).save_images(tmp_path / "a.png")
    )
    assert (saved_settings(picture)["model"], hub.requests) == (file.name, [])


@pytest.mark.slow
def test_a_file_on_the_hub_gets_the_networks_that_it_lacks(hub, tmp_path):
    hub.folders[CONFIGS] = folder("sd")
    hub.folders["test/one"] = saved(
        tmp_path / "one/unet.safetensors", original_tensors(["unet", "vae"])
    ).parent
    assert draws_as_the_folder_does(playground.load("test/one:unet.safetensors"))
    assert weights_fetched(hub) == ["unet.safetensors", "text_encoder/model.safetensors"]


@pytest.mark.slow
def test_configs_beside_the_file_need_no_hub_and_a_velocity_mark_is_heeded(hub, tmp_path):
    beside = shutil.copytree(folder("sd"), tmp_path / "sd", ignore=shutil.ignore_patterns("*.safetensors"))
    file = saved(beside / "v.safetensors", original_tensors() | {"v_pred": torch.zeros(0)})
    assert playground.load(file).pipeline.scheduler.config.prediction_type == "v_prediction"
    assert hub.requests == []


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn])
def test_narrow_weights_are_widened(hub, tmp_path, dtype):
    hub.folders[CONFIGS] = folder("sd")
    narrow = {name: tensor.to(dtype) for name, tensor in original_tensors().items()}
    wide = {name: tensor.float() for name, tensor in narrow.items()}
    files = saved(tmp_path / "narrow.safetensors", narrow), saved(tmp_path / "wide.safetensors", wide)
    assert same(*(playground.load(file).generate("a", **QUICK).images for file in files))


def test_other_files_get_the_cause_and_the_cure(hub, tmp_path):
    tensors = original_tensors()
    whole, cut = (saved(tmp_path / f"{name}.safetensors", tensors) for name in ("whole", "cut"))
    cut.write_bytes(cut.read_bytes()[:-9])
    with pytest.raises(PlaygroundError, match=f"needs the configs of {CONFIGS}.*beside the file"):
        playground.load(whole)
    hub.folders[CONFIGS] = folder("sd")
    partial = {name: tensor for name, tensor in tensors.items() if "middle_block.1" not in name}
    for file, message in [
        (cut, "cut short or damaged"),
        (shutil.copy(whole, tmp_path / "old.ckpt"), "Name its folder, or a .safetensors"),
        (tmp_path / "absent.safetensors", "There is no file"),
        (ORACLE / "llada" / "model.safetensors", "is not a checkpoint of Stable Diffusion.*folder"),
        (saved(tmp_path / "a.safetensors", {"lora_unet_a.lora_up.weight": torch.ones(1)}), "is an adapter"),
        (saved(tmp_path / "b.safetensors", tensors | {"scaled_fp8": torch.ones(1)}), "already quantized"),
        (saved(tmp_path / "c.safetensors", partial), "does not fit the configs"),
    ]:
        with pytest.raises(PlaygroundError, match=message):
            playground.load(file)
