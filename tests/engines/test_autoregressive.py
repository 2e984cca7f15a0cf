"""The autoregressive baseline, on trained weights and on tiny models of other architectures."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import playground
from playground import PlaygroundError
from playground.engines.masked.loader import MaskedLoader
from playground.engines.stock_loader import stock_family_of
from playground.settings.loading import LoadOptions
from playground.settings.text import TextSettings
from tests.support.causal import write_tiny_causal
from tests.support.loaders import loader_for
from tests.support.oracle import FOLDERS, ORACLE

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = [10, 11, 12, 13]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_tiny_causal(folder := tmp_path_factory.mktemp("llama"), "llama")
    return folder


@pytest.fixture(scope="module")
def tiny(folder):
    return playground.load(folder, device="cpu")


def tokens(engine, **settings):
    return engine.generate(PROMPT, **{"length": 24, "early_stop": False} | settings).frames[-1].token_ids


def test_trained_weights_answer_and_stop():
    with playground.load(SMOL, device="cpu") as engine:
        trace = engine.generate("What is the capital of France?", length=32)
    assert (engine.info.family, engine.info.chats) == ("autoregressive", True)
    assert (trace.text, trace.finish_reason) == ("The capital of France is Paris.", "stop")
    assert trace.usage.forward_passes == trace.usage.completion_tokens + 1


@pytest.mark.parametrize("kind", ["mistral", "openai-gpt", "mamba"])
def test_any_causal_model_matches_its_own_uncached_passes(tmp_path, kind):
    model = write_tiny_causal(tmp_path, kind)
    cells = (
        playground.load(tmp_path, device="cpu").generate(PROMPT, length=12, early_stop=False).frames[-1].cells
    )
    written = [cell.token_id for cell in cells]
    with torch.no_grad():
        best = model(torch.tensor([PROMPT + written])).logits[0, len(PROMPT) - 1 : -1].softmax(-1).max(-1)
    assert written == best.indices.tolist()
    assert [cell.confidence for cell in cells] == pytest.approx(best.values.tolist(), abs=1e-3)


def test_each_frame_adds_one_token_and_each_pass_reads_one(tiny):
    widths = []

    def note(model, arguments, inputs):
        widths.append(inputs["input_ids"].shape[1])

    with tiny._model.register_forward_pre_hook(note, with_kwargs=True):
        trace = tiny.generate(PROMPT, length=4, early_stop=False)
    assert widths == [4, 1, 1, 1]
    for step, frame in enumerate(trace.frames):
        assert [cell.rule for cell in frame.cells] == ["next_token"] * step + [None] * (4 - step)
    assert trace.finish_reason == "length"


def test_a_run_repeats_from_its_settings_beside_another(tiny):
    trace = tiny.generate(PROMPT, length=16, temperature=1, early_stop=False)
    assert set(trace.settings) == set(TextSettings.model_fields)
    pairs = list(zip(tiny.stream(PROMPT, **trace.settings), tiny.stream([7], early_stop=False), strict=False))
    assert pairs[-1][0].cells == trace.frames[-1].cells


def test_sampling_settings_take_effect(tiny):
    greedy = tokens(tiny)
    assert greedy != tokens(tiny, temperature=1, seed=1) != tokens(tiny, temperature=1, seed=2)
    assert greedy == tokens(tiny, temperature=2, top_k=1) == tokens(tiny, temperature=2, top_p=0)
    assert (
        len(set(tokens(tiny, length=100, frequency_penalty=10))) == 100 > len(set(tokens(tiny, length=100)))
    )
    ended = tiny.generate(PROMPT, eos_penalty=-100)
    assert (ended.text, ended.finish_reason, len(ended.frames)) == ("", "stop", 2)


def test_a_stop_string_ends_the_answer(tiny):
    whole = tiny.generate(PROMPT, length=24, eos_penalty=100).text
    trace = tiny.generate(PROMPT, length=24, eos_penalty=100, stop=whole[3:5])
    assert (trace.text, trace.finish_reason) == (whole.partition(whole[3:5])[0], "stop")


def test_hidden_controls_are_accepted_as_resolved(tiny):
    trace = tiny.generate(PROMPT, **tiny.resolve({"preset": "exact"}) | {"length": 3})
    assert (trace.settings.steps, trace.settings.block_length) == (3, 1)


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        (PROMPT, {"steps": 2}, "steps"),
        (PROMPT, {"block_length": 8}, "block_length"),
        (PROMPT, {"preset": "fast"}, "preset"),
        (PROMPT, {"canvas": "a [MASK]"}, "cannot fill in a canvas"),
        (PROMPT, {"length": 157}, "at most 156"),
        ("", {}, "Give a prompt"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tiny, prompt, settings, message):
    with pytest.raises(PlaygroundError, match=message):
        tiny.generate(prompt, **settings)


@pytest.mark.parametrize("name", FOLDERS)
def test_the_masked_families_pass_through(name):
    assert isinstance(loader_for(str(ORACLE / name), LoadOptions()), MaskedLoader)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "roberta", "architectures": ["RobertaForMaskedLM"]},
        {"model_type": "bert"},
        {"model_type": "llama", "architectures": ["LlamaForSequenceClassification"]},
        {"model_type": "bart", "is_encoder_decoder": True},
    ],
)
def test_a_causal_class_alone_does_not_make_a_baseline(config):
    assert stock_family_of(config) is None


def test_family_overrides_the_detection(folder):
    assert isinstance(loader_for(str(folder), LoadOptions(family="mdlm")), MaskedLoader)
    assert playground.load(folder, family="autoregressive", device="cpu").info.family == "autoregressive"
    for model, family in [(ORACLE / "dream", "autoregressive"), (folder, "diffusion-gemma")]:
        with pytest.raises(PlaygroundError, match=f"is not of the family {family}"):
            playground.load(model, family=family)


@pytest.mark.parametrize("kind", ["openai-gpt", "mamba"])
def test_quantization_is_refused_where_it_would_not_take_effect(tmp_path, kind):
    write_tiny_causal(tmp_path, kind)
    with pytest.raises(PlaygroundError, match="cannot be quantized"):
        playground.load(tmp_path, device="cpu", quantization="int8")


def test_a_missing_tensor_is_refused(folder, tmp_path):
    file = shutil.copytree(folder, tmp_path / "copy") / "model.safetensors"
    save_file(
        {name: tensor.clone() for name, tensor in load_file(file).items() if name != "model.norm.weight"},
        file,
    )
    with pytest.raises(PlaygroundError, match=r"lacks model\.norm\.weight"):
        playground.load(file.parent, device="cpu")


def test_a_run_is_forked_and_inspected(tiny):
    parent = tiny.generate("Hi", length=8, temperature=1, early_stop=False)
    before = parent.frames[-1].token_ids
    assert tiny.fork(parent, 3).frames[-1].token_ids == before

    fork = tiny.fork(parent, 6, pin={1: 70}, remask=[3])
    after = fork.frames[-1].token_ids
    assert after[:3] + after[4:6] == [before[0], 70, before[2], *before[4:6]]
    assert fork.usage.forward_passes == 6 + 3
    assert tiny.fork(fork, 8).frames[-1].token_ids == after

    greedy = tiny.generate("Hi", length=4, early_stop=False)
    [(step, candidates)] = tiny.inspect(greedy, 2).looks
    assert (step, candidates[0].token_id) == (3, greedy.frames[-1].token_ids[2])
