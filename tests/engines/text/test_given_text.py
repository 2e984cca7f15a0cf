"""The text around a canvas's holes comes back exactly, and raw text starts as its model expects."""

import copy
import re
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

import playground
from playground import PlaygroundError
from playground.engines.masked.engine import MaskedEngine
from playground.engines.text.vocabulary import Vocabulary
from playground.sampling.traits import SpecialIds
from tests.support.gemma import write_tiny_gemma
from tests.support.oracle import tiny

TOKENIZERS = [
    "answerdotai/ModernBERT-base",  # has tokens for runs of spaces
    "FacebookAI/roberta-base",  # trims spaces from its offsets
    "google-bert/bert-base-uncased",  # drops white space, accents and control characters
    "FacebookAI/xlm-roberta-base",  # SentencePiece
    "HuggingFaceTB/SmolLM2-135M-Instruct",  # gives an indentation's last space to the word
]
PARTS = [
    " ",
    "  ",
    "    ",
    "\n",
    "\r\n",
    "\t",
    "\xa0",
    "\u200b",
    "n",
    "Café",
    "e\u0301",
    "你",
    "👍",
    "2",
    ".",
]
GIVEN = st.lists(st.sampled_from(PARTS), max_size=4).map("".join)


class Writer:
    """A denoiser that draws from a few tokens: a word, part of one, a line break and the stop token."""

    can_cache = False

    def __init__(self, tokens, size):
        self.tokens, self.size, self.queries = tokens, size, []

    def predict(self, queries):
        self.queries += queries
        logits = torch.full([self.size], -1e4)
        logits[self.tokens] = 0
        return [logits.repeat(len(query.rows), 1) for query in queries]


@cache
def engine_with(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    mask = min(tokenizer.all_special_ids)
    vocabulary = Vocabulary(tokenizer, mask)
    stop = next(token for token in sorted(vocabulary.markers) if token != mask)
    spelt = {vocabulary.token_bytes(token): token for token in range(3000, -1, -1)}
    tokens = [stop, *(spelt[text] for text in (b" the", b"s", b"\n") if text in spelt)]
    model, ids = tiny("llada"), SpecialIds(mask, (stop,), (mask,))
    size = max(mask, *tokens) + 1
    return MaskedEngine(model.info, model._family, Writer(tokens, size), vocabulary, ids, size)


@pytest.mark.slow
@pytest.mark.parametrize("name", TOKENIZERS)
@settings(max_examples=60)
@given(st.lists(GIVEN, min_size=2, max_size=4), st.sampled_from(["1", "2", "6", "1..3"]), st.integers(0, 99))
def test_given_text_comes_back_exactly(name, texts, masks, seed):
    trace = engine_with(name).generate(canvas=f"[MASK*{masks}]".join(texts), temperature=1, seed=seed)
    assert re.fullmatch("(?: ?the|s|\n)*".join(map(re.escape, texts)), trace.text)


def test_a_hole_at_the_start_of_a_line_keeps_the_indentation(modernbert):
    trace = modernbert.generate(canvas="def f():\n    n = 2\n    [MASK*2]")
    assert trace.text == "def f():\n    n = 2\n    return n"
    assert "".join(cell.piece for cell in trace.frames[-1].cells) == trace.text


@pytest.mark.slow
@pytest.mark.parametrize("name", TOKENIZERS)
@pytest.mark.parametrize("before", ["if n:\n    ", "if n:\n", "and "])
def test_the_model_sees_the_tokens_that_the_finished_text_would_have(name, before):
    engine = engine_with(name)
    whole = engine.vocabulary.encode(before + "the")
    assert engine.generate(canvas=before + "[MASK]").frames[0].token_ids[:-1] == whole[:-1]
    engine.generate(before, raw=True, length=1)
    assert engine._denoiser.queries[-1].tokens[len(engine.vocabulary.opening) :][: len(whole)] == [
        *whole[:-1],
        engine._ids.mask,
    ]


def first_query(folder, *prompt, **settings):
    engine = copy.copy(tiny(folder))
    engine._denoiser = Writer([319], 320)
    engine.generate(*prompt, **settings)
    query = engine._denoiser.queries[0]
    return [engine.vocabulary.spell(token) for token in query.tokens], query.rows


def test_dreams_raw_text_begins_with_one_bos():
    for prompt in ("Hi", "<|beginoftext|>Hi"):
        assert first_query("dream", prompt, raw=True, length=1)[0][:2] == ["<|beginoftext|>", "H"]
    assert first_query("dream", "Hi", length=1)[0][0] == "<|im_start|>"
    assert first_query("dream", "<|im_start|>Hi", raw=True, length=1)[0][0] == "<|im_start|>"


@pytest.mark.parametrize(("folder", "prompt"), [("dream", ""), ("dream", []), ("fast-dllm-v2", "")])
def test_a_shifted_model_predicts_a_first_hole_from_a_token_before_it(folder, prompt):
    tokens, rows = first_query(folder, prompt, canvas="[MASK*2]!", steps=1)
    assert tokens[0] in ("<|beginoftext|>", "<|endoftext|>")
    assert rows[:2] == [0, 1]


def test_a_first_token_that_nothing_could_predict_is_not_masked_again():
    engine = tiny("fast-dllm-v2")
    with pytest.raises(PlaygroundError, match="position 0 has none"):
        engine.fork(engine.generate(canvas="a[MASK]"), 0, remask=[0])


def test_gemmas_raw_text_begins_with_one_bos(tmp_path):
    with playground.load(write_tiny_gemma(tmp_path), device="cpu") as engine:
        for prompt in ("Hi", "<bos>Hi"):
            layout = engine.begin(engine._request(prompt, {}, raw=True)).sampler.layout
            assert list(map(engine.vocabulary.spell, [*layout.opening, *layout.prompt])) == [
                "<bos>",
                "H",
                "i",
            ]
