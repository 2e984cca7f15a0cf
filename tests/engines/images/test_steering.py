"""Forks, variations and morphs."""

import accelerate
import diffusers
import pytest
import torch

import playground
from playground import PlaygroundError
from playground.engines.images import schedulers
from playground.engines.images.offload import Offload
from playground.settings.loading import LoadOptions
from playground.traces.image_files import saved_settings
from tests.support.loaders import ready_loader_for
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

SMALL = {"steps": 4, "seed": 1, "width": 32, "height": 32}
PROMPTED = (*FAMILIES, "Z-Image-Turbo", "klein-base", "qwen-image", "pixart")
PICTURE = {"image": photo(), "mask": left_half(), "strength": 0.8}


def distance(images, others):
    return abs(pixels(images) - pixels(others)).max()


def shown(trace, step):
    return trace.frames[step].delta.pictures


@pytest.mark.parametrize("scheduler", engine("sd").resolver.schedulers)
def test_a_fork_that_changes_nothing_ends_as_its_parent(scheduler):
    parent = engine("sd").generate("a cat", scheduler=scheduler, **SMALL)
    assert same(engine("sd").fork(parent, 2).images, parent.images)
    # CLIP reads these alike, so the second leg must arrive where the parent did.
    assert same(engine("sd").fork(parent, 2, prompt="A CAT").images, parent.images)


@pytest.mark.parametrize("name", PROMPTED)
@pytest.mark.parametrize("picture", [{}, PICTURE], ids=["from noise", "inpainting"])
def test_a_fork_follows_its_parent_to_its_step_and_then_its_own_prompt(name, picture):
    model, picture = engine(name), picture if "mask" in engine(name).controls else {}
    parent = model.generate("a cat", **SMALL, **picture)
    fork = model.fork(parent, 1, prompt="a very large dog")
    assert shown(fork, 1) == shown(parent, 1) and not same(fork.images, parent.images)
    assert (fork.prompt, fork.settings.until) == ("a very large dog", {"1": {"prompt": "a cat"}})
    assert same(model.fork(fork, 1, prompt="a cat").images, parent.images)
    assert same(model.fork(parent, 0, prompt="b").images, model.generate("b", **SMALL, **picture).images)


def test_a_fork_is_what_diffusers_gives_with_the_embeddings_swapped():
    pipeline = plain("sd")
    dog = torch.cat(pipeline.encode_prompt("a dog", "cpu", 1, True)[::-1])
    expected = pipeline(
        "a cat",
        num_inference_steps=4,
        generator=generators(1),
        callback_on_step_end=lambda _, index, timestep, values: {"prompt_embeds": dog} if index == 1 else {},
    ).images
    assert same(engine("sd").fork(engine("sd").generate("a cat", **SMALL), 2, "a dog").images, expected)


def test_guidance_can_be_turned_on_and_off_on_the_way():
    for before, after, negative in ((1, 7, ""), (7, 1, "fog")):
        parent = engine("sd").generate("a", guidance_scale=before, negative_prompt=negative, **SMALL)
        fork = engine("sd").fork(parent, 2, guidance_scale=after)
        assert shown(fork, 2) == shown(parent, 2) and shown(fork, 3) != shown(parent, 3)


@pytest.mark.parametrize(
    ("name", "scheduler"),
    [("sd", one) for one in ("default", "ddim", "euler", "euler_a", "dpm++", "unipc_karras", "lcm")]
    + [("flux", "default"), ("ddpm", "default")],
)
def test_a_new_seed_keeps_the_guess_and_draws_the_remaining_noise_again(monkeypatch, name, scheduler):
    steps, stock = [], schedulers.watch
    monkeypatch.setattr(
        schedulers,
        "watch",
        lambda one, tell, *more: stock(one, lambda it: (steps.append(it), tell(it)), *more),
    )
    size = {} if name == "ddpm" else {"width": 32, "height": 32}
    parent = engine(name).generate(scheduler=scheduler, steps=8, seed=1, **size)
    old = steps[4]
    steps.clear()
    fork = engine(name).fork(parent, 5, seed=2)
    new = steps[9]  # the same step, in the second leg
    torch.testing.assert_close(new.guess, old.guess, atol=0.02, rtol=0.01)
    signal, noise = 1 - old.noise, old.noise
    scale = 1 if name == "flux" else (signal**2 + noise**2) ** -0.5
    drawn, before = ((one.sample / scale - signal * old.guess).flatten() / noise for one in (new, old))
    assert 0.8 < drawn.std() < 1.6 and abs(torch.corrcoef(torch.stack([drawn, before]))[0, 1]) < 0.4
    assert shown(fork, 5) == shown(parent, 5) and not same(fork.images, parent.images)


@pytest.mark.parametrize(
    "scheduler",
    [
        diffusers.EulerDiscreteScheduler(prediction_type="v_prediction"),
        diffusers.DDIMScheduler(prediction_type="v_prediction", clip_sample=False),
        diffusers.DPMSolverMultistepScheduler(prediction_type="sample"),
        diffusers.EDMDPMSolverMultistepScheduler(),
    ],
)
def test_an_output_can_be_aimed_at_any_picture(scheduler):
    (clean, sample), seen = torch.randn(2, 1, 4, 8, 8, generator=generators(0)[0]), []
    scheduler.set_timesteps(4)
    schedulers.watch(scheduler, seen.append, lambda _, *at: schedulers.output_for(scheduler, clean, *at))
    scheduler.step(sample, scheduler.timesteps[0], sample)
    torch.testing.assert_close(seen[0].guess, clean, atol=0.01, rtol=0)


@pytest.mark.slow
def test_on_trained_weights_a_later_fork_stays_nearer_its_parent():
    parent = engine("cifar").generate(steps=12, seed=3, scheduler="ddim")
    forks = (engine("cifar").fork(parent, step, seed=4) for step in (1, 7, 10))
    early, middle, late = (abs(pixels(fork.images) - pixels(parent.images)).mean() for fork in forks)
    assert early > middle > late > 0


def test_a_fork_of_a_fork_is_repeated_from_its_trace_and_from_each_png(tmp_path):
    model = engine("sdxl")
    first = model.fork(model.generate("a cat", n=2, **SMALL), 1, seed=9)
    model.fork(first, 3, "a dog", guidance_scale=2).save(tmp_path / "fork.json")
    fork = playground.open_trace(tmp_path / "fork.json")
    assert shown(fork, 3) == shown(first, 3)
    assert same(model.fork(fork, 2).images, fork.images)
    saved = saved_settings(shown(fork, -1).images[1])
    assert saved["fingerprint"] == model.info.fingerprint
    again = model.generate(saved["prompt"], **{name: saved[name] for name in saved.keys() & model.controls})
    assert distance(again.images, fork.images[1:]) <= 1


@pytest.mark.parametrize(
    ("name", "step", "changes", "message"),
    [
        ("sd", 2, {"scheduler": "euler"}, "only at step 0"),
        ("sd", 5, {"seed": 3}, "No step is left"),
        ("sd", 6, {}, "step must be"),
        ("sd", 2, {"prompt": 3}, "prompt must be"),
        ("sd", 2, {"guidance_scale": 0.5}, "no effect"),
        ("schnell", 2, {"guidance_scale": 3}, "cannot honour"),
        ("schnell", 2, {"negative_prompt": "fog"}, "cannot honour"),
        ("ddpm", 2, {"prompt": "a"}, "takes no prompt"),
    ],
)
def test_a_change_that_cannot_take_effect_is_refused(name, step, changes, message):
    parent = engine(name).generate(**({"steps": 4} if name == "ddpm" else SMALL))
    with pytest.raises(PlaygroundError, match=message):
        engine(name).fork(parent, step, **changes)


@pytest.mark.parametrize(
    "until", [{"0": {}}, {"2": {"steps": 3}}, {"2": {"seed": -1}}, [1], {"9": {"seed": 2}}]
)
def test_a_faulty_record_of_forks_is_refused(until):
    with pytest.raises(PlaygroundError, match="until"):
        engine("sd").generate(until=until, **SMALL)


@pytest.mark.parametrize(
    ("name", "more"),
    [("sd", {}), ("flux", {}), ("ddpm", {}), ("ddpm", PICTURE)]
    + [(name, PICTURE) for name in PROMPTED if name != "pixart"]
    + [("sd", {"image": photo()}), ("flux", {"image": photo()}), ("klein", {"image": photo()})],
)
def test_a_variation_moves_from_one_seeds_picture_to_the_others(name, more):
    def made(**settings):
        return engine(name).generate(
            **({"steps": 4, "seed": 1} if name == "ddpm" else SMALL) | more | settings
        )

    own, other = made(), made(seed=7)
    assert same(made(variation=0, variation_seed=7).images, own.images)
    whole = made(variation=1, variation_seed=7)
    assert same(whole.images, other.images) and shown(whole, 0) == shown(other, 0)
    near, far = (
        abs(pixels(made(variation=v, variation_seed=7).images) - pixels(own.images)) for v in (0.05, 0.5)
    )
    assert 0 < near.mean() < far.mean()
    several = made(variation=0.05, variation_seed=7, n=2)
    assert distance(several.images[1:], made(variation=0.05, variation_seed=8).images) <= 1


@pytest.mark.parametrize("name", PROMPTED)
def test_a_morph_goes_from_one_seed_and_prompt_to_another(name):
    model, goal = engine(name), {"variation_seed": 7, "variation_prompt": "a very large dog"}
    first, middle, last = model.generate("a cat", morph=True, n=3, **goal, **SMALL).images
    assert distance([first], model.generate("a cat", **SMALL).images) <= 1
    assert distance([last], model.generate("a very large dog", **SMALL | {"seed": 7}).images) <= 1
    assert distance([middle], model.generate("a cat", variation=0.5, **goal, **SMALL).images) <= 1


@pytest.mark.parametrize(
    ("name", "scheduler"), [("sd", "ddim"), ("sd", "euler"), ("sd", "dpm++"), ("flux", "euler")]
)
def test_each_frame_has_its_level_of_noise(name, scheduler):
    levels = [frame.noise for frame in engine(name).stream(scheduler=scheduler, **SMALL)]
    assert levels == sorted(set(levels), reverse=True) and (levels[0], levels[-1]) == (1, 0)


def test_lcm_is_the_librarys_and_brings_its_own_defaults():
    scheduler = diffusers.LCMScheduler.from_config(plain("sd").scheduler.config)
    pipeline = diffusers.StableDiffusionPipeline(**plain("sd").components | {"scheduler": scheduler})
    expected = pipeline("a", num_inference_steps=4, guidance_scale=1, generator=generators(1)).images
    assert same(engine("sd").generate("a", scheduler="lcm", seed=1).images, expected)


@pytest.mark.parametrize("scheduler", ["default", "ddim", "dpm++"])
def test_an_unconditional_model_varies_and_repaints_a_picture(scheduler):
    start, run = photo((16, 16)), {"steps": 10, "seed": 0, "scheduler": scheduler, "n": 2}
    light, heavy = (engine("ddpm").generate(image=start, strength=share, **run) for share in (0.2, 0.8))
    assert (len(light.frames), len(heavy.frames)) == (3, 9)
    assert (
        abs(pixels(light.images) - pixels([start])).mean()
        < abs(pixels(heavy.images) - pixels([start])).mean()
    )
    repainted = pixels(engine("ddpm").generate(image=start, mask=left_half((16, 16)), **run).images)
    assert (repainted == pixels([start]))[:, :, 8:].all() and (repainted != pixels([start]))[:, :, :8].any()


@pytest.mark.parametrize("offload", ["networks", "layers"])
def test_a_model_that_waits_in_main_memory_is_steered_alike(offload, monkeypatch):
    # diffusers would ask for "cpu:0", on which accelerate fails.
    stock = accelerate.cpu_offload
    monkeypatch.setattr(accelerate, "cpu_offload", lambda model, _, **more: stock(model, "cpu", **more))
    loader = ready_loader_for(str(folder("sdxl")), LoadOptions(device="cpu"))
    loader.placement = Offload(offload, torch.device("cpu"), 1)
    offloaded, prompt = loader.load(), "a (big:1.5) [cat:dog:0.5]"
    for _ in range(2):
        assert same(
            offloaded.generate(prompt, **SMALL).images, engine("sdxl").generate(prompt, **SMALL).images
        )
