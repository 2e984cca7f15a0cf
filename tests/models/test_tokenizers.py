"""Tokenizers in the forms in which they are published."""

import json

import pytest
import sentencepiece
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

import playground

TEXT = "the river runs through the old town and under seven bridges"
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.mark.parametrize(
    ("kind", "model_class", "tokenizer", "file", "algorithm"),
    [
        ("llama", AutoModelForCausalLM, "LlamaTokenizer", "tokenizer.model", "bpe"),
        ("xlm-roberta", AutoModelForMaskedLM, "XLMRobertaTokenizer", "sentencepiece.bpe.model", "unigram"),
    ],
)
def test_a_sentencepiece_model_needs_no_tokenizer_json(
    hub, tmp_path, kind, model_class, tokenizer, file, algorithm
):
    folder = hub.folders["test/pieces"] = tmp_path / "model"
    model_class.from_config(AutoConfig.for_model(kind, vocab_size=64, **SIZES)).save_pretrained(folder)
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": tokenizer}))
    with (folder / file).open("wb") as written:
        options = {"vocab_size": 40, "hard_vocab_limit": False, "model_type": algorithm, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([TEXT]), model_writer=written, **options
        )
    pieces = sentencepiece.SentencePieceProcessor(str(folder / file)).encode(TEXT, out_type=str)
    with playground.load("test/pieces", device="cpu") as engine:
        spelt = [engine.vocabulary.token_bytes(token).decode() for token in engine.vocabulary.encode(TEXT)]
        assert spelt == [piece.replace("▁", " ") for piece in pieces]
        assert engine.generate(TEXT, length=2).finish_reason
