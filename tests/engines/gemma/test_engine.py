"""DiffusionGemma against transformers' own loop, on a tiny model with random weights."""

import json
import shutil
import threading
import weakref
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from transformers import AutoTokenizer, DiffusionGemmaForBlockDiffusion
from transformers.models.diffusion_gemma.generation_diffusion_gemma import EntropyBoundSamplerConfig

import playground
from playground import PlaygroundError
from playground.engines.base import Request
from playground.engines.gemma import denoiser
from playground.engines.text.answer import Answer
from playground.quantization.matrices import Matrix
from playground.settings.loading import LoadOptions
from playground.settings.text import TextSettings
from tests.support.gemma import write_tiny_gemma
from tests.support.loaders import loader_for

PROMPT = [2, 20, 21, 22, 23]
SHORT = {"length": 16, "steps": 8, "seed": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tiny_gemma(tmp_path_factory.mktemp("gemma"))


def history(trace):
    return [frame.cells for frame in trace.frames]


def head_of(engine):
    return engine._denoiser._model.lm_head


class Drafts(list):
    def put_draft(self, value):
        self.append(value[0].tolist())

    def put(self, tokens):
        pass

    def end(self):
        pass


@contextmanager
def writing(engine, folder, text):
    """Makes the model sure of one text, and gives that text's length."""
    tokens = AutoTokenizer.from_pretrained(folder).encode(text, add_special_tokens=False)

    predict = engine._denoiser.predict

    def overrule(queries):
        for query, logits in zip(queries, predict(queries), strict=True):
            for row, position in enumerate(query.rows):
                logits[row, tokens[(position - len(PROMPT)) % len(tokens)]] = 100
            yield logits

    with patch.object(engine._denoiser, "predict", overrule):
        yield len(tokens)


@pytest.mark.parametrize(
    ("ours", "theirs", "canvas_length"),
    [
        ({"length": 8}, {}, 8),
        ({"length": 20, "steps": 14}, {"max_denoising_steps": 5}, 8),
        (
            {"length": 16, "steps": 12, "temperature": 1.6, "entropy_bound": 9},
            {
                "max_denoising_steps": 6,
                "t_max": 1.6,
                "t_min": 0.8,
                "sampler_config": EntropyBoundSamplerConfig(9.0),
            },
            8,
        ),
        ({"length": 12, "steps": 9, "block_length": 4}, {"max_denoising_steps": 3}, 4),
    ],
)
def test_the_result_equals_generate_under_the_same_seed(gemma, folder, ours, theirs, canvas_length):
    model = DiffusionGemmaForBlockDiffusion.from_pretrained(folder)
    model.config.canvas_length = canvas_length
    drafts, length = Drafts(), ours["length"]
    torch.manual_seed(5)
    output = model.generate(torch.tensor([PROMPT]), streamer=drafts, max_new_tokens=length, **theirs)
    trace = gemma.generate(PROMPT, seed=5, **ours)
    written = [cell.token_id for cell in trace.frames[-1].cells if cell.state == "final"]
    assert written == output.sequences[0, len(PROMPT) :][:length].tolist()
    assert trace.usage.forward_passes == len(trace.frames) - 1 == len(drafts)


@pytest.mark.parametrize("temperature", [0, 0.8])
def test_blocks_end_early_and_are_padded_as_in_generate(folder, tmp_path, monkeypatch, temperature):
    """After a prompt that is read in parts, and is longer than the local layers' window."""
    copy, prompt = shutil.copytree(folder, tmp_path / "gemma"), [2, *range(20, 70)]
    authors = {"confidence_threshold": 9.0, "stability_threshold": 1, "pad_token_id": 0}
    authors |= {"eos_token_id": [0, 1, 6, *range(100, 112)], "max_denoising_steps": 20}
    authors["sampler_config"] = {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 50.0}
    (copy / "generation_config.json").write_text(json.dumps(authors))
    monkeypatch.setattr(denoiser, "READ_AT_ONCE", 7)
    engine, model = playground.load(copy, device="cpu"), DiffusionGemmaForBlockDiffusion.from_pretrained(copy)
    if not temperature:
        monkeypatch.setattr(torch, "multinomial", lambda rows, num_samples: rows.argmax(-1, keepdim=True))
    early = padded = 0
    for seed in range(4):
        torch.manual_seed(seed)
        wanted = model.generate(torch.tensor([prompt]), streamer=(drafts := Drafts()), max_new_tokens=32)
        trace = engine.generate(prompt, seed=seed, length=32, temperature=temperature)
        written = [cell.token_id for cell in trace.frames[-1].cells if cell.state == "final"]
        assert (written, trace.usage.forward_passes) == (wanted.sequences[0, 51:].tolist(), len(drafts))
        early, padded = early + (len(drafts) < 20 * len(written) / 8), padded + (written[-1] == 0)
    assert early and padded


def test_frames_show_what_the_sampler_accepted(gemma):
    with patch.object(gemma._denoiser, "predict", wraps=gemma._denoiser.predict) as predict:
        start, *drafts, last = gemma.generate(PROMPT, length=8, steps=6, entropy_bound=2, seed=3).frames
    canvases = [call.args[0][0].tokens[len(PROMPT) :] for call in predict.call_args_list]
    assert {cell.state for cell in start.cells} == {"noise"}
    assert {cell.state for frame in drafts for cell in frame.cells} == {"noise", "draft"}
    for frame, next_canvas in zip(drafts, canvases[1:], strict=True):
        assert frame.text == ""
        for cell, token in zip(frame.cells, next_canvas, strict=True):
            if cell.state == "draft":
                assert (cell.token_id, cell.rule) == (token, "entropy_bound")
                assert 0 < cell.confidence <= 1
            else:
                assert cell.guess is not None
    assert {cell.state for cell in last.cells} == {"final"}
    assert last.text == "".join(cell.piece for cell in last.cells)


def test_the_entropy_bound_sets_how_many_are_accepted(gemma):
    firsts = [gemma.generate(PROMPT, **SHORT, entropy_bound=bound).frames[1] for bound in (0, 100)]
    assert [sum(cell.state == "draft" for cell in frame.cells) for frame in firsts] == [1, 8]


@pytest.mark.parametrize(
    "change", [{"seed": 2}, {"temperature": 0}, {"temperature": 1e-9}, {"temperature": 2}]
)
def test_a_setting_changes_the_run(gemma, change):
    settings = SHORT | {"entropy_bound": 5}
    assert history(gemma.generate(PROMPT, **settings | change)) != history(gemma.generate(PROMPT, **settings))


def test_a_run_repeats_from_its_settings(gemma):
    trace = gemma.generate("Hi", length=8, steps=3)
    assert set(trace.settings) == set(TextSettings.model_fields)
    assert history(gemma.generate("Hi", **trace.settings)) == history(trace)


def test_a_run_neither_uses_nor_disturbs_the_global_generator(gemma):
    state = torch.get_rng_state()
    alone = gemma.generate(PROMPT, **SHORT)
    assert torch.equal(torch.get_rng_state(), state)
    frames, neighbour = [], gemma.stream(PROMPT, length=64, block_length=4, seed=9)
    with head_of(gemma).register_forward_pre_hook(lambda *_: torch.seed() and None):
        for frame in gemma.stream(PROMPT, **SHORT):
            frames.append(frame.cells)
            next(neighbour)
    neighbour.close()
    assert frames == history(alone)


def test_thinking_is_kept_apart_and_a_stop_token_ends_the_run(gemma, folder):
    with writing(gemma, folder, "<|channel>thought\nso é<channel|>Yes 你<turn|>more"):
        trace = gemma.generate(PROMPT, length=40)
        unstopped = gemma.generate(PROMPT, length=40, early_stop=False)
    assert (trace.reasoning, trace.text, trace.finish_reason) == ("so é", "Yes 你", "stop")
    assert trace.frames[-1].cells[trace.frames[-1].delta.end].marker == "<turn|>"
    assert (trace.frames[-1].block, unstopped.frames[-1].block, unstopped.text) == (2, 4, trace.text)


def test_the_answer_is_cut_to_length_and_at_a_stop_string(gemma, folder):
    with writing(gemma, folder, "abcdefghijklmnop"):
        cut, stopped = gemma.generate(PROMPT, length=11), gemma.generate(PROMPT, length=32, stop="hi")
    assert (cut.text, cut.finish_reason, cut.usage.completion_tokens) == ("abcdefghijk", "length", 11)
    assert (stopped.text, stopped.finish_reason, stopped.frames[-1].block) == ("abcdefg", "stop", 1)


@pytest.mark.parametrize(
    ("prompt_ending", "text", "parts"),
    [
        ("", "<|channel>thought\nthought<channel|>Yes", ("Yes", "thought")),
        ("", "<|channel>thorough<channel|>Yes", ("Yes", "thorough")),
        ("<|channel>thought\n", "so<channel|>Yes", ("Yes", "so")),
        ("<|channel>thought\n<channel|>", "thought", ("thought", "")),
    ],
)
@pytest.mark.parametrize("size", [1, 100])
def test_channel_markers_in_any_pieces(prompt_ending, text, parts, size):
    answer = Answer((), (), prompt_ending)
    for start in range(0, len(text), size):
        answer.add_generated(text[start : start + size], may_end=True)
    assert answer.take() == parts


def test_stopping_runs_no_further_pass_and_leaves_no_thread(gemma):
    passes, threads = [], set(threading.enumerate())
    with head_of(gemma).register_forward_hook(lambda *_: passes.append(1)):
        run = gemma.start(Request(PROMPT, {"length": 16}))
        gemma.step([run])
        gemma.step([run])
        gemma.release(run)
    assert (len(passes), run.trace.finish_reason) == (2, "cancelled")
    assert set(threading.enumerate()) <= threads


def test_running_out_of_memory_ends_only_that_run(gemma):
    def fail(*_):
        raise torch.OutOfMemoryError

    with head_of(gemma).register_forward_hook(fail), pytest.raises(PlaygroundError, match="out of memory"):
        gemma.generate(PROMPT, **SHORT)
    assert gemma.generate(PROMPT, **SHORT).usage.forward_passes > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"order": "margin"}, "order"),
        ({"entropy_bound": "off"}, "entropy_bound"),
        ({"length": 250}, "context of 256"),
    ],
)
def test_what_cannot_be_honoured_is_refused(gemma, settings, message):
    with pytest.raises(PlaygroundError, match=message):
        gemma.generate(PROMPT, **settings)


def test_defaults_come_from_the_checkpoint(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "gemma")
    (copy / "generation_config.json").write_text(json.dumps({"max_denoising_steps": 5, "t_max": 1.1}))
    settings = playground.load(copy, device="cpu").resolve({"length": 24})
    assert [settings[name] for name in ("steps", "block_length", "temperature")] == [15, 8, 1.1]


def test_int4_keeps_eight_bits_outside_the_experts(folder):
    engine = playground.load(folder, device="cpu", quantization="int4")
    matrices = {
        n: type(m).__name__ for n, m in engine._denoiser._model.named_modules() if isinstance(m, Matrix)
    }
    assert {kind for name, kind in matrices.items() if ".experts." in name} == {"RotatedInt4Matrix"}
    assert {kind for name, kind in matrices.items() if ".mlp." in name and "vision" not in name} == {
        "RotatedInt8Matrix"
    }
    loader = loader_for(str(folder), LoadOptions(device="cpu", quantization="int4"))
    assert loader.bytes_needed == pytest.approx(engine.info.bytes_held, rel=0.02)


def test_closing_frees_the_weights(folder):
    engine = playground.load(folder, device="cpu")
    trace, weights = engine.generate(PROMPT, **SHORT), weakref.ref(head_of(engine))
    engine.close()
    assert weights() is None and trace.finish_reason
    with pytest.raises(PlaygroundError, match="closed"):
        engine.generate(PROMPT, **SHORT)


@pytest.mark.parametrize(("scheme", "share"), [("int8", 0.45), ("int4", 0.35)])
def test_quantization_reaches_the_experts_and_keeps_them_shared(gemma, folder, scheme, share):
    engine = playground.load(folder, device="cpu", quantization=scheme)
    assert engine.info.bytes_held < share * gemma.info.bytes_held
    assert not [
        name
        for name, weight in engine._denoiser._model.named_parameters()
        if "experts" in name and weight.ndim == 3
    ]
    exact, rounded = (e.generate(PROMPT, length=8, steps=1, seed=1).frames[-1].cells for e in (gemma, engine))
    assert exact != rounded
    assert sum(a.token_id == b.token_id for a, b in zip(exact, rounded, strict=True)) >= 5
