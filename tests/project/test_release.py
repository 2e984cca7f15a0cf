"""What users stored with the released version opens and repeats.

The files in data/released were saved by commit ec5d256, and are never written again.
"""

import json

import numpy as np
import pytest
from PIL import Image

import playground
from playground.traces.image_files import saved_settings
from tests.support.oracle import ORACLE, tiny
from tests.support.pipelines import CIFAR

RELEASED = ORACLE.parent / "released"
SEEDED = json.loads((RELEASED / "seeded.json").read_text(encoding="utf-8"))


def story(trace):
    return [(frame.token_ids, frame.text, [cell.state for cell in frame.cells]) for frame in trace.frames]


def differs_by(image, other):
    """In levels of 255. Another processor rounds differently."""
    return np.abs(np.asarray(image, dtype=int) - np.asarray(other, dtype=int)).max()


@pytest.mark.parametrize("name", ["text.json", "fork.json", "image.json"])
def test_a_trace_opens_whole(name, tmp_path):
    stored = json.loads((RELEASED / name).read_text(encoding="utf-8"))
    playground.open_trace(RELEASED / name).save(tmp_path / name)
    again = json.loads((tmp_path / name).read_text(encoding="utf-8"))
    for part in ("model", "prompt", "prompt_tokens", "finish_reason", "frames"):
        assert again[part] == stored[part]
    for part in ("settings", "made_with"):
        assert again[part].items() >= stored[part].items()


@pytest.mark.parametrize("name", ["text.json", "text.html"])
def test_a_text_run_repeats(name):
    trace = playground.open_trace(RELEASED / name)
    assert story(tiny("llada").generate(trace.prompt, **trace.settings)) == story(trace)


def test_a_fork_repeats_and_can_be_forked_again():
    parent, fork = (playground.open_trace(RELEASED / name) for name in ("text.json", "fork.json"))
    assert story(tiny("llada").fork(parent, step=3, pin={9: " cat"}, remask=[0, 1])) == story(fork)
    assert story(tiny("llada").fork(fork, step=5)) == story(fork)


def test_an_image_run_and_its_png_repeat():
    trace, picture = playground.open_trace(RELEASED / "image.json"), Image.open(RELEASED / "image.png")
    settings = saved_settings(RELEASED / "image.png")
    assert (settings.pop("model"), settings.pop("quantization")) == (CIFAR, "none")
    with playground.load(CIFAR, device="cpu") as engine:
        assert differs_by(engine.generate(trace.prompt, **trace.settings).images[0], trace.images[0]) <= 2
        assert differs_by(engine.generate(**settings).images[0], picture) <= 2


@pytest.mark.parametrize("folder", SEEDED)
def test_seeded_runs_keep_their_tokens(folder):
    # Dream's run on a canvas without a prompt was wrong: it had no BOS.
    for run in (run for run in SEEDED[folder] if folder != "dream" or run["prompt"]):
        assert tiny(folder).generate(run["prompt"], **run["settings"]).frames[-1].token_ids == run["tokens"]
