"""Each rule of the step, on logits written out by hand, and each setting through a tiny model."""

import numpy as np
import pytest
import torch

from playground.sampling.processors import TextSoFar, processors_for
from playground.sampling.propose import Proposals, propose
from playground.sampling.quotas import even_split, rounded_split, timestep_split
from playground.sampling.rules import choose
from playground.sampling.step import Step
from playground.sampling.traits import SamplerTraits
from playground.sampling.upload import Upload
from playground.settings.text import TextSettings
from tests.support.oracle import tiny
from tests.support.scripted import scripted

MASK = torch.tensor([0])
PLAIN = SamplerTraits()


def proposed(rows, traits=PLAIN, **settings):
    draws = (torch.arange(len(rows)) + 0.5) / len(rows)
    return Proposals(
        *propose(torch.tensor(rows).log(), MASK, draws, TextSettings(**settings), traits).numpy()
    )


def shares(row, **options):
    return np.bincount(proposed([row] * 1000, **options).token.astype(int), minlength=len(row)) / 1000


@pytest.mark.parametrize(
    ("rule", "masks", "steps", "quotas"),
    [
        (even_split, 10, 4, [3, 3, 2, 2]),
        (even_split, 2, 5, [1, 1]),
        (rounded_split, 10, 4, [2, 3, 2, 3]),
        (rounded_split, 5, 3, [2, 1, 2]),
        (rounded_split, 4, 6, [1, 1, 1, 1]),
        (timestep_split, 16, 16, [1] * 14 + [2]),
        (timestep_split, 23, 7, [3] * 6 + [5]),
    ],
)
def test_quotas(rule, masks, steps, quotas):
    assert rule(masks, steps) == quotas


def test_the_mask_is_never_proposed_but_counts_in_confidence():
    for settings in (
        {},
        {"temperature": 1, "top_k": 1},
        {"temperature": 1e-40},
        {"temperature": 1, "top_p": 0},
    ):
        result = proposed([[0.7, 0.1, 0.2]], **settings)
        assert (result.token[0], result.confidence[0]) == (2, pytest.approx(0.2))


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"temperature": 1}, [0, 5, 3, 2]),
        ({"temperature": 0.5}, [0, 25, 9, 4]),
        ({"temperature": 1, "top_k": 2}, [0, 5, 3, 0]),
        ({"temperature": 1, "top_p": 0.6}, [0, 5, 3, 0]),
        ({"temperature": 1, "top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
        (
            {"temperature": 1, "top_k": 2, "top_p": 0.6, "traits": SamplerTraits(top_p_first=True)},
            [0, 5, 3, 0],
        ),
    ],
)
def test_tokens_are_drawn_in_the_right_shares(options, weights):
    assert shares([0.0, 0.5, 0.3, 0.2], **options) == pytest.approx(
        np.array(weights) / sum(weights), abs=0.002
    )


def test_a_wide_nucleus_is_not_cut_short():
    row = (np.linspace(1.01, 1, 2000) / 2010).tolist()
    assert 1580 < proposed([row] * 200, temperature=1, top_p=0.8).token.max() <= 1600


def test_families_score_on_the_plain_or_the_filtered_distribution():
    row = [[0.0, 0.5, 0.3, 0.2]]
    assert proposed(row, top_k=2).confidence[0] == pytest.approx(0.5)
    assert proposed(row, SamplerTraits(scores_filtered=True), top_k=2).confidence[0] == pytest.approx(0.625)


ROWS = [[0, 0.4, 0.3, 0.3, 0], [0, 0.55, 0.15, 0.15, 0.15], [0, 0.6, 0.3, 0.05, 0.05], [0, 0.5, 0.5, 0, 0]]


@pytest.mark.parametrize(
    ("settings", "chosen"),
    [
        ({"order": "confidence"}, {2: "quota"}),
        ({"order": "margin"}, {1: "quota"}),
        ({"order": "entropy"}, {3: "quota"}),
        ({"order": "left_to_right"}, {0: "quota"}),
        ({"order": "random"}, {1: "quota"}),
        ({"threshold": 0.52}, {2: "quota", 1: "threshold"}),
        ({"order": "entropy", "entropy_bound": 0.5}, {3: "quota"}),
        ({"order": "entropy", "entropy_bound": 1}, {3: "quota", 2: "entropy_bound"}),
    ],
)
def test_which_positions_are_committed(settings, chosen):
    draws, result = np.array([0.2, 0.9, 0.1, 0.5], dtype=np.float32), proposed(ROWS, **settings)
    known = (result.token, result.confidence, result.margin, result.entropy, draws)
    step = Step(0, [0, 1, 2, 3], {}, 1, *(dict(enumerate(row)) for row in known), TextSettings(**settings))
    assert choose(step).chosen == chosen


def test_processors_subtract_each_penalty_from_its_own_tokens():
    text = TextSoFar(TextSettings(frequency_penalty=0.5, eos_penalty=3), uses={1: 2, 3: 1}, stops=(2, 3))
    logits = torch.zeros(2, 4)
    for process in processors_for(text, Upload()):
        process(logits)
    assert logits.tolist() == [[0, -1, -3, -3.5]] * 2
    assert processors_for(TextSoFar(TextSettings(), {1: 2}, (2,)), Upload()) == []


def test_an_upload_gives_back_each_array_from_one_buffer():
    upload, cpu = Upload(), torch.device("cpu")
    parts = [upload.floats([0.5]), upload.integers([]), upload.integers([[1, 2], [3, 2**40]])]
    assert [part(cpu).tolist() for part in parts] == [[0.5], [], [[1, 2], [3, 2**40]]]
    assert len({part(cpu).untyped_storage().data_ptr() for part in parts}) == 1
    assert upload.floats([2.0])(cpu).tolist() == [2.0]


BASE = {"length": 24, "steps": 12, "block_length": 12, "temperature": 1.5, "seed": 1, "early_stop": False}


def trajectory(**settings):
    return [frame.token_ids for frame in tiny("llada").stream("Name a boat.", **BASE | settings)]


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 2},
        {"steps": 6},
        {"block_length": 6},
        {"temperature": 0.3},
        {"top_p": 0.3},
        {"top_k": 2},
        {"order": "random"},
        {"order_temperature": 2},
        {"threshold": 0.2},
        {"entropy_bound": 8},
        {"cfg_scale": 2},
        {"cache": "prefix"},
        {"cache": "dual"},
        {"eos_penalty": -30},
        {"frequency_penalty": 5},
        {"lookahead": 2},
    ],
    ids=str,
)
def test_every_setting_takes_effect(change):
    assert trajectory(**change) == trajectory(**change) != trajectory()


def test_a_drawn_seed_is_reported_and_the_settings_repeat_the_run():
    first = tiny("dream").generate("Hi", length=12, temperature=1.5)
    again = tiny("dream").generate("Hi", **first.settings)
    assert [f.token_ids for f in again.frames] == [f.token_ids for f in first.frames]
    assert tiny("dream").generate("Hi", length=1).settings.seed != first.settings["seed"]


def test_lookahead_sets_the_masks_in_sight_and_only_masks_of_the_block_get_logits(monkeypatch):
    engine, seen = tiny("llada"), []
    predict = engine._denoiser.predict
    monkeypatch.setattr(engine._denoiser, "predict", lambda queries: seen.extend(queries) or predict(queries))
    trace = engine.generate([1, 2], length=4, block_length=2, lookahead=3, early_stop=False)
    assert [(len(query.tokens), len(query.rows)) for query in seen] == [(7, 2), (7, 1), (9, 2), (9, 1)]
    assert len(trace.frames[-1].cells) == 4


def test_the_end_penalty_holds_off_a_stop_token():
    engine, length = scripted("a<|im_end|>b")
    assert engine.generate("Hi", length=length).finish_reason == "stop"
    assert engine.generate("Hi", length=length, eos_penalty=20).finish_reason == "length"
