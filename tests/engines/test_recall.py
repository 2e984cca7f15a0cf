"""Trained weights that are wired wrongly do not recall known sentences."""

import json
from copy import copy
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

import playground
from playground.engines.recall import recall
from tests.support.servers import MODERNBERT

pytestmark = pytest.mark.slow


def verdicts(engine):
    return [result.passed for result in recall(engine)]


def test_shifted_predictions_fail(modernbert):
    engine = copy(modernbert)
    engine._family = replace(engine._family, traits=replace(engine._family.traits, shifted=True))
    assert not all(verdicts(engine))


def test_attention_that_stayed_causal_fails(modernbert, monkeypatch):
    predict = modernbert._denoiser.predict

    def causally(queries):
        return predict([replace(query, block_length=1, last_block=len(query.tokens)) for query in queries])

    monkeypatch.setattr(modernbert._denoiser, "predict", causally)
    assert not verdicts(modernbert)[1]


def test_the_same_tensors_cut_into_other_heads_fail(modernbert, tmp_path):
    change = {"num_attention_heads": 6}
    config = Path(hf_hub_download(MODERNBERT, "config.json"))
    for file in set(config.parent.iterdir()) - {config}:
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "config.json").write_text(json.dumps(json.loads(config.read_text()) | change))
    with playground.load(tmp_path, device="cpu") as engine:
        assert not all(verdicts(engine))
