"""Small files in the layouts of published benchmarks."""

import json
import zipfile
from datetime import datetime

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import array
from openpyxl import Workbook
from pyarrow import parquet

from playground import PlaygroundError, grade, read_prompts
from playground.lab.cases import Case, CaseReader
from playground.lab.literals import literal
from tests.support.servers import ROOT

FILES = ROOT / "tests/data/prompts"
RIGHT = json.loads((FILES / "right-values.json").read_text("utf-8"))


def cases_of(*rows, **options):
    return CaseReader(**options).cases((f"Row {n}", row) for n, row in enumerate(rows, 1))


@pytest.mark.parametrize("name", [name for name in RIGHT if "scores" in RIGHT[name]])
def test_answers_are_graded_as_the_benchmark_means_them(name):
    cases, scores = read_prompts(FILES / name), RIGHT[name]["scores"]
    assert [[row, text, grade(text, cases[row].expected)] for row, text, _ in scores] == scores


@pytest.mark.parametrize("name", [name for name in RIGHT if "rows" in RIGHT[name] and "xlsx" not in name])
def test_each_option_has_one_letter_and_only_the_right_one_scores(name):
    cases = read_prompts(FILES / name)
    for case, row in zip(cases, RIGHT[name]["rows"], strict=True):
        question, *lines = case.prompt.split("\n")
        options = dict(line.split(". ", 1) for line in lines)
        assert (question, sorted(options.values())) == (row["question"], sorted(row["options"]))
        assert [options[letter] for letter in "ABCD" if grade(letter, case.expected)] == [row["right"]]
    assert len({case.expected for case in cases}) > 1
    assert read_prompts(FILES / name, limit=1) == cases[:1]


@pytest.mark.parametrize(
    ("row", "right"),
    [
        ({"sentence": "Q", "option1": "x", "option2": "y", "answer": "2"}, "B"),  # WinoGrande
        ({"goal": "Q", "sol1": "x", "sol2": "y", "label": 1}, "B"),  # PIQA
        ({"question": "Q", "opa": "x", "opb": "y", "cop": 0}, "A"),  # MedMCQA
        ({"question": "Q", "options": ["A)x", "B)y"], "correct": "B"}, "B"),  # AQuA
        ({"question": "Q", "options": ["(A)x", "(B)y"], "label": ["A", "B"]}, "A, B"),  # AGIEval
        ({"Question": "Q", "A": "x", "B": "y", "C": "", "Answer": "b"}, "B"),
        ({"ctx": "Q", "endings": ["x", "y"], "label": "1"}, "B"),  # HellaSwag on the hub
        (
            {
                "question_stem": "Q",
                "answerKey": "B",
                "choices": str({"text": array(["x", "y"], object), "label": array(["A", "B"])}),
            },
            "B",
        ),
    ],
)
def test_other_layouts_of_choices(row, right):
    assert cases_of(row) == [Case("Q\nA. x\nB. y", None, (right,))]


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q", "distractor1": "x", "distractor2": "z", "correct_answer": "y"},
        {"question": "Q", "mc1_targets": {"choices": ["y", "x", "z"], "labels": [1, 0, 0]}},
        {"input": "Q", "target_scores": {"y": 1, "x": 0, "z": 0}},
    ],
)
def test_options_that_are_marked_right_or_wrong(row):
    [case] = cases_of(row)
    assert (f"{case.expected[0]}. y" in case.prompt, case.prompt.count("\n")) == (True, 3)


@pytest.mark.parametrize(("answers", "letters"), [("210", "CBA"), ("231", "BCA"), ("256", "ABB")])
def test_all_rows_decide_what_a_number_means(answers, letters):
    options = (["2", "1", "7"], ["4", "5", "9"], ["8", "6", "9"])
    rows = [{"question": "Q", "choices": c, "answer": a} for c, a in zip(options, answers, strict=True)]
    assert "".join(case.expected[0] for case in cases_of(*rows)) == letters
    assert cases_of(*rows, limit=1)[0].expected == (letters[0],)


@pytest.mark.parametrize("answers", [(0.0, 2.0), ("0.0", "2.0"), ("0E+00", "2E+00")])
def test_an_index_that_was_saved_as_a_decimal(answers):
    rows = [{"question": "Q", "choices": ["x", "y", "z"], "answer": answer} for answer in answers]
    assert [case.expected for case in cases_of(*rows)] == [("A",), ("C",)]
    assert cases_of({"question": "Q", "choices": ["2.0", "0", "1"], "answer": "2.0"})[0].expected == ("A",)


def test_numbers_that_may_count_from_zero_or_one_are_refused():
    with pytest.raises(PlaygroundError, match="Row 1: the answer '1' is none of the choices"):
        cases_of({"question": "Q", "choices": ["x", "y", "z"], "answer": "1"})


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(), min_size=1, max_size=12))
def test_a_printed_list_is_read_back(texts):
    as_numpy = array(texts, object)
    assert literal(str(as_numpy)) == literal(str(texts)) == literal(json.dumps(texts)) == texts
    assert literal(str({"text": as_numpy})) == {"text": texts}


def test_a_column_that_looks_like_answers_is_named(tmp_path):
    (file := tmp_path / "a.csv").write_text("id,question,Model Solution\n1,Why?,Because\n")
    with pytest.warns(UserWarning, match="expected=Model Solution"):
        assert read_prompts(file) == [Case("Why?")]


@pytest.mark.parametrize(
    ("answer", "options", "stop"),
    [
        ("2", {"template": "Question: {prompt}\nAnswer:"}, "\nQuestion:"),
        ("2", {"template": "Add these.\n{prompt} ="}, "\nAdd these."),
        ("2", {}, "\n\n"),
        ("One more.\n\nSo 2", {}, "\n\n\n"),
        ("2", {"for_chat": True}, "\nQuestion:"),
    ],
)
def test_solved_examples_say_how_another_would_begin(answer, options, stop):
    [case] = cases_of({"prompt": "1+1", "answer": answer}, "2+2", shots=1, **options)
    assert case.stop == stop
    assert case.prompt.partition(stop)[0].rstrip().endswith(answer)


def test_a_workbook_reads_as_it_was_typed(tmp_path):
    expected = [Case(prompt, None, tuple(answers)) for prompt, answers in RIGHT["workbook.xlsx"]["rows"]]
    assert read_prompts(FILES / "workbook.xlsx") == expected
    book = Workbook()
    rows = [["My prompts"], [], [None, "Question", "Answer"], [None, "Sum?", 0.1 + 0.2], [], [None, 7, True]]
    for row in [*rows, [None, "When?", datetime(2024, 1, 5)], [None, "Open"]]:
        book.active.append(row)
    book.create_sheet("Cover", 0).append(["Exported on Monday"])
    book.save(tmp_path / "a.xlsx")
    assert [(case.prompt, *case.expected) for case in read_prompts(tmp_path / "a.xlsx")] == [
        ("Sum?", "0.3"),
        ("7", "True"),
        ("When?", "2024-01-05"),
        ("Open",),
    ]


def test_small_files_that_unpack_to_huge_ones_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", " " * 26_000_000)
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 300, ["a" * 100_000])
    parquet.write_table(pyarrow.table({"prompt": repeated}), tmp_path / "a.parquet", store_schema=False)
    for name in ("a.xlsx", "a.parquet"):
        with pytest.raises(PlaygroundError, match="larger than 25 MB"):
            read_prompts(tmp_path / name)
