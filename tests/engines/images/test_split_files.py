"""Models as they are published for ComfyUI: a file for each network, in GGUF or scaled float8 too."""

import re
import shutil

import gguf
import pytest
import torch
import transformers

import playground
from playground import PlaygroundError
from playground.engines.images.weight_files import WeightFile
from playground.models.repository import Repository
from playground.traces.image_files import saved_settings
from tests.support.pipelines import engine, folder, plain, same
from tests.support.single_files import saved, under_original_names

QUICK = {"steps": 2, "seed": 0, "width": 32, "height": 32}
ARCHITECTURES = {"flux": "flux", "klein": "flux", "Z-Image-Turbo": "lumina2", "qwen-image": "qwen_image"}
Q8 = gguf.GGMLQuantizationType.Q8_0


@pytest.fixture
def place(tmp_path):
    def with_the_configs_of(name):
        return shutil.copytree(folder(name), tmp_path / name, ignore=shutil.ignore_patterns("*.safetensors"))

    return with_the_configs_of


def as_published(network):
    """Text encoders keep the names of transformers 4."""
    tensors, kind = {key: one.clone() for key, one in network.state_dict().items()}, type(network).__name__
    if kind == "CLIPTextModel":
        return {f"text_model.{key}": one for key, one in tensors.items()}
    if kind.startswith("Qwen3") or "VL" in kind:
        trunk = re.compile(r"^(model\.)?(language_model\.)?")
        short = {trunk.sub("", key): one for key, one in tensors.items()}
        return {
            "model." * (not key.startswith(("visual", "lm_head"))) + key: one for key, one in short.items()
        }
    return tensors if kind.startswith("T5") else under_original_names(network)


def write_gguf(path, architecture, tensors, quantized=False):
    writer = gguf.GGUFWriter(path, architecture)
    for key, tensor in tensors.items():
        values = tensor.squeeze(0).numpy() if "pad_token" in key else tensor.numpy()
        if quantized and values.ndim == 2 and values.size % 32 == 0:
            if values.shape[1] % 32:
                writer.add_array(f"comfy.gguf.orig_shape.{key}", values.shape)
                values = values.reshape(-1, 32)
            writer.add_tensor(key, gguf.quants.quantize(values, Q8), raw_dtype=Q8)
        else:
            writer.add_tensor(key, values)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    return path


def split(name, at):
    parts = (
        part
        for part in ("transformer", "vae", "text_encoder_2", "text_encoder")
        if hasattr(plain(name), part)
    )
    return [saved(at / f"{part}.safetensors", as_published(getattr(plain(name), part))) for part in parts]


def joined(files):
    return " + ".join(map(str, files))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_split_files_give_the_picture_of_the_folder(place, name):
    files = split(name, place(name))
    loaded = playground.load(joined(files))
    trace = loaded.generate("a cat", **QUICK, guidance_scale=engine(name).resolve({})["guidance_scale"])
    assert same(trace.images, engine(name).generate("a cat", **QUICK).images) and loaded.info.notice is None
    assert saved_settings(trace.frames[-1].delta.pictures.images[0])["model"] == joined(
        file.name for file in files
    )


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_gguf_transformer_has_its_weights_to_the_precision_of_its_type(place, name):
    at, network = place(name), plain(name).transformer
    file = write_gguf(
        at / "model-Q8_0.gguf", ARCHITECTURES[name], under_original_names(network), quantized=True
    )
    loaded = playground.load(joined([file, *split(name, at)[1:]]))
    own, expected = loaded.pipeline.transformer.state_dict(), network.state_dict()
    torch.testing.assert_close(own, expected, atol=0.004, rtol=0)
    assert any(not torch.equal(own[key], expected[key]) for key in own) and "widened" in loaded.info.notice
    assert len(loaded.generate("a", **QUICK).images) == 1


def under_llama_cpps_names(network, architecture):
    """Without an output layer or a vision tower, which such files may lack."""
    [kind] = (kind for kind, own in gguf.MODEL_ARCH_NAMES.items() if own == architecture)
    names = gguf.get_tensor_name_map(kind, 28)
    tensors = {names.get_name(key, (".weight", ".bias")): one for key, one in as_published(network).items()}
    return {key: one for key, one in tensors.items() if key and key != "output.weight"}


def test_t5_under_llama_cpps_names(tmp_path):
    sizes = {"vocab_size": 8, "d_model": 8, "d_ff": 8, "num_layers": 2}
    encoder = transformers.T5EncoderModel(transformers.T5Config(feed_forward_proj="gated-gelu", **sizes))
    file = write_gguf(tmp_path / "t5.gguf", "t5encoder", under_llama_cpps_names(encoder, "t5encoder"))
    read = {key: one[...] for key, one in WeightFile(Repository.named(str(file))).tensors.items()}
    torch.testing.assert_close(read, {key: one.data for key, one in encoder.named_parameters()})


@pytest.mark.parametrize(
    ("name", "architecture"), [("klein", "qwen3"), ("Z-Image-Turbo", "qwen3"), ("qwen-image", "qwen2vl")]
)
def test_qwen_under_llama_cpps_names(place, name, architecture):
    at, tensors = place(name), under_llama_cpps_names(plain(name).text_encoder, architecture)
    files = [*split(name, at)[:2], write_gguf(at / "encoder.gguf", architecture, tensors)]
    loaded = playground.load(joined(files))
    made = loaded.generate("a cat", **QUICK, guidance_scale=engine(name).resolve({})["guidance_scale"])
    assert same(made.images, engine(name).generate("a cat", **QUICK).images) and loaded.info.notice is None


@pytest.mark.parametrize(
    ("scale", "more"), [("scale_weight", "scale_input"), ("weight_scale", "input_scale")]
)
def test_scaled_float8_is_multiplied_by_its_scale(place, scale, more):
    at, tensors = place("flux"), under_original_names(plain("flux").transformer)
    files = split("flux", at)
    for key in [key for key, tensor in tensors.items() if tensor.ndim == 2]:
        factor, layer = tensors[key].abs().max() / 448, key.removesuffix("weight")
        tensors |= {key: (tensors[key] / factor).to(torch.float8_e4m3fn), layer + scale: factor}
        tensors[layer + more] = torch.ones(())
    loaded = playground.load(joined([saved(at / "fp8.safetensors", tensors), *files[1:]]))
    own, expected = loaded.pipeline.transformer.state_dict(), plain("flux").transformer.state_dict()
    torch.testing.assert_close(own, expected, atol=1e-4, rtol=0.07)
    assert "does not use" not in loaded.info.notice


def test_a_lone_gguf_file_takes_the_rest_from_the_hub(hub, tmp_path):
    hub.folders["Tongyi-MAI/Z-Image-Turbo"] = folder("Z-Image-Turbo")
    (published := tmp_path / "published").mkdir()
    write_gguf(
        published / "z_image_turbo.gguf", "lumina2", under_original_names(plain("Z-Image-Turbo").transformer)
    )
    hub.folders["some/one"] = published
    loaded = playground.load("some/one:z_image_turbo.gguf")
    assert same(loaded.generate("a", **QUICK).images, engine("Z-Image-Turbo").generate("a", **QUICK).images)
    assert not [name for name in hub.downloads if name.startswith("transformer/diffusion")]
    assert (
        playground.sweep(
            "a", vary={"steps": [1]}, model="some/one:z_image_turbo.gguf", progress=False, width=32, height=32
        ).plan.kind
        == "image"
    )


def test_the_fingerprint_covers_each_file_and_a_wrong_one_is_named(place):
    at = place("flux")
    model, vae, t5, clip = split("flux", at)
    before = playground.load(joined([model, vae, t5, clip])).info.fingerprint
    assert playground.load(joined([model, clip, t5, vae])).info.fingerprint == before
    saved(vae, {key: tensor + 1 for key, tensor in as_published(plain("flux").vae).items()})
    assert playground.load(joined([model, vae, t5, clip])).info.fingerprint != before

    other = saved(at / "other.safetensors", as_published(plain("Z-Image-Turbo").text_encoder))
    whole = write_gguf(at / "cut.gguf", "flux", under_original_names(plain("flux").transformer))
    whole.write_bytes(whole.read_bytes()[:-500])
    for files, message in [
        ([model, vae, other], r"other.safetensors does not fit transformer.safetensors.*T5EncoderModel"),
        ([model, vae, vae], "vae.safetensors does not fit"),
        ([model, at / "gone.safetensors"], "There is no file .*gone"),
        ([whole, vae], "cut.gguf is cut short"),
    ]:
        with pytest.raises(PlaygroundError, match=message):
            playground.load(joined(files))
