"""Named variants, repeats and paired verdicts, on real runs."""

from random import Random

import pytest
from scipy import stats

from playground import PlaygroundError, sweep
from playground.engines.sudoku.grids import random_puzzle
from playground.engines.sudoku.puzzles import as_text
from playground.lab.sweep.variants import read_variants
from tests.support.oracle import ORACLE, tiny

LLADA, DREAM = str(ORACLE / "llada"), str(ORACLE / "dream")
SHORT = {"model": LLADA, "length": 4, "early_stop": False, "device": "cpu"}


@pytest.fixture(scope="module")
def puzzles():
    random = Random(0)
    pairs = [random_puzzle(34, random) for _ in range(12)]
    prompts = [{"prompt": as_text(puzzle), "expected": as_text(solution)} for puzzle, solution in pairs]
    variants = {"careful": {"steps": 6}, "twin": {"steps": 6}, "hasty": {"steps": 1}}
    return sweep(prompts=prompts, variants=variants, vary={"seed": [1, 2]}, model="sudoku", scorer="exact")


def test_seeds_are_pooled_and_do_not_count_as_prompts(puzzles):
    assert [(p.settings, p.prompts, p.runs, p.forward_passes) for p in puzzles.points] == [
        ({"variant": name}, 12, 24, passes) for name, passes in (("careful", 6), ("twin", 6), ("hasty", 1))
    ]
    solved = round(puzzles.points[2].quality * 12)
    assert puzzles.points[2].interval == pytest.approx(
        stats.binomtest(solved, 12).proportion_ci(method="wilson")
    )
    assert puzzles.verdict.startswith("Best: careful, with")
    assert puzzles.verdict.endswith("The data cannot tell it apart from twin.")
    assert puzzles.to_csv().startswith("variant,seed,prompt,")


def test_a_real_difference_is_found_and_its_prompts_are_listed(puzzles):
    paired = puzzles.paired("careful", "hasty")
    careful, _, hasty = puzzles.points
    lost = len(paired.disagreements)
    assert paired.difference == pytest.approx(careful.quality - hasty.quality) == lost / 12
    assert (paired.p, paired.forward_passes) == (pytest.approx(2 / 2**lost), (6, 1))
    assert 0 < paired.interval[0] < paired.difference < paired.interval[1] <= 1
    assert paired.verdict.startswith("careful scores higher than hasty, on 12 prompts with 2 seeds.")
    for one in paired.disagreements:
        both = one.comparison
        assert both.left.text == one.a.expected[0] != both.right.text
        assert one.prompt == both.left.prompt == both.right.prompt
    back = puzzles.paired(hasty, careful)
    assert (back.difference, back.p, back.interval[1]) == (-paired.difference, paired.p, -paired.interval[0])


def test_no_difference_is_said_plainly(puzzles):
    paired = puzzles.paired("twin", "careful")
    assert (paired.difference, paired.p, paired.disagreements) == (0, 1, [])
    assert paired.interval[0] < -0.1 < 0.1 < paired.interval[1]
    assert paired.verdict.startswith("The data cannot tell twin and careful apart")
    with pytest.raises(PlaygroundError, match=r"'fast' names no point .* careful; twin; hasty"):
        puzzles.paired("fast", "careful")


def test_a_variant_overrides_what_is_fixed_and_may_name_a_model():
    variants = {"plain": {}, "other": {"model": DREAM, "Length": 6, "seed": 9, "top_k": None}}
    result = sweep("A boat", expected="x", variants=variants, vary={"steps": [1, 2]}, seed=3, **SHORT)
    wanted = [
        tiny(model).generate("A boat", length=length, seed=seed, steps=steps, early_stop=False).text
        for model, length, seed in (("llada", 4, 3), ("dream", 6, 9))
        for steps in (1, 2)
    ]
    assert [cell.text for cell in result.cells] == wanted
    assert [row["seed"] for row in result.to_records()] == [3, 3, 9, 9]
    with pytest.raises(PlaygroundError, match="'plain' names 2 points"):
        result.paired("plain", "other")
    assert result.paired({"variant": "other", "steps": 2}, result.points[0]).a == "other, steps 2"


def test_a_run_that_failed_is_left_out_of_both_sides():
    prompts, variants = ["a", "b", "c"], {"short": {}, "long": {"length": 8}, "too long": {"length": 8192}}
    scores = iter([1, 0, 1, 2, 0, 0])  # 2 is refused

    result = sweep(prompts=prompts, variants=variants, scorer=lambda *_: next(scores), batch=1, **SHORT)
    paired = result.paired("short", "long")
    assert (paired.prompts, paired.difference) == (2, 0.5)
    assert paired.verdict.endswith("Runs that only one of them has are left out: 1.")
    with pytest.raises(PlaygroundError, match="No prompt has a quality for both"):
        result.paired("short", "too long")
    assert [(one["a"], one["disagreements"]) for one in result.to_dict()["pairs"]] == [("long", [[1, 0]])]


def test_variants_are_typed_one_a_line():
    typed = 'baseline\n\n my rule : rule=factor, stop="a: b"\r\nsteps=4\nregex=a:b'
    assert read_variants(typed) == {
        "baseline": {},
        "my rule": {"rule": "factor", "stop": "a: b"},
        "steps=4": {"steps": "4"},
        "regex=a:b": {"regex": "a:b"},
    }
