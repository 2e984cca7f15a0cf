"""Trained weights through the whole loop."""

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

import playground
from tests.support.servers import MODERNBERT

CAPITAL = "The capital of France is [MASK]."


def test_modernbert_knows_the_capital_of_france(modernbert):
    trace = modernbert.generate("", canvas=CAPITAL)
    assert (trace.text, trace.finish_reason) == ("The capital of France is Paris.", "stop")
    assert [cell.state for cell in trace.frames[0].cells] == ["given"] * 5 + ["noise", "given"]


def test_confidence_is_the_stock_models_also_beyond_the_local_attention_window(modernbert):
    text = "The river runs through the old town and under seven bridges. " * 8 + CAPITAL
    tokenizer, model = (
        AutoTokenizer.from_pretrained(MODERNBERT),
        AutoModelForMaskedLM.from_pretrained(MODERNBERT),
    )
    with torch.inference_mode():
        stock = model(**tokenizer(text, return_tensors="pt")).logits[0, -3].softmax(-1)
    cell = modernbert.generate(canvas=text).frames[-1].cells[-2]
    assert (cell.token_id, cell.confidence) == (stock.argmax(), pytest.approx(float(stock.max()), abs=1e-4))


def test_modernbert_continues_a_text_in_words(modernbert):
    trace = modernbert.generate(
        "Once upon a time, in a small village by the sea, there lived ", length=16, seed=0
    )
    assert not trace.text.startswith(" ")
    assert len(set(trace.text.split())) >= 9
    assert not any(cell.marker for cell in trace.frames[-1].cells)
    assert (trace.settings.block_length, trace.settings.lookahead) == (8, 24)


def test_a_model_without_stop_tokens_refuses_their_penalty(modernbert):
    with pytest.raises(playground.PlaygroundError, match="cannot honour eos_penalty"):
        modernbert.generate("Hi", eos_penalty=1)


@pytest.mark.parametrize(
    ("name", "answer"), [("FacebookAI/roberta-base", "Paris"), ("google-bert/bert-base-uncased", "paris")]
)
def test_other_masked_lms_fill_blanks_and_keep_given_text_as_typed(name, answer):
    with playground.load(name, device="cpu") as engine:
        assert engine.generate(canvas=CAPITAL).text == f"The capital of France is {answer}."
        assert engine.generate(canvas="[MASK] likes Café 👍").text.lstrip().endswith(" likes Café 👍")
        assert engine.info.context == 512
