"""Checkpoints that are quantized already, against compressed-tensors' own reading of their weights."""

import json
import re
import shutil
from math import prod

import pytest
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file, save_file

import playground
from playground import PlaygroundError
from playground.models.compressed import Compression, with_experts_joined
from playground.models.weights import Pending
from playground.settings.loading import LoadOptions
from tests.support.adapters import text_adapter
from tests.support.causal import write_tiny_causal
from tests.support.gemma import (
    full_size_config,
    full_size_skeleton,
    logits_of,
    stored_shapes,
    write_tiny_gemma,
)
from tests.support.loaders import loader_for
from tests.support.oracle import ORACLE, expected, query_of

# Each has the library's preset, changes to it, and its format.
FORMS = {
    "int4": ("W4A16", {"group_size": 32}, "pack-quantized"),
    "int4 with zero points": ("W4A16_ASYM", {"group_size": 16}, "pack-quantized"),
    "packed int8": ("W8A16", {"group_size": 32, "strategy": "group"}, "pack-quantized"),
    "int8": ("W8A8", {}, "int-quantized"),
    "fp8": ("FP8_DYNAMIC", {}, "float-quantized"),
    "fp8 with one scale": ("FP8", {}, "float-quantized"),
    "fp8 in blocks": ("FP8_BLOCK", {"block_structure": [16, 32]}, "float-quantized"),
    "nvfp4": ("NVFP4A16", {}, "nvfp4-pack-quantized"),
    "modelopt": ("NVFP4A16", {}, "nvfp4-pack-quantized"),
}
NVIDIA = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
NVIDIA["ignore"] = [
    "lm_head",
    "*embed_vision*",
    "*mlp*",
    "*router*",
    "*self_attn*",
    "*self_conditioning*",
    "*vision_tower*",
]
GEMMAS_LAYERS = r"decoder\.layers.*(self_attn|mlp|experts).*_proj\.weight"
OUTSIDE_THEM = ["lm_head", "re:.*embed.*", "re:.*router.*", "re:.*vision_tower.*", "re:.*self_conditioning.*"]


def scheme_of(form):
    preset, changes, _ = FORMS[form]
    scheme = preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = type(scheme.weights)(**scheme.weights.model_dump() | changes)
    return scheme


def declared(form, ignore=()):
    groups = {"group_0": scheme_of(form).model_dump(mode="json")}
    own = {"quant_method": "compressed-tensors", "format": FORMS[form][2], "config_groups": groups}
    return NVIDIA if form == "modelopt" else own | {"ignore": list(ignore), "sparsity_config": {}}


def compressed(weight, form):
    """The library's tensors for a weight, and the weight that it reads back from them."""
    scheme, library = scheme_of(form), BaseCompressor.get_value_from_registry(FORMS[form][2])
    arguments = scheme.weights
    rows, columns = arguments.block_structure or (1, arguments.group_size or weight.shape[1])
    rows = len(weight) if arguments.strategy == "tensor" else rows
    groups = weight.view(len(weight) // rows, rows, -1, columns)
    overall = generate_gparam(weight.min(), weight.max()) if "NVFP4" in FORMS[form][0] else None
    scale, zero = calculate_qparams(groups.amin((1, 3)), groups.amax((1, 3)), arguments, overall)
    state = {
        "weight": weight,
        "weight_scale": scale if overall else scale.bfloat16(),
        "weight_zero_point": zero,
    }
    state = library.compress(state | ({"weight_global_scale": overall} if overall else {}), scheme)
    state = {name: tensor for name, tensor in state.items() if tensor is not None}
    widened = library.decompress(
        state | ({} if overall else {"weight_scale": state["weight_scale"].float()}), scheme
    )
    if form == "modelopt":  # the same codes and scales, under other names and with the inverse of the factor
        state["weight"], state["weight_scale_2"] = (
            state.pop("weight_packed"),
            1 / state.pop("weight_global_scale")[0],
        )
        state["input_scale"] = torch.tensor(0.1)
    return state, widened["weight"].float()


def one_by_one(name, tensor):
    """Fused experts as such files have them."""
    if not re.search(r"experts\.\w+_proj$", name):
        return {name: tensor}
    path, _, parts = name.removesuffix("_proj").rpartition(".")
    return {
        f"{path}.{number}.{part}_proj.weight": rows
        for number, expert in enumerate(tensor)
        for part, rows in zip(parts.split("_"), expert.chunk(len(parts.split("_"))), strict=True)
    }


def write_pair(original, folder, form, pattern):
    """The quantized checkpoint, and a plain one with the weights that the library reads from it."""
    quantized, plain = (shutil.copytree(original, folder / side / original.name) for side in ("q", "plain"))
    stored, widened = {}, {}
    for name, whole in load_file(original / "model.safetensors").items():
        parts = []
        for own, tensor in one_by_one(name, whole).items():
            state = {own.rpartition(".")[2]: tensor}
            if re.search(pattern, own) and tensor.shape[1] % 32 == 0:
                state, tensor = compressed(tensor.float(), form)
            stored |= {
                f"{own.rpartition('.')[0]}.{key}": value.contiguous().clone() for key, value in state.items()
            }
            parts.append(tensor)
        widened[name] = torch.cat(parts).view(whole.shape)
    for target, tensors in ((quantized, stored), (plain, widened)):
        save_file(tensors, target / "model.safetensors", {"format": "pt"})
    config = json.loads((quantized / "config.json").read_text())
    (quantized / "config.json").write_text(
        json.dumps(config | {"quantization_config": declared(form, OUTSIDE_THEM)})
    )
    return quantized, plain


def tolerance(form):
    return 2e-2 if "NVFP4" in FORMS[form][0] else 1e-4  # the library widens NVFP4 only to bfloat16


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    return write_tiny_gemma(tmp_path_factory.mktemp("gemma"), full=True)


@pytest.mark.parametrize("form", FORMS)
def test_gemma_computes_what_the_library_reads_and_stays_quantized(gemma, tmp_path, form):
    pattern = r"experts\." if form == "modelopt" else GEMMAS_LAYERS
    quantized, plain = write_pair(gemma, tmp_path, form, pattern)
    loader = loader_for(str(quantized), LoadOptions(device="cpu"))
    before_the_download = loader.bytes_needed
    loader.download()
    engine, widened = loader.load(), playground.load(plain, device="cpu")
    ours, theirs = logits_of(engine), logits_of(widened)
    assert (ours - theirs).norm() < tolerance(form) * theirs.norm()
    assert engine.info.bytes_held < 0.45 * widened.info.bytes_held
    assert before_the_download == loader.bytes_needed == pytest.approx(engine.info.bytes_held, rel=0.02)
    assert (engine.info.takes_pictures, engine.info.notice, engine.quantizations) == (True, None, ("none",))


@pytest.mark.parametrize(
    ("folder", "form", "pattern"),
    [
        ("llada", "int4", r"blocks.*(proj|_out)\.weight|transformer\.ff_out"),
        ("dream", "fp8", r"_proj\.weight"),
        ("sdar", "modelopt", r"_proj\.weight"),
        ("llada2-moe", "fp8", r"(query_key_value|dense|layers\.0.*_proj)\.weight"),
        ("nemotron-diffusion", "int8", r"_proj\.weight"),
    ],
)
def test_other_families_read_the_same_forms(tmp_path, folder, form, pattern):
    engines = [
        playground.load(path, device="cpu") for path in write_pair(ORACLE / folder, tmp_path, form, pattern)
    ]
    with torch.inference_mode():
        [ours], [theirs] = (e._denoiser.predict([query_of(expected(folder)["forward"][0])]) for e in engines)
    assert (ours - theirs).norm() < tolerance(form) * theirs.norm()
    assert engines[0].info.bytes_held < engines[1].info.bytes_held


def test_the_baseline_reads_them_too(tmp_path):
    write_tiny_causal(tmp_path / "llama", "llama")
    pair = write_pair(tmp_path / "llama", tmp_path, "int4", r"_proj\.weight")
    ours, theirs = (playground.load(path, device="cpu").score([5, 6], [7, 8]) for path in pair)
    assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize(
    ("form", "tensors", "payload"),
    [
        (None, 1047, 51_647_562_456),
        ("fp8", 24_232, pytest.approx(27.1977e9, abs=1e5)),
        ("modelopt", 47_067, 18_818_050_776),
    ],
)
def test_the_published_listings_give_every_tensor_of_the_full_model(form, tensors, payload, tmp_path):
    """The listings are rebuilt from their form, and held to the published counts of tensors and bytes."""
    wanted, listing = stored_shapes(full_size_skeleton()), {}
    for name, shape in wanted.items():
        own = (
            one_by_one(name, torch.empty(shape, device="meta"))
            if form
            else {name: torch.empty(shape, device="meta")}
        )
        for key, (*rows, columns) in ((key, tensor.shape) for key, tensor in own.items()):
            listing[key] = (*rows, columns), 2
            if form == "fp8" and re.search(GEMMAS_LAYERS, key):
                listing |= {key: ((*rows, columns), 1), f"{key}_scale": ((*rows, 1), 2)}
            elif form == "modelopt" and ".experts." in key:
                listing |= {key: ((*rows, columns // 2), 1), f"{key}_scale": ((*rows, columns // 16), 1)}
                listing |= {f"{key}_scale_2": ((), 4), key.replace("weight", "input_scale"): ((), 4)}
    assert (len(listing), sum(prod(shape) * size for shape, size in listing.values())) == (tensors, payload)
    if form:
        config = full_size_config() | {"quantization_config": declared(form, OUTSIDE_THEM)}
        stored = {name: Pending(torch.Size(shape), None) for name, (shape, _) in listing.items()}
        entries = with_experts_joined("model", Compression.declared_in(config).gather("model", stored))
        assert {name: entry.shape for name, entry in entries.items()} == wanted
        (tmp_path / "config.json").write_text(json.dumps(config))
        needed = loader_for(str(tmp_path), LoadOptions(device="cpu", dtype="bfloat16")).bytes_needed
        assert needed == pytest.approx(27.2e9 if form == "fp8" else 18.9e9, rel=0.005)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (
            lambda c: c.update(transform_config={"config_groups": {"u": {}}}),
            {},
            "in a form that is not read here",
        ),
        (lambda c: c["config_groups"]["group_0"]["weights"].update(num_bits=3), {}, "not read here"),
        (lambda c: c["config_groups"]["group_0"]["weights"].update(actorder="group"), {}, "not read here"),
        (
            lambda c: c["config_groups"]["group_0"]["weights"].update(group_size=16),
            {},
            "does not have the scales",
        ),
        (lambda c: None, {"quantization": "int8"}, "is int4 already, and cannot become int8"),
        (lambda c: None, {"adapter": True}, "An adapter cannot be merged"),
    ],
)
def test_what_would_be_read_wrongly_is_refused(tmp_path, change, options, words):
    folder, _ = write_pair(ORACLE / "dream", tmp_path, "int4", r"_proj\.weight")
    config = json.loads((folder / "config.json").read_text())
    change(config["quantization_config"])
    (folder / "config.json").write_text(json.dumps(config))
    options = {"adapter": text_adapter(tmp_path / "lora")} if "adapter" in options else options
    with pytest.raises(PlaygroundError, match=words):
        playground.load(folder, device="cpu", **options)
