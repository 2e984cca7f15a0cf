"""The image engine, held to plain diffusers calls."""

import json
import pickle
import shutil
import threading
from copy import copy, deepcopy

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

import playground
from playground import PlaygroundError, data_uris
from playground.engines.images import schedulers
from playground.engines.images.previews import Previewer
from playground.traces.image_files import saved_settings
from tests.support.pipelines import (
    FAMILIES,
    engine,
    folder,
    generators,
    left_half,
    photo,
    pixels,
    plain,
    same,
)

SMALL = {"width": 32, "height": 32}
SCHEDULERS = {
    "ddim": diffusers.DDIMScheduler,
    "ddpm": diffusers.DDPMScheduler,
    "euler": diffusers.EulerDiscreteScheduler,
    "euler_a": diffusers.EulerAncestralDiscreteScheduler,
    "dpm++": diffusers.DPMSolverMultistepScheduler,
    "unipc": diffusers.UniPCMultistepScheduler,
}


def roughness(images):
    return max(abs(np.diff(pixels([image]), axis=2)).mean() for image in images)


def with_scheduler(pipeline, name):
    changed = copy(pipeline)
    changed.scheduler = SCHEDULERS[name].from_config(pipeline.scheduler.config)
    return changed


def test_the_trained_model_gives_the_plain_calls_pixels_and_guesses_without_the_noise():
    trace = engine("cifar").generate(steps=4, seed=3, n=2)
    assert same(trace.images, plain("cifar")(2, generators(3, 2), num_inference_steps=4).images)
    assert [frame.step for frame in trace.frames] == list(range(5))
    assert roughness(trace.frames[3].images) < roughness(trace.frames[3].samples) / 2


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_gives_the_plain_calls_pixels(name):
    shared = {"width": 48, "height": 32, "guidance_scale": 4.0}
    shared |= {} if name == "flux" else {"negative_prompt": "a dog"}
    trace = engine(name).generate("a cat", steps=3, seed=5, n=2, **shared)
    expected = plain(name)(
        "a cat", num_inference_steps=3, num_images_per_prompt=2, generator=generators(5, 2), **shared
    )
    assert same(trace.images, expected.images)
    assert (trace.finish_reason, trace.warnings) == ("stop", [])
    assert (
        len(trace.frames) == trace.usage.forward_passes + 1 == (5 if name == "sd" else 4)
    )  # PNDM repeats one
    for frame in trace.frames[1:-1]:
        assert [image.size for image in frame.samples + frame.images] == [(24, 16)] * 4


@pytest.mark.parametrize("task", ["Img2Img", "Inpaint"])
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_varies_and_repaints_as_the_plain_call_does(name, task):
    shared = {"image": photo(), "strength": 0.5, "guidance_scale": 2.0, **SMALL}
    mask = left_half() if task == "Inpaint" else None
    trace = engine(name).generate("a cat", steps=4, seed=1, mask=mask, **shared)
    shared |= {"mask_image": mask} if mask else {}
    expected = plain(name, task)("a cat", num_inference_steps=4, generator=generators(1), **shared)
    assert same(trace.images, expected.images)
    assert len(trace.frames) == trace.usage.forward_passes + 1 < 5
    assert same(engine(name).generate("a cat", **json.loads(json.dumps(trace.settings))).images, trace.images)


def test_a_family_without_a_row_runs_too():
    trace = engine("pixart").generate("a cat", steps=2, seed=0)
    assert same(trace.images, plain("pixart")("a cat", num_inference_steps=2, generator=generators(0)).images)
    assert trace.frames[1].images[0].size == (32, 32)


def test_an_inpainting_model_asks_for_a_mask():
    with pytest.raises(PlaygroundError, match="Give an image and a mask"):
        engine("inpainting").generate("a cat")
    assert engine("inpainting").generate("a cat", steps=2, image=photo(), mask=left_half()).images


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_each_scheduler_is_the_librarys(scheduler):
    trace = engine("sd").generate("a cat", steps=3, seed=2, scheduler=scheduler)
    expected = with_scheduler(plain("sd"), scheduler)("a cat", num_inference_steps=3, generator=generators(2))
    assert same(trace.images, expected.images)
    if scheduler in engine("ddpm").resolver.schedulers:
        expected = with_scheduler(plain("ddpm"), scheduler)(1, generators(2), num_inference_steps=3)
        assert same(engine("ddpm").generate(steps=3, seed=2, scheduler=scheduler).images, expected.images)


@pytest.mark.parametrize(
    "name", ["dpm++_sde", "euler_karras", "dpm++_karras", "dpm++_sde_karras", "unipc_karras"]
)
def test_karras_and_stochastic_schedules_are_the_librarys(name):
    pipeline, changes = copy(plain("sd")), {"use_karras_sigmas": "karras" in name}
    changes |= {"algorithm_type": "sde-dpmsolver++"} if "sde" in name else {}
    pipeline.scheduler = SCHEDULERS[name.partition("_")[0]].from_config(pipeline.scheduler.config, **changes)
    trace = engine("sd").generate("a cat", steps=4, seed=2, scheduler=name)
    assert same(trace.images, pipeline("a cat", num_inference_steps=4, generator=generators(2)).images)
    assert len(trace.frames) == 5


@pytest.mark.parametrize(
    "scheduler",
    [
        diffusers.PNDMScheduler(skip_prk_steps=True),
        diffusers.PNDMScheduler(skip_prk_steps=True, prediction_type="v_prediction"),
        diffusers.DDIMScheduler(clip_sample=False),
        diffusers.DEISMultistepScheduler(),
        diffusers.DPMSolverMultistepScheduler(),
        diffusers.UniPCMultistepScheduler(),
        diffusers.EulerDiscreteScheduler(),
        diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
    ],
    ids=lambda scheduler: type(scheduler).__name__,
)
def test_the_guess_of_a_perfect_model_is_the_clean_picture(scheduler):
    clean, noise = torch.randn(2, 1, 4, 16, 16, generator=generators(0)[0])
    scheduler.set_timesteps(4)
    timestep, seen = scheduler.timesteps[0], []
    if isinstance(scheduler, diffusers.FlowMatchEulerDiscreteScheduler):
        sample, output = scheduler.scale_noise(clean, timestep[None], noise), noise - clean
    else:
        sample, output = scheduler.add_noise(clean, noise, timestep[None]), noise
    if scheduler.config.get("prediction_type") == "v_prediction":
        output = diffusers.DDIMScheduler().get_velocity(clean, noise, timestep[None])
    schedulers.watch(scheduler, seen.append)
    scheduler.step(output, timestep, sample)
    torch.testing.assert_close(seen[0].guess, clean, atol=0.01, rtol=0)
    assert 0.7 < seen[0].sample.std() < 1.2


@pytest.mark.parametrize("name", FAMILIES)
def test_frame_0_is_the_noise_that_the_pipeline_starts_from(name):
    pipeline, seen = engine(name).pipeline, []
    denoiser = getattr(pipeline, "unet", None) or pipeline.transformer
    hook = denoiser.register_forward_pre_hook(
        lambda _, args, kwargs: seen.append(args[0] if args else kwargs["hidden_states"]), with_kwargs=True
    )
    trace = engine(name).generate("a cat", steps=2, seed=9, width=48, height=32, guidance_scale=1)
    hook.remove()
    first_input = Previewer(pipeline.vae, None, 2).samples(seen[0], (48, 32))
    assert abs(pixels(trace.frames[0].samples) - pixels(first_input)).max() <= 1


def test_the_projection_shows_the_picture_that_packed_latents_encode():
    flux, picture = plain("flux"), photo((48, 32))
    vae = deepcopy(flux.vae)
    # A trained encoder is nearly linear in colour. A random one is not, so this one is made to be.
    torch.manual_seed(0)
    vae.encoder = torch.nn.Sequential(torch.nn.AvgPool2d(2), torch.nn.Conv2d(3, 32, 1))
    with torch.no_grad():
        latents = vae.encode(flux.image_processor.preprocess(picture)).latent_dist.mode()
    latents = (latents - vae.config.shift_factor) * vae.config.scaling_factor
    preview = Previewer(vae, None, 2).guesses(flux._pack_latents(latents, *latents.shape), picture.size)
    assert abs(pixels(preview) - pixels([picture.reduce(2)])).mean() < 4


def test_only_the_result_is_decoded_and_a_stop_ends_the_call():
    calls, pipeline = [], engine("sdxl").pipeline
    parts = {"unet": pipeline.unet, "decoder": pipeline.vae.decoder}
    hooks = [
        part.register_forward_hook(lambda *_, name=name: calls.append(name)) for name, part in parts.items()
    ]
    engine("sdxl").generate("a cat", steps=3)
    assert calls == ["unet"] * 3 + ["decoder"]
    calls.clear()
    frames = engine("sdxl").stream("a cat", steps=30)
    assert [next(frames).step for _ in range(3)] == [0, 1, 2]
    frames.close()
    assert calls == ["unet"] * 2
    assert "library loop" not in [thread.name for thread in threading.enumerate()]
    for hook in hooks:
        hook.remove()


def test_interleaved_runs_do_not_disturb_each_other():
    settings = [{"steps": 3, "seed": 1, "guidance_scale": 0}, {"steps": 3, "seed": 2, "guidance_scale": 9}]
    *_, last = zip(*(engine("sd").stream("a cat", **each) for each in settings), strict=True)
    for frame, each in zip(last, settings, strict=True):
        assert same(frame.images, engine("sd").generate("a cat", **each).images)


def test_each_model_brings_its_defaults(tmp_path):
    def defaults(loaded):
        return tuple(loaded.resolve({})[name] for name in ("width", "steps", "guidance_scale"))

    assert defaults(engine("cifar")) == (32, 50, 0)
    assert defaults(engine("sd")) == (32, 50, 7.5)
    assert defaults(engine("sd3")) == (32, 28, 7)
    assert defaults(engine("flux")) == (256, 28, 3.5)
    assert defaults(engine("schnell")) == (256, 4, 0)
    assert defaults(playground.load(shutil.copytree(folder("sd"), tmp_path / "sd-turbo"))) == (32, 4, 0)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("sd", {"width": 33}, "width must be a multiple of 8 from 16 to 2,048"),
        ("sd3", {"height": 104}, "height must be a multiple of 8 from 16 to 96"),
        ("ddpm", {"width": 512, "height": 512}, "makes only 16x16"),
        ("sd", {"n": 11}, "n must be a whole number from 1 to 10"),
        ("sd", {"n": 3, "width": 2048, "height": 2048}, "n must be at most 2 at 2048x2048"),
        ("sd", {"length": 8}, "Unknown setting 'length'"),
        ("sd", {"steps": 1000}, "steps must be at most 999"),
        ("sd", {"negative_prompt": "dog", "guidance_scale": 1}, "needs guidance_scale above 1"),
        ("sd", {"strength": 0.5}, "strength needs an image"),
        ("sd", {"mask": left_half()}, "mask needs an image"),
        ("sd", {"image": photo(), "strength": 0.1, "steps": 4}, "leaves no step to run"),
        ("sd", {"image": photo(), "mask": left_half((8, 8))}, "must have the image's size, 32x32"),
        ("sd", {"image": photo(), "mask": Image.new("L", (32, 32))}, "marks nothing"),
        ("sd", {"image": "no/such.png"}, "cannot be read"),
        ("sd", {"prompt": [1, 2]}, "prompt must be text"),
        ("sd", {"prompt": "\ud800"}, "surrogate"),
        ("flux", {"negative_prompt": "dog"}, "cannot honour negative_prompt"),
        ("flux", {"scheduler": "ddim"}, "one of default, euler"),
        ("schnell", {"guidance_scale": 3}, "cannot honour guidance_scale"),
        ("pixart", {"image": photo()}, "cannot honour image"),
    ],
)
def test_bad_input_is_refused_before_any_work(name, settings, message):
    with pytest.raises(PlaygroundError, match=message):
        engine(name).stream(**settings)


def test_a_prompt_that_is_cut_or_unread_gives_a_warning():
    def warnings(name, prompt, **settings):
        return next(engine(name).stream(prompt, **settings)).delta.warnings

    assert warnings("sd", "a " * 600) == warnings("ddpm", "") == ()
    assert warnings("sd", "a " * 601) == (
        "The prompt has 603 tokens, and the text encoder reads only the first 602.",
    )
    assert "negative prompt has 603" in warnings("sd", "a", negative_prompt="a " * 601)[0]
    assert "one of the text encoders reads only the first 77" in warnings("flux", "a " * 76)[0]
    assert "the text encoder reads only the first 512" in warnings("flux", "a " * 300)[0]
    assert "takes no prompt" in warnings("ddpm", "a cat")[0]


@pytest.mark.parametrize("name", ["lenient", "strict"])
def test_previews_are_blurred_until_the_safety_checker_has_passed_the_result(name):
    def detail(frame):
        return roughness(frame.samples + frame.images)

    *live, _ = engine(name).stream("a cat", steps=2, seed=0)
    assert all(frame.delta.pictures.blurred and detail(frame) < 8 for frame in live)
    trace = engine(name).generate("a cat", steps=2, seed=0)
    assert same(trace.images, plain(name)("a cat", num_inference_steps=2, generator=generators(0)).images)
    if name == "lenient":
        assert all(not frame.delta.pictures.blurred and detail(frame) > 16 for frame in trace.frames[:-1])
    else:
        assert all(frame.delta.pictures.blurred and detail(frame) < 8 for frame in trace.frames)
        assert pixels(trace.images).max() == 0
        assert "safety checker" in trace.summary()["warning"]


def test_a_saved_png_holds_the_settings_that_make_it_again(tmp_path):
    trace = engine("sdxl").generate("a cät", steps=2, seed=7, n=2, scheduler="ddim")
    assert same(pickle.loads(pickle.dumps(trace)).frames[1].samples, trace.frames[1].samples)
    files = trace.save_images(tmp_path / "cat.png")
    assert [file.name for file in files] == ["cat-1.png", "cat-2.png"]
    saved = saved_settings(files[1])
    assert (saved.pop("model"), saved.pop("quantization"), saved["seed"]) == ("sdxl", "none", 8)
    assert saved.pop("fingerprint") == engine("sdxl").info.fingerprint
    again = engine("sdxl").generate(**saved).images
    assert abs(pixels(again) - pixels([Image.open(files[1])])).max() <= 1  # a batch rounds differently
    assert saved_settings(data_uris.from_image(photo())) is None
