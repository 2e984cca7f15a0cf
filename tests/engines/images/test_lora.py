"""Adapters on pipelines."""

import json
import shutil

import diffusers
import peft
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import playground
from playground import PlaygroundError
from playground.traces.image_files import saved_settings
from tests.support.adapters import image_adapter, text_adapter
from tests.support.cli import run_cli
from tests.support.pipelines import engine, folder, generators, pixels, plain, same

SIZE = {"width": 32, "height": 32}


def drawn(loaded):
    return loaded.generate("a cat", steps=2, seed=0, **SIZE).images


def called(pipeline, **more):
    return pipeline(prompt="a cat", num_inference_steps=2, generator=generators(0), **SIZE, **more).images


@pytest.mark.parametrize(
    ("name", "layout", "call"),
    [
        ("sd", "kohya", {}),
        *(
            pytest.param(name, "diffusers", call, marks=pytest.mark.slow)
            for name, call in {
                "sd": {},
                "sdxl": {},
                "sd3": {},
                "flux": {},
                "klein": {},
                "Z-Image-Turbo": {"guidance_scale": 0},
                "qwen-image": {"negative_prompt": " "},
            }.items()
        ),
    ],
)
def test_it_gives_the_pixels_of_diffusers_own_fusing(tmp_path, name, layout, call):
    file = image_adapter(tmp_path / "ink.safetensors", plain(name), layout)
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder(name))
    pipeline.load_lora_weights(file.parent, weight_name=file.name)
    pipeline.fuse_lora(list(pipeline.get_list_adapters()), lora_scale=0.7)
    adapted = playground.load(folder(name), adapter={file: 0.7})
    assert same(drawn(adapted), called(pipeline, **call))
    assert not same(drawn(adapted), drawn(engine(name)))
    assert adapted.info.notice is None


@pytest.mark.slow
def test_several_are_merged_before_quantizing(hub, tmp_path):
    first = image_adapter(tmp_path / "ink/pytorch_lora_weights.safetensors", plain("sd")).parent
    hub.folders["test/wash"] = image_adapter(tmp_path / "wash/wash.safetensors", plain("sd"), "kohya").parent
    adapters = [f"{first}:0.25", "test/wash:0.5"]
    whole = playground.load(folder("sd"), adapter=adapters)
    summed = playground.load(folder("sd"), adapter=f"{first}:0.75")
    assert abs(pixels(drawn(whole)) - pixels(drawn(summed))).max() <= 1
    whole.pipeline.save_pretrained(tmp_path / "merged")
    quantized = playground.load(folder("sd"), adapter=adapters, quantization="int8")
    assert same(drawn(quantized), drawn(playground.load(tmp_path / "merged", quantization="int8")))


@pytest.mark.slow
def test_a_peft_folder_for_the_denoiser_loads_its_base(tmp_path):
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder("sd"))
    config = peft.LoraConfig(r=2, target_modules=["to_q", "conv1"], init_lora_weights=False)
    trained = peft.get_peft_model(pipeline.unet, config)
    config.base_model_name_or_path = str(folder("sd"))
    trained.save_pretrained(tmp_path / "lora", save_embedding_layers=False)
    trained.merge_and_unload()
    assert same(drawn(playground.load(tmp_path / "lora")), called(pipeline))


def test_the_command_records_it_in_the_png_without_its_folder(tmp_path):
    file, out = image_adapter(tmp_path / "ink.safetensors", plain("sd")), tmp_path / "a.png"
    flags = ["--model", folder("sd"), "--adapter", f"{file}:0.5", "--steps", 1, "--out", out]
    assert run_cli("image", "a cat", *flags).returncode == 0
    assert saved_settings(out)["adapter"] == ["ink:0.5"]
    assert Image.open(out).info["parameters"].startswith("a cat <lora:ink:0.5>\n")
    assert str(tmp_path).encode() not in out.read_bytes()


@pytest.mark.slow
def test_bad_adapters_get_the_cause_and_the_cure(tmp_path):
    good = image_adapter(tmp_path / "two/ink.safetensors", plain("sd"))
    shutil.copy(good, good.with_name("wash.safetensors"))

    def changed(name, change):
        save_file(change(load_file(good)), tmp_path / f"{name}.safetensors")
        return tmp_path / f"{name}.safetensors"

    foreign = {f"unet.other.lora_{side}.weight": torch.ones(2, 2) for side in "AB"}
    for adapter, message in [
        (changed("a", lambda all: {k: t[:2, :2].clone() for k, t in all.items()}), "other sizes.*trained on"),
        (
            changed("b", lambda all: {"transformer" + k[4:]: t for k, t in foreign.items()}),
            "not this model's",
        ),
        (changed("c", lambda all: {k: t / 0 for k, t in all.items()}), "NaN or infinity"),
        (changed("d", lambda all: {"weight": torch.ones(1)}), "holds no LoRA"),
        (good.parent, "has several files: ink.safetensors, wash.safetensors. Name one"),
        (text_adapter(tmp_path / "text"), "the model has no model.layers"),
    ]:
        with pytest.raises(PlaygroundError, match=message):
            playground.load(folder("sd"), adapter=adapter)
    partly = playground.load(folder("sd"), adapter=changed("e", lambda all: all | foreign))
    assert partly.info.notice.endswith("does not use: unet.other.lora_A.weight, unet.other.lora_B.weight.")


def test_a_pipeline_with_a_quantized_network_is_refused(tmp_path):
    config = shutil.copytree(folder("sd"), tmp_path / "sd-turbo-nf4") / "unet" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": {"bits": 4}}))
    with pytest.raises(PlaygroundError, match=r"already quantized.*Load stabilityai/sd-turbo"):
        playground.load(config.parents[1])
