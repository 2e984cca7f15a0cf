import pytest
import torch

from tests.support.oracle import (
    FOLDERS,
    cases,
    expected,
    query_of,
    rows_of,
    settings_of,
    tiny,
    trajectory_of,
    without_repeats,
)

CASES = [
    pytest.param(folder, case, id=f"{folder}-{case['name']}") for folder in FOLDERS for case in cases(folder)
]


@pytest.mark.parametrize("form", ["prompt_ids", "messages"])
@pytest.mark.parametrize(("folder", "case"), CASES)
def test_every_step_matches_the_authors_sampler(folder, case, form):
    trace = tiny(folder).generate(case[form], **settings_of(case))
    assert trace.usage.prompt_tokens == len(case["prompt_ids"])
    mask = expected(folder)["token_ids"]["mask"]
    rows, wanted = rows_of(trace, mask), trajectory_of(case, mask)
    if expected(folder)["attention"] == "block_causal":
        rows = without_repeats(rows)  # a step may commit only beyond the canvas, or find nothing to edit
    if mask in wanted[-1]:  # the authors stopped after the block with a stop token
        rows = rows[: len(wanted)]
    assert rows == wanted


@pytest.mark.parametrize("folder", FOLDERS)
def test_logits_match_the_authors_model(folder):
    for sample in expected(folder)["forward"]:
        with torch.inference_mode():
            [logits] = tiny(folder)._denoiser.predict([query_of(sample)])
        torch.testing.assert_close(logits, torch.tensor(sample["logits"]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("folder", FOLDERS)
def test_special_tokens_are_found(folder):
    ids, known = tiny(folder)._ids, expected(folder)["token_ids"]
    assert ids.mask == known["mask"]
    assert {known["eos"], known["end_of_turn"]} - {None} <= set(ids.stops)
