"""Each image model of our list, at its published sizes and without weights, is recognised and sized."""

import json

import pytest
import torch

from playground.engines.images.families import published_defaults
from playground.models.catalogue import IMAGE_FALLBACK, KNOWN_IMAGE_MODELS
from playground.models.clues import Clues
from playground.models.outlook import estimated_bytes
from playground.settings.loading import LoadOptions
from tests.support.loaders import loader_for
from tests.support.published import PIPELINES

ON_THE_HUB = [model for model in KNOWN_IMAGE_MODELS if model is not IMAGE_FALLBACK]
HALF = LoadOptions(device="cpu", dtype="bfloat16")
# Those repositories also hold whole checkpoints, other formats and second copies.
CLUTTER = ["whole.safetensors", "unet/model.onnx", "vae_decoder/config.json", "vae_1_0/config.json"]
SMALL_FILES = {
    "scheduler": ["scheduler_config.json"],
    "feature_extractor": ["preprocessor_config.json"],
    "tokenizer": ["tokenizer_config.json", "vocab.json", "merges.txt"],
}


def publish(folder, form):
    index, files = {}, dict.fromkeys(CLUTTER, "")
    for part, entry in form.items():
        index[part] = list(entry[:2]) if isinstance(entry, tuple) else entry
        if isinstance(entry, tuple) and entry[2:]:
            files |= {f"{part}/config.json": entry[2], f"{part}/model.safetensors": ""}
        elif isinstance(entry, tuple):
            own = ["tokenizer_config.json", "spiece.model"] if "T5" in entry[1] else None
            files |= {f"{part}/{name}": {} for name in own or SMALL_FILES[part.rstrip("_23")]}
    for name, content in (files | {"model_index.json": index}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def check_sizes(loader, model):
    assert loader.files.kind == "image"
    assert loader.bytes_needed / 2 == pytest.approx(model.parameters, rel=0.03)
    for scheme in ("int8", "int4"):
        assert estimated_bytes(model, scheme, torch.bfloat16) == pytest.approx(
            loader.bytes_as(scheme), rel=0.12
        )


@pytest.mark.parametrize("model", ON_THE_HUB, ids=lambda model: model.name)
def test_a_listed_model_is_sized_from_its_configs_alone(hub, tmp_path, model):
    hub.folders[model.name] = publish(tmp_path / "published", PIPELINES[model.name])
    loader = loader_for(model.name, HALF)
    assert loader._family.name == model.family
    check_sizes(loader, model)
    assert not [name for name in hub.downloads if name in CLUTTER or name.endswith(".safetensors")]


@pytest.mark.slow
def test_the_model_that_every_machine_can_run_is_sized_from_its_real_files():
    check_sizes(loader_for(IMAGE_FALLBACK.name, HALF), IMAGE_FALLBACK)


def test_only_the_distilled_models_get_few_steps():
    steps = {
        model.name: published_defaults(Clues(model.name.split("/")[1])).get("steps") for model in ON_THE_HUB
    }
    assert {name: count for name, count in steps.items() if count} == {
        "stabilityai/sd-turbo": 4,
        "stabilityai/sdxl-turbo": 4,
        "Tongyi-MAI/Z-Image-Turbo": 8,
        "segmind/tiny-sd": 25,
    }
