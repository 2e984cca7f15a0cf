"""llama.cpp as the denoiser, against the authors' samplers and against torch."""

import random
import subprocess
import sys

import pytest
import torch

import playground
from playground import PlaygroundError
from playground.engines.base import Request
from playground.sampling.denoiser import Query
from playground.sampling.upload import Upload
from tests.support.gguf_files import FOLDERS, convert, rewritten, tiny_engine, tiny_file
from tests.support.oracle import cases, expected, settings_of, tiny, trajectory_of
from tests.support.servers import MODERNBERT

CASES = [
    pytest.param(folder, case, id=f"{folder}-{case['name']}")
    for folder in FOLDERS
    for case in cases(folder)
    if case["params"].get("cache") in (None, "none")
]
TEXTS = ["Café 2024: naïve 😀\n\n  end", "cafe\u0301 isn't <|mask|> <|mdm_mask|> [MASK]<|endoftext|>"]
PROSE = (
    "The river runs through the old town and under seven bridges before it reaches the sea. In spring the "
    "snow melts in the mountains, and the water rises until it covers the lowest streets. The people who "
    "live there keep their furniture on the first floor and travel to work by boat. Paris is the capital "
    "of France, and its largest city. Water boils at one hundred degrees and freezes at zero. A computer "
    "program is a list of instructions that a machine can carry out, one after the other. She opened the "
    "door, took off her coat and sat down by the fire to read the letter again. The team won the game in "
    "the last minute, and the crowd ran onto the field. Plants use the light of the sun to turn water and "
    "air into sugar. He was born in a small village and moved to London when he was twenty years old."
)


def logits(engine, tokens, rows):
    with torch.inference_mode():
        return engine._denoiser.predict([Query(tokens, rows, range(len(tokens)))])[0]


def sample_logits(engine, folder):
    sample = expected(folder)["forward"][0]
    return logits(engine, sample["input_ids"], sample["positions"]), torch.tensor(sample["logits"])


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_as_f32_every_step_matches_the_authors_sampler(folder, case):
    trace = tiny_engine(folder).generate(case["messages"], **settings_of(case))
    assert trace.usage.prompt_tokens == len(case["prompt_ids"])
    mask = expected(folder)["token_ids"]["mask"]
    assert [frame.token_ids for frame in trace.frames] == trajectory_of(case, mask)


@pytest.mark.parametrize("folder", FOLDERS)
def test_as_f32_logits_match_the_authors_model(folder):
    torch.testing.assert_close(*sample_logits(tiny_engine(folder), folder), atol=1e-3, rtol=0)


@pytest.mark.parametrize("folder", FOLDERS)
def test_tokens_and_family_are_the_checkpoints(folder):
    ours, theirs = tiny_engine(folder), tiny(folder)
    assert (ours.info.family, ours._ids, ours.info.chats) == (theirs.info.family, theirs._ids, True)
    assert ours._vocabulary.markers == theirs._vocabulary.markers
    assert list(map(ours._vocabulary.split, TEXTS)) == list(map(theirs._vocabulary.split, TEXTS))


@pytest.mark.parametrize("folder", FOLDERS)
@pytest.mark.parametrize(("kind", "least"), [("f16", 0.9999), ("q8_0", 0.98)])
def test_smaller_types_stay_near_float32(folder, kind, least):
    engine = tiny_engine(folder, kind)
    ours, exact = sample_logits(engine, folder)
    assert least < torch.cosine_similarity(ours.flatten(), exact.flatten(), dim=0)
    assert engine.info.quantization == engine.info.dtype == kind
    assert engine.info.bytes_held < tiny_engine(folder).info.bytes_held


def test_q4_k_m_is_smaller_still_and_runs():
    engine = tiny_engine("llada", "q4_k_m")
    ours, exact = sample_logits(engine, "llada")
    assert torch.cosine_similarity(ours.flatten(), exact.flatten(), dim=0) > 0.9
    assert engine.info.dtype == "q4_k_m"
    assert engine.info.bytes_held < tiny_engine("llada", "q8_0").info.bytes_held


@pytest.mark.parametrize(("kind", "default"), [("f32", False), ("f16", True)])
def test_flash_attention_takes_effect_and_is_off_for_f32(kind, default):
    unset, same, other = (
        sample_logits(tiny_engine("llada", kind, **options), "llada")[0]
        for options in ({}, {"flash_attention": default}, {"flash_attention": not default})
    )
    assert torch.equal(unset, same)
    assert not torch.equal(unset, other)


def test_the_context_follows_the_requests_and_neighbours_change_nothing():
    engine = tiny_engine("dream")
    requests = [Request("Hi", {"length": length, "steps": 3, "seed": 1}) for length in (8, 400, 20)]
    alone = [engine.generate(request.prompt, **request.settings) for request in requests]
    runs = list(map(engine.start, requests))
    while waiting := [run for run in runs if not run.finished]:
        engine.step(waiting)
    assert [run.trace.frames[-1].token_ids for run in runs] == [t.frames[-1].token_ids for t in alone]


def test_a_shifted_model_may_ask_for_its_first_row_twice():
    tokens, rows = [300] * 6, [0, 0, 1, 4]
    ours, theirs = logits(tiny_engine("dream"), tokens, rows), logits(tiny("dream"), tokens, rows)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_what_llama_cpp_cannot_do_is_refused_before_it_runs():
    engine = tiny_engine("llada", max_context=64)
    assert "cache" not in engine.controls
    with pytest.raises(PlaygroundError, match="cannot honour cache"):
        engine.generate("Hi", length=8, cache="dual")
    with pytest.raises(PlaygroundError, match="context of 64 tokens"):
        engine.generate("Hi", length=64)
    with pytest.raises(PlaygroundError, match="from 0 to 319"):
        engine.generate([320], length=8)
    engine.close()
    with pytest.raises(PlaygroundError, match="has been closed"):
        engine.generate("Hi", length=8)


def test_a_file_in_the_form_of_llama_cpps_own_converter(tmp_path):
    """It has no family, no stop tokens and no whole tokenizer; this one also lacks the mask's id."""
    ours_only = ("playground.family", "playground.stop_token_ids", "tokenizer.huggingface.json")
    metadata = dict.fromkeys((*ours_only, "diffusion.shift_logits", "tokenizer.ggml.mask_token_id"))
    metadata |= {"dream.context_length": 2**31 - 1}
    path = rewritten(tiny_file("dream"), tmp_path / "DiffuCoder-f32.gguf", metadata)
    engine, stock = playground.load(path), tiny("dream")
    path.write_bytes(b"")  # the end of a process that had mapped it

    assert (engine.info.family, engine.info.dtype, engine.info.quantization) == ("diffucoder", "f32", "none")
    assert engine.quantizations == ("none",)
    assert 512 < engine.info.context < 2**20, "the context is cut to what memory allows"
    assert engine._ids == stock._ids
    assert list(map(engine._vocabulary.split, TEXTS)) == list(map(stock._vocabulary.split, TEXTS))
    case = cases("dream")[0]
    trace = engine.generate(case["messages"], **settings_of(case))
    assert [frame.token_ids for frame in trace.frames] == trajectory_of(case, stock._ids.mask)


def test_a_file_that_asks_for_a_start_token_gets_exactly_one(tmp_path):
    metadata = {"tokenizer.huggingface.json": None, "tokenizer.ggml.add_bos_token": True}
    metadata |= {"tokenizer.ggml.pre": "bailingmoe"}
    engine = playground.load(rewritten(tiny_file("llada"), tmp_path / "llada.gguf", metadata))
    case = cases("llada")[0]
    assert engine._vocabulary.opening == (296,)
    assert engine.start(Request(case["messages"])).sampler.queries(Upload())[0].tokens.count(296) == 1
    for sample in expected("llada")["tokenizer_samples"][:2]:
        assert engine._vocabulary.encode(sample["text"]) == sample["ids"]


@pytest.mark.slow
def test_modernbert_as_q8_0_picks_float32s_tokens(modernbert, tmp_path):
    with playground.load(convert(MODERNBERT, "q8_0", tmp_path / "modernbert.gguf"), device="cpu") as engine:
        assert engine.generate(canvas="The capital of France is [MASK].").text.endswith(" Paris.")
        assert engine._ids == modernbert._ids
        vocabulary, mask = engine._vocabulary, engine._ids.mask
        tokens = [*vocabulary.opening, *vocabulary.encode(PROSE), *vocabulary.closing]
        assert tokens == modernbert._vocabulary._tokenizer(PROSE)["input_ids"]
        positions = random.Random(0).sample(range(1, len(tokens) - 1), len(tokens) - 2)
        agreed = 0
        for rows in (sorted(positions[start::6]) for start in range(6)):
            masked = [mask if position in rows else token for position, token in enumerate(tokens)]
            picks = [logits(model, masked, rows).argmax(-1) for model in (engine, modernbert)]
            agreed += int((picks[0] == picks[1]).sum())
    print(f"{agreed} of {len(positions)} masked positions agree")
    assert agreed / len(positions) >= 0.95


@pytest.mark.slow
def test_an_engine_that_is_alive_at_exit_leaves_quietly():
    # What llama_cpp refers to is collected last, when the module's functions have gone.
    program = (
        "import sys, llama_cpp, playground\n"
        "engine = llama_cpp.llama_cpp.kept = sys.kept = playground.load(sys.argv[1], device='cpu')\n"
        "engine.generate('Hi', length=2)"
    )
    ended = subprocess.run(
        [sys.executable, "-c", program, tiny_file("llada")], capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (0, "")
