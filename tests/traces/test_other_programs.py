"""Settings in EXIF, and in ComfyUI's graphs."""

import json
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, PngImagePlugin

from playground.traces import comfyui
from playground.traces.image_files import saved_settings, unrestored_settings

TEXT = "a 鷺 on a pier\nNegative prompt: fog\nSteps: 13, Sampler: LCM, Seed: 4711"
READ = {"prompt": "a 鷺 on a pier", "negative_prompt": "fog", "steps": 13, "scheduler": "lcm", "seed": 4711}


def node(kind, **inputs):
    return {"class_type": kind, "inputs": inputs}


SAMPLING = {"seed": 4711, "steps": 11, "cfg": 6.0, "sampler_name": "dpmpp_2m", "scheduler": "karras"}
LINKS = {"positive": ["6", 0], "negative": ["7", 0], "latent_image": ["8", 0]}
PLAIN = {
    "3": node("KSampler", denoise=1.0, **SAMPLING, **LINKS),
    "4": node("CheckpointLoaderSimple", ckpt_name="own.safetensors"),
    "7": node("CLIPTextEncode", text="fog"),
    "6": node("CLIPTextEncode", text="a boat"),
    "8": node("EmptyLatentImage", width=64, height=96),
}
BOAT = {"prompt": "a boat", "negative_prompt": "fog", "seed": 4711, "steps": 11, "guidance_scale": 6}
BOAT |= {"width": 64, "height": 96, "scheduler": "dpm++_karras"}


def file_with(file_format, **options):
    Image.new("RGB", (8, 8)).save(file := BytesIO(), file_format, **options)
    return file.getvalue()


def commented(comment):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = comment
    return exif.tobytes()


@pytest.mark.parametrize("file_format", ["jpeg", "webp", "png"])
@pytest.mark.parametrize(
    ("code", "encoding"),
    [
        (b"UNICODE\0", "utf-16-be"),
        (b"UNICODE\0", "utf-16-le"),
        (b"UNICODE\0", "utf-16"),
        (b"ASCII\0\0\0", "utf-8"),
    ],
)
def test_automatic1111s_text_in_exif(file_format, code, encoding):
    assert saved_settings(file_with(file_format, exif=commented(code + TEXT.encode(encoding)))) == READ


@pytest.mark.parametrize(
    "exif", [commented(b"ASCII\0\0\0a holiday"), b"Exif\0\0MM\0*\0\0\0\x08\xff", b"Exif\0\0?"]
)
def test_a_photo_has_no_settings(exif):
    assert saved_settings(file_with("jpeg", exif=exif)) is None


def test_comfyuis_graph_in_a_png_and_in_a_webp():
    texts, exif = PngImagePlugin.PngInfo(), Image.Exif()
    texts.add_text("prompt", json.dumps(PLAIN))
    exif[ExifTags.Base.Model] = f"prompt:{json.dumps(PLAIN)}"
    for file in (file_with("png", pnginfo=texts), file_with("webp", exif=exif)):
        assert (saved_settings(file), unrestored_settings(file)) == (BOAT, ["Model: own.safetensors"])


def test_fluxs_graph_of_separate_nodes():
    graph = PLAIN | {
        "3": node(
            "SamplerCustomAdvanced",
            noise=["a", 0],
            guider=["b", 0],
            sampler=["c", 0],
            sigmas=["d", 0],
            latent_image=["8", 0],
        ),
        "a": node("RandomNoise", noise_seed=["f", 0]),
        "b": node("BasicGuider", conditioning=["e", 0]),
        "c": node("KSamplerSelect", sampler_name="euler"),
        "d": node("BasicScheduler", scheduler="simple", steps=20, denoise=1),
        "e": node("FluxGuidance", guidance=3.5, conditioning=["6", 0]),
        "f": node("PrimitiveInt", value=5),
    }
    changed = {"seed": 5, "steps": 20, "guidance_scale": 3.5, "scheduler": "euler", "negative_prompt": ""}
    assert comfyui.read(json.dumps(graph)).settings == BOAT | changed


def test_what_has_no_counterpart_is_listed_and_an_emptied_prompt_is_no_negative():
    graph = {"0": node("KSampler", **SAMPLING | LINKS | {"latent_image": ["3", 0], "steps": 5})} | PLAIN
    graph["3"] = node("KSampler", **SAMPLING | LINKS | {"sampler_name": "res_multistep", "scheduler": "beta"})
    graph["7"] = node("ConditioningZeroOut", conditioning=["6", 0])
    read, rest = comfyui.read(json.dumps(graph))
    assert (read["steps"], read["negative_prompt"], "scheduler" in read) == (11, "", False)
    assert rest[:3] == ["1 more samplers", "sampler_name: res_multistep", "scheduler: beta"]


VALUES = st.sampled_from(
    [None, True, -1, 1e400, "x", [], ["3", 0], ["6", 1], [[], 0], ["9", 0], {}, {"a": 1}]
)
FIELDS = st.sampled_from([*SAMPLING, *LINKS, "text", "width", "conditioning", "guidance", "denoise"])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(list(PLAIN)), FIELDS, VALUES), max_size=6))
def test_any_graph_is_read_without_a_fault(changes):
    graph = json.loads(json.dumps(PLAIN))
    for key, name, value in changes:
        graph[key]["inputs"][name] = value
    assert isinstance(comfyui.read(json.dumps(graph)).settings["prompt"], str)
