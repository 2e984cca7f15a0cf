"""Settings and prompts that pass to and from AUTOMATIC1111."""

from io import BytesIO

import pytest
from PIL import Image, PngImagePlugin

from playground.traces import a1111
from playground.traces.image_files import saved_settings, unrestored_settings
from tests.support.pipelines import engine

HERON = {
    "prompt": "a heron on a post",
    "negative_prompt": "fog",
    "steps": 12,
    "guidance_scale": 6,
    "seed": 31,
}
HERON |= {"width": 64, "height": 32}


def png(parameters):
    text, file = PngImagePlugin.PngInfo(), BytesIO()
    text.add_text("parameters", parameters)
    Image.new("RGB", (8, 8)).save(file, "png", pnginfo=text)
    return file.getvalue()


def test_what_applies_is_restored_and_the_rest_is_named():
    file = png(
        "a heron on a post\r\nNegative prompt: fog\r\nSteps: 12, Sampler: Euler a, CFG scale: 6, Seed: 31, "
        'Size: 64x32, Model: dreamy_8, Clip skip: 2, Lora hashes: "ink: 1a, wash: 2b", Version: v1.10.1'
    )
    assert saved_settings(file) == HERON | {"scheduler": "euler_a"}
    assert unrestored_settings(file) == ["Model: dreamy_8", "Clip skip: 2", "Lora hashes: ink: 1a, wash: 2b"]


@pytest.mark.parametrize(
    ("fields", "settings", "rest"),
    [
        ("Sampler: DPM++ 2M Karras", {"scheduler": "dpm++_karras"}, []),
        ("Sampler: DPM++ 2M, Schedule type: Automatic", {"scheduler": "dpm++_karras"}, []),
        ("Sampler: DPM++ 2M SDE, Schedule type: Karras", {"scheduler": "dpm++_sde_karras"}, []),
        ("Sampler: Euler a, Schedule type: Karras", {"scheduler": "euler_a"}, ["Schedule type: Karras"]),
        ("Sampler: Restart, Seed: -1, Size: 4096x8", {}, ["Sampler: Restart", "Seed: -1", "Size: 4096x8"]),
        ("CFG scale: 1, Distilled CFG Scale: 3.5", {"guidance_scale": 3.5}, []),
    ],
)
def test_its_fields_are_read(fields, settings, rest):
    read = a1111.read(f"鷺,\nSteps: a few\nSteps: 9, {fields}\nTemplate: x")
    assert read == ({"prompt": "鷺,\nSteps: a few", "negative_prompt": "", "steps": 9} | settings, rest)


def test_other_text_under_that_key_is_no_settings():
    assert saved_settings(png('{"steps": 3}')) is None


@pytest.mark.parametrize(
    ("name", "scheduler", "read"),
    [("sd", "dpm++_karras", "dpm++_karras"), ("sd", "dpm++", "dpm++"), ("sdxl", "default", "euler")],
)
def test_a_saved_picture_carries_them(tmp_path, name, scheduler, read):
    settings = HERON | {"prompt": "鷺, on a post\nat dawn", "steps": 2}
    _, second = engine(name).generate(**settings, n=2, scheduler=scheduler).save_images(tmp_path / "a.png")
    expected = settings | {"seed": 32, "scheduler": read}
    assert a1111.read(Image.open(second).info["parameters"]) == (expected, [f"Model: {name}"])


@pytest.mark.parametrize(
    ("prompt", "negative", "marks"),
    [
        ("a (red fox:1.4) <lora:ink:0.8>", "", ["<lora:ink:0.8>"]),
        ("a (fox:9.5) [red:blue:10]", "", ["(fox:9.5)", "[red:blue:10]"]),
        ("a fox", "((fog))", ["((fog))"]),
        ("a clock (at 10:30)", "", []),
    ],
)
def test_its_marks_in_a_prompt_give_a_warning(prompt, negative, marks):
    warnings = engine("sd").generate(prompt, negative_prompt=negative, steps=2).warnings
    assert [warning.partition(" is read as plain text")[0] for warning in warnings] == marks
