"""Sweeps from Python, on real runs."""

import csv
import gc
from xml.etree import ElementTree

import pytest

from playground import PlaygroundError, Trace
from playground.engines.masked.engine import MaskedEngine
from playground.lab.sweep import sweep
from playground.lab.sweep.axes import parse_axes
from tests.support import pipelines
from tests.support.oracle import ORACLE, tiny
from tests.support.servers import MODERNBERT

LLADA, DREAM = str(ORACLE / "llada"), str(ORACLE / "dream")
SHORT = {"length": 8, "early_stop": False, "device": "cpu"}


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("name", "given", "values"),
    [
        ("steps", "4, 8,16,", (4, 8, 16)),
        ("steps", "1..3, 10..40x2", (1, 2, 3, 10, 20, 40)),
        ("steps", range(2, 7, 2), (2, 4, 6)),
        ("temperature", "0..0.3+0.1", (0, 0.1, 0.2, 0.3)),
        ("threshold", "off, .5", ("off", 0.5)),
        ("Early-stop", "true,false", (True, False)),
        ("regex", r"\d{1,3}, [(,]\,,(a|,)", (r"\d{1,3}", r"[(,]\,", "(a|,)")),
        ("choices", '["a]", "b,"], ["c"]', (["a]", "b,"], ["c"])),
        ("rule_options", '{"a": 1, "b": 2}, a=3', ({"a": 1, "b": 2}, {"a": 3})),
        ("model", "../a, b/c", ("../a", "b/c")),
    ],
)
def test_values_are_lists_or_ranges(name, given, values):
    assert parse_axes({name: given}, "text")[0].values == values


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"vary": ["steps"]}, "one or two settings"),
        ({"vary": {"steps": [1], "seed": [1], "top_k": [1]}}, "one or two settings"),
        ({"vary": {"stepz": [1]}}, "Did you mean steps"),
        ({"vary": {"scheduler": ["ddim"]}}, "cannot be varied for text models"),
        ({"vary": {"steps": [4, 0]}}, "steps must be a whole number"),
        ({"vary": {"steps": [4, "4"]}}, "4 twice"),
        ({"vary": {"steps": []}}, "got none"),
        ({"vary": {"steps": 4}}, "a list such as"),
        ({"vary": {"steps": "1:4"}}, "a range such as"),
        ({"vary": {"steps": "8..4"}}, "must rise"),
        ({"vary": {"seed": "0..8x2"}}, "must rise"),
        ({"vary": {"top_p": "0.1..0.9"}}, "needs a step"),
        ({"vary": {"seed": range(10**12)}}, "1 to 64 values"),
        ({"scorer": "fuzzy"}, "scorer must be one of auto"),
        ({"scorer": "exact"}, "needs texts with expected answers"),
        ({"limit": 0}, "limit must be"),
        ({"batch": 0}, "batch must be"),
        ({"template": "Q: {question}"}, "{question} is not in"),
        ({"store": ORACLE / "llada" / "config.json"}, "cannot hold the sweep's runs"),
        ({"vary": {"quantization": "none,int3"}}, "quantization must be one of"),
        ({"steps": 4}, "both varied and fixed"),
        ({"temperature": 9}, "temperature must be"),
        ({"prompt": " "}, "nothing to generate from"),
        ({"prompts": ["a"]}, "either one prompt"),
        ({"vary": {"length": [4]}, "fill": True}, "sets its own length"),
        ({"variants": ["fast"]}, "1 to 64 names"),
        ({"variants": {}}, "1 to 64 names"),
        ({"variants": {"": {}}}, "A variant's name"),
        ({"variants": {"a": 3}}, "must map settings"),
        ({"variants": "a:\na: top_k=2"}, "Two variants are named a"),
        ({"variants": {"a": {"top_kk": 2}}}, "In the variant a: .* Did you mean top_k"),
        ({"variants": {"a": {"temperature": 9}}}, "In the variant a: temperature must be"),
        ({"variants": {"a": {"rule": "mine"}}}, "mine"),
        ({"variants": {"a": {"steps": 4}}}, "both varied and set by a variant"),
        ({"variants": {"a": {"length": 4}}, "fill": True}, "sets its own length"),
        ({"kind": "image", "expected": "a"}, "no expected answers"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_load(loads, arguments, cause):
    with pytest.raises(PlaygroundError, match=cause):
        sweep(**{"prompt": "Hi", "vary": {"steps": [2]}, "model": LLADA} | arguments)
    assert loads == []


def test_cells_are_the_plain_runs_with_one_seed_held_against_the_exact_run():
    result = sweep(
        "A boat", vary={"steps": [2, 8], "block_length": [4, 32]}, model=LLADA, temperature=1, **SHORT
    )
    plain = {"length": 8, "early_stop": False, "temperature": 1, "seed": result.seed}
    exact = tiny("llada").generate("A boat", **plain).frames[-1].token_ids
    for cell in result.cells:
        ids = tiny("llada").generate("A boat", **plain, **cell.values).frames[-1].token_ids
        assert cell.trace.frames[-1].token_ids == ids
        assert cell.exact.frames[-1].token_ids == exact
    assert [point.forward_passes for point in result.points] == [2, 2, 8, 8]
    assert (result.points[-1].quality, result.status) == (1, "Finished 5 of 5 runs")


def test_the_exact_run_takes_no_fixed_shortcut_and_follows_the_seed():
    result = sweep(
        "A boat", vary={"seed": [1, 2]}, model=LLADA, preset="fast", steps=2, temperature=1, **SHORT
    )
    exact = [cell.exact for cell in result.cells]
    assert [(t.settings.seed, t.settings.preset, t.usage.forward_passes) for t in exact] == [
        (1, "exact", 8),
        (2, "exact", 8),
    ]
    assert all(cell.quality < 1 for cell in result.cells)


def test_each_model_loads_once_and_one_that_fails_spoils_only_its_cells(loads, tmp_path):
    models = [LLADA, str(tmp_path / "gone"), DREAM]
    result = sweep(prompts=["a", "b"], vary={"steps": [2, 4], "model": models}, **SHORT)
    assert loads == [(LLADA, "none"), "closed", (DREAM, "none"), "closed"]
    for cell in result.cells:
        if cell.values["model"] == models[1]:
            assert "neither a folder nor a hub id" in cell.error
        else:
            assert cell.trace.model == cell.exact.model == cell.values["model"]


def test_quantizations_are_held_against_the_whole_weights(loads):
    result = sweep("a", vary={"steps": [2, 4], "quantization": ["int8", "none"]}, model=LLADA, **SHORT)
    assert loads == [(LLADA, "none"), "closed", (LLADA, "int8"), "closed"]
    assert len({id(cell.exact) for cell in result.cells}) == 1
    assert all(cell.quality is not None for cell in result.cells)


def test_a_cell_that_fails_says_why_and_the_rest_go_on():
    failed, good = sweep("a", vary={"length": [8192, 4]}, model=LLADA).cells
    assert "exceed the model's context" in failed.error
    assert (failed.quality, good.quality) == (None, 1)


def test_an_interrupt_keeps_what_is_finished_and_closes_the_model(loads):
    def interrupt(so_far):
        if so_far.done == 3 and not so_far.stopped:
            raise KeyboardInterrupt

    result = sweep(prompts=["a", "b"], vary={"steps": [2, 4]}, model=LLADA, progress=interrupt, **SHORT)
    assert [cell.trace is not None for cell in result.cells] == [True, True, False, False]
    assert [point.prompts for point in result.points] == [1, 1]
    assert (result.status, loads[-1]) == ("Stopped after 3 of 6 runs", "closed")


def test_trained_weights_are_scored_on_what_they_wrote(tmp_path):
    file = tmp_path / "capitals.csv"
    file.write_text(
        "Prompt;Answer\nThe capital of France is [MASK].;paris\n"
        "=Rome is in Italy. The capital of France is [MASK].;Rome\nIt is [MASK].;\n"
    )
    result = sweep(prompts=file, fill=True, vary={"steps": [1]}, model=MODERNBERT, device="cpu")
    assert [cell.quality for cell in result.cells] == [1, 0, None]
    assert (result.points[0].quality, result.total) == (0.5, 3)
    assert "without an expected answer" in result.warnings[0]

    result.save(tmp_path / "out.csv")
    first, second, _ = rows_of(tmp_path / "out.csv")
    assert (first["text"], first["quality"]) == ("The capital of France is Paris.", "1.0")
    assert second["prompt"].startswith("'=Rome")
    assert second["text"].startswith("'=Rome")
    result.save(tmp_path / "out.svg")
    titles = ElementTree.parse(tmp_path / "out.svg").findall(".//{*}circle/{*}title")
    assert [title.text for title in titles] == ["steps 1: 50% at 1 passes"]
    with pytest.raises(PlaygroundError, match=r"\.csv, \.svg, \.html or \.png"):
        result.save(tmp_path / "out.xlsx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["capitals.csv", "out.csv", "out.svg"]


def test_pictures_sweep_too(tmp_path):
    pipelines.photo().save(tmp_path / "start.png")
    start = {"image": str(tmp_path / "start.png"), "strength": 0.5, "seed": 3}
    result = sweep(vary={"steps": [2, 3]}, model=pipelines.folder("ddpm"), device="cpu", seed=3)
    assert pipelines.same(
        result.cells[0].trace.images, pipelines.engine("ddpm").generate(steps=2, seed=3).images
    )
    assert (result.total, result.best, result.verdict, result.warnings) == (2, None, "", [])
    assert [(cell.quality, cell.exact) for cell in result.cells] == [(None, None)] * 2
    assert [point.forward_passes for point in result.points] == [2, 3]
    assert len(ElementTree.fromstring(result.to_svg()).findall(".//{*}image")) == 2
    with pytest.raises(PlaygroundError, match="Pictures have no quality"):
        result.paired(*result.points)
    assert result.to_dict()["cells"][0]["thumbnails"][0].startswith("data:image/")

    [cell] = sweep("a", vary={"steps": [4]}, model=pipelines.folder("sd"), device="cpu", **start).cells
    assert pipelines.same(cell.trace.images, pipelines.engine("sd").generate("a", steps=4, **start).images)


def test_prompts_with_holes_are_canvases_or_get_a_warning():
    holes = {"prompts": ["A [MASK*2] boat", "A train"], "model": LLADA, "device": "cpu"}
    result = sweep(**holes)
    assert [cell.trace.settings.canvas for cell in result.cells] == ["A [MASK*2] boat", None]
    [warning] = result.warnings
    assert ("agree with themselves" in warning, result.verdict) == (True, "")
    for otherwise in ({"fill": False}, {"length": 2}):
        plain = sweep(**holes | otherwise, steps=1, scorer=lambda text, expected: 1)
        assert plain.cells[0].trace.prompt == "A [MASK*2] boat"
        assert "[MASK] is ordinary text in 1 of the prompts" in plain.warnings[0]


def test_a_function_scores_and_the_best_point_is_the_cheapest_of_the_right_ones():
    def scorer(text, expected):
        return 1 / 0 if expected == ("bad",) else len(expected)

    prompts = [{"prompt": "a", "expected": "b"}, "c", {"prompt": "d", "expected": "bad"}]
    result = sweep(prompts=prompts, vary={"steps": [4, 2, 8]}, scorer=scorer, model=LLADA, **SHORT)
    assert [cell.quality for cell in result.cells[::3]] == [1, 0, None]
    assert "The scorer failed with ZeroDivisionError" in result.cells[-1].error
    assert result.best.settings == result.to_dict()["best"]["settings"] == {"steps": 2}
    assert result.verdict == (
        "Best: steps 2, with 50.0% (95% interval 9.5% to 90.5%) in 2 passes. "
        "The data cannot tell it apart from steps 4; steps 8."
    )


@pytest.mark.parametrize(
    ("arguments", "widest"),
    [({"vary": {"seed": [1, 2]}}, 6), ({"vary": {"cache": ["none", "dual"]}}, 1), ({"batch": 2}, 2)],
)
def test_runs_share_passes_unless_their_time_is_the_point(monkeypatch, arguments, widest):
    sizes, step = [], MaskedEngine.step
    monkeypatch.setattr(MaskedEngine, "step", lambda self, runs: sizes.append(len(runs)) or step(self, runs))
    prompts = [{"prompt": prompt, "expected": "x"} for prompt in "abc"]
    length = 64 if widest > 1 else 2  # runs join between steps, so the first must outlast the others' start
    sweep(prompts=prompts, model=LLADA, length=length, early_stop=False, **arguments)
    assert max(sizes) == widest


def test_a_stopped_sweep_resumes_from_its_store_with_its_seed(loads, tmp_path):
    def interrupt(so_far):
        if so_far.done == 4 and not so_far.stopped:
            raise KeyboardInterrupt

    arguments = {"prompts": ["a", "b"], "vary": {"steps": [2, 4]}, "model": LLADA, "temperature": 1, **SHORT}
    stopped = sweep(**arguments, store=tmp_path / "runs", progress=interrupt)
    resumed = sweep(**arguments, store=tmp_path / "runs")
    whole = sweep(**arguments, seed=stopped.seed)
    assert (resumed.resumed, resumed.status) == (4, "Finished 6 of 6 runs")
    assert [(c.text, c.quality) for c in resumed.cells] == [(c.text, c.quality) for c in whole.cells]

    loads.clear()
    assert (sweep(**arguments, store=tmp_path / "runs").resumed, loads) == (6, [])
    for other in ({"dtype": "bfloat16"}, {"raw": True}, {"prompts": ["c"]}):
        assert sweep(**arguments | other, store=tmp_path / "runs").resumed == 0


@pytest.mark.slow
def test_a_long_sweep_keeps_no_traces_in_memory():
    def traces():
        gc.collect()
        return sum(type(one) is Trace for one in gc.get_objects())

    before = traces()
    prompts = [{"prompt": f"{number}+1?", "expected": number + 1} for number in range(501)]
    result = sweep(prompts=prompts, vary={"steps": [1, 2]}, model=LLADA, **SHORT)
    assert result.status == "Finished 1002 of 1002 runs"
    assert traces() - before < 10
    assert result.cells[-1].trace.prompt == "500+1?"
