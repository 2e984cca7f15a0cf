"""The built-in model. It is trained, so these tests also check what the samplers are worth."""

from random import Random
from statistics import fmean

import pytest

import playground
from playground import PlaygroundError
from playground.bundled import asset_path
from playground.engines.sudoku.grids import random_puzzle
from playground.engines.sudoku.puzzles import READY, as_text, only_solution, read_puzzle
from training.sudoku import train

PUZZLE = READY["36 clues"]
HARDER = [puzzle for puzzle in READY.values() if puzzle != PUZZLE]
SOLUTION = as_text(only_solution(read_puzzle(PUZZLE)))


@pytest.fixture(scope="module")
def sudoku():
    return playground.load("sudoku", device="cpu")


def tried(engine, count, clues, **settings):
    """The share of fresh puzzles that it solves, and its mean passes."""
    random = Random(clues)
    puzzles, solutions = zip(*(map(as_text, random_puzzle(clues, random)) for _ in range(count)), strict=True)
    traces = engine.generate_many(puzzles, **settings)
    solved = fmean(trace.text == solution for trace, solution in zip(traces, solutions, strict=True))
    return solved, fmean(trace.usage.forward_passes for trace in traces)


def test_it_is_small_and_loads_without_the_hub_beside_a_folder_of_its_name(hub, tmp_path, monkeypatch):
    (tmp_path / "sudoku").mkdir()
    monkeypatch.chdir(tmp_path)
    info = playground.load("sudoku", device="cpu").info
    assert (info.name, info.family) == ("sudoku", "sudoku")
    assert sum(file.stat().st_size for file in asset_path("sudoku").iterdir()) < 3_000_000


@pytest.mark.parametrize("puzzle", [PUZZLE, *(pytest.param(p, marks=pytest.mark.slow) for p in HARDER)])
def test_the_ready_puzzles_show_that_order_matters(sudoku, puzzle):
    by_confidence = sudoku.generate(puzzle)
    assert by_confidence.text == by_confidence.made_with.solution
    assert (by_confidence.usage.forward_passes, by_confidence.finish_reason) == (puzzle.count("."), "stop")
    assert sudoku.generate(puzzle, order="left_to_right").text != by_confidence.text


def test_the_fast_preset_solves_fresh_puzzles_in_few_passes_and_one_pass_does_not(sudoku):
    solved, passes = tried(sudoku, 20, 36, preset="fast")
    assert (solved, passes <= 6.5) == (1, True)
    assert tried(sudoku, 20, 30, steps=1)[0] < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("clues", "preset", "least"), [(36, "exact", 0.98), (30, "exact", 0.9), (36, "fast", 0.97)]
)
def test_its_accuracy_on_fresh_puzzles(sudoku, clues, preset, least):
    assert tried(sudoku, 50, clues, preset=preset)[0] >= least


def test_a_puzzle_may_be_laid_out_in_any_usual_way():
    rows = [PUZZLE[start : start + 9] for start in range(0, 81, 9)]
    drawn = "\n------+------\n".join(f"{' '.join(row[:3])} | {row[3:]}\r" for row in rows)
    numbers = [int(cell) for cell in PUZZLE.replace(".", "0")]
    forms = [PUZZLE.replace(".", "0"), drawn, numbers, str(numbers), [{"role": "user", "content": PUZZLE}]]
    assert [as_text(read_puzzle(form)) for form in forms] == [PUZZLE] * 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"prompt": ""}, "81 cells.*This one has 0"),
        ({"prompt": PUZZLE[1:]}, "This one has 80"),
        ({"prompt": "Why is the sky blue?"}, "small teaching model.*'W' in cell 1"),
        ({"prompt": "." * 9 + "55" + "." * 70}, "5 twice in row 2"),
        ({"prompt": ".7" + "." * 71 + "7" + "." * 7}, "7 twice in column 2"),
        ({"prompt": "...3" + "." * 9 + "3" + "." * 67}, "3 twice in box 2"),
        ({"prompt": "12345678." + "........9" + "." * 63}, "no solution"),
        ({"prompt": SOLUTION}, "no blanks"),
        ({"prompt": PUZZLE, "length": 16}, "cannot honour length"),
        ({"prompt": PUZZLE, "canvas": "1[MASK]"}, "canvas"),
    ],
)
def test_an_invalid_puzzle_gets_the_cause(sudoku, arguments, cause):
    with pytest.raises(PlaygroundError, match=cause):
        sudoku.generate(**arguments)


def test_a_puzzle_with_many_solutions_runs_and_names_none(sudoku):
    trace = sudoku.generate("." * 81, steps=3)
    assert (len(trace.text), "solution" in trace.made_with) == (81, False)


def test_a_saved_run_keeps_its_solution_and_forks(sudoku, tmp_path):
    sudoku.generate(PUZZLE, preset="fast").save(tmp_path / "run.json")
    opened, blank = playground.open_trace(tmp_path / "run.json"), PUZZLE.index(".")
    assert [cell.state == "given" for cell in opened.frames[0].cells] == [cell != "." for cell in PUZZLE]
    wrong = str(int(SOLUTION[blank]) % 9 + 1)
    fork = sudoku.fork(opened, step=0, pin={blank: wrong})
    assert (fork.text[blank], fork.made_with.solution, opened.made_with.solution) == (
        wrong,
        SOLUTION,
        SOLUTION,
    )


def test_a_grid_is_scored_given_its_clues(sudoku):
    blank = PUZZLE.index(".")
    wrong = f"{SOLUTION[:blank]}{int(SOLUTION[blank]) % 9 + 1}{SOLUTION[blank + 1 :]}"
    right, mistaken = (sudoku.score(PUZZLE, grid, samples=8) for grid in (SOLUTION, wrong))
    assert right > max(mistaken + 2, -10)  # with no clues, any grid is one of e to the 50
    with pytest.raises(PlaygroundError, match="81 digits that keep the clues"):
        sudoku.score(PUZZLE, SOLUTION[::-1])


@pytest.mark.slow
def test_the_training_script_repeats_itself_and_makes_a_model_that_loads(tmp_path, monkeypatch):
    monkeypatch.setattr("training.sudoku.SOLUTIONS", 10)
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    for name in "ab":
        train(tmp_path / name, steps=2)
    assert (tmp_path / "a/model.safetensors").read_bytes() == (tmp_path / "b/model.safetensors").read_bytes()
    assert len(playground.load(tmp_path / "a", device="cpu").generate(PUZZLE, steps=1).text) == 81
