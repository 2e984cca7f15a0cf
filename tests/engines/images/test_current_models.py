"""Z-Image, FLUX.2 klein and Qwen-Image, against the plain call."""

import json
import shutil

import pytest
import torch

import playground
from playground import PlaygroundError, loading
from playground.devices import hardware
from playground.settings.loading import LoadOptions
from tests.support.pipelines import engine, folder, generators, left_half, photo, pixels, plain, same

Z_IMAGE, SIZE = "Z-Image-Turbo", {"width": 48, "height": 32}
FOG = {"negative_prompt": "fog"}


@pytest.mark.parametrize(
    ("name", "settings", "call"),
    [
        (Z_IMAGE, {}, {"num_inference_steps": 8, "guidance_scale": 0}),
        (Z_IMAGE, {"steps": 2, "guidance_scale": 0.5, **FOG}, {"guidance_scale": 0.5, **FOG}),
        ("klein", {}, {"num_inference_steps": 4, "guidance_scale": 1}),
        ("klein", {"steps": 2, "guidance_scale": 1}, {}),
        pytest.param("klein-base", {"steps": 2}, {"guidance_scale": 4}, marks=pytest.mark.slow),
        ("qwen-image", {"steps": 2}, {"true_cfg_scale": 4, "negative_prompt": " "}),
        ("qwen-image", {"steps": 2, "guidance_scale": 3, **FOG}, {"true_cfg_scale": 3, **FOG}),
        ("qwen-image", {"steps": 2, "guidance_scale": 1}, {"true_cfg_scale": 1}),
    ],
)
def test_defaults_and_guidance_give_the_plain_calls_pixels(name, settings, call):
    trace = engine(name).generate("a cat", seed=5, n=2, **SIZE, **settings)
    call = {"num_inference_steps": 2, "num_images_per_prompt": 2, "generator": generators(5, 2)} | call
    assert same(trace.images, plain(name)(prompt="a cat", **SIZE, **call).images)
    assert (len(trace.frames), trace.warnings) == (call["num_inference_steps"] + 1, [])
    assert {image.size for frame in trace.frames[:-1] for image in frame.samples + frame.images} == {(24, 16)}


@pytest.mark.parametrize("name", [Z_IMAGE, "klein", "qwen-image"])
@pytest.mark.slow
def test_the_first_frame_shows_the_noise_that_the_run_starts_from(name):
    frames = engine(name).stream("a cat", seed=1, steps=50, **SIZE)
    first, second = (pixels(next(frames).samples) for _ in range(2))
    frames.close()
    assert abs(first - second).mean() < first.std() / 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task", "call"),
    [
        *((Z_IMAGE, task, {"guidance_scale": 0}) for task in ("Img2Img", "Inpaint")),
        *(("qwen-image", task, {"negative_prompt": " "}) for task in ("Img2Img", "Inpaint")),
        ("klein", "Inpaint", {}),
    ],
)
def test_they_vary_and_repaint_as_the_plain_call_does(name, task, call):
    shared = {"image": photo((64, 64)), "strength": 0.5, "width": 64, "height": 64}
    mask = left_half((64, 64)) if task == "Inpaint" else None
    trace = engine(name).generate("a cat", steps=4, seed=1, mask=mask, **shared)
    shared |= call | ({"mask_image": mask} if mask else {})
    expected = plain(name, task)(prompt="a cat", num_inference_steps=4, generator=generators(1), **shared)
    assert same(trace.images, expected.images)


@pytest.mark.parametrize("size", [{}, SIZE])
def test_klein_edits_the_whole_picture(size):
    picture = photo((74, 64))
    trace = engine("klein").generate("make it blue", image=picture, steps=2, seed=1, **size)
    expected = plain("klein")(picture, "make it blue", num_inference_steps=2, generator=generators(1), **size)
    assert same(trace.images, expected.images)
    again = engine("klein").generate("make it blue", **json.loads(json.dumps(trace.settings)))
    assert same(again.images, trace.images)


def test_klein_takes_pictures_that_its_pipeline_would_find_too_small_or_large():
    for own, seen in [((64, 32), (128, 64)), ((2048, 2048), (1024, 1024))]:
        settings = engine("klein").resolve({"image": photo(own)})
        assert settings["image"].size == (settings["width"], settings["height"]) == seen


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("klein", {"guidance_scale": 4}, "cannot honour guidance_scale"),
        ("klein", FOG, "cannot honour negative_prompt"),
        ("klein", {"image": photo(), "strength": 0.5}, "strength needs a mask"),
        ("klein", {"image": photo((640, 64))}, "at most 8 times as long"),
        ("klein", {"image": photo(), "mask": left_half(), "width": 2048}, "repaints at most"),
        (Z_IMAGE, FOG, "needs guidance_scale above 0"),
        ("qwen-image", {"guidance_scale": 1, **FOG}, "needs guidance_scale above 1"),
        ("qwen-image", {"guidance_scale": 0.5}, "has no effect"),
        ("sd", {"guidance_scale": 0.5}, "has no effect"),
    ],
)
def test_what_would_have_no_effect_is_refused(name, settings, message):
    with pytest.raises(PlaygroundError, match=message):
        engine(name).stream("a cat", **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "steps"), [("models--Tongyi-MAI--Z-Image-Turbo/snapshots/abc", 8), ("z-image-turbo/Z-Image", 50)]
)
def test_turbo_is_known_by_its_own_name(tmp_path, path, steps):
    assert playground.load(shutil.copytree(folder(Z_IMAGE), tmp_path / path)).resolve({})["steps"] == steps


@pytest.mark.slow
@pytest.mark.parametrize("name", [Z_IMAGE, "klein", "qwen-image"])
def test_they_run_quantized(name):
    small = playground.load(folder(name), device="cpu", quantization="int8")
    exact, rough = (
        pixels(one.generate("a", steps=2, seed=0, **SIZE).images) for one in (engine(name), small)
    )
    assert 0 < abs(exact - rough).mean() < 12


@pytest.mark.parametrize(
    ("gigabytes", "dtype", "first"),
    [(20, "bfloat16", "klein-4B"), (13, "bfloat16", "sd-turbo"), (20, "float16", "sd-turbo")],
)
def test_klein_is_the_default_on_a_card_that_holds_it(monkeypatch, gigabytes, dtype, first):
    monkeypatch.setattr(hardware, "pick_device", lambda name: torch.device("cuda"))
    monkeypatch.setattr(hardware, "memory_budget", lambda device: gigabytes * 10**9)
    assert loading.preferred_image_models(LoadOptions(dtype=dtype))[0].name.endswith(first)
