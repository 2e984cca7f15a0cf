"""Whether a text gives the expected answer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from playground import PlaygroundError
from playground.lab.grading import grade, mark
from playground.lab.grading.mathematics import TOO_SLOW, Checker


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (
            "It is 6*7=<<6*7=42>>42 jars.\n#### 42",
            ["They hold 42 jars.", "#### 42"],
            ["13 jars.", "", "Many"],
        ),
        ("4", ["Convert the answer to weeks: 28 days make 4 weeks."], ["To answer, 4 weeks make 28 days."]),
        (
            "18",
            [
                "The answer should be 18, not 16.",
                "The answer to the question is 18 dollars for 7 days.",
                "**Answer**\n18 dollars for 7 days",
                "Answer = 18, for 7 days",
            ],
            ["The answer should be 16, not 18."],
        ),
        ("So 40 + 2.\nA: 1,042", ["It costs $1042.00.", "**1,042**"], ["42", "1042, less 2 is 1040"]),
        (
            4,
            ["9 - 5 = 4. The answer is 4.", "The answer is 4. Check: 4 + 5 = 9", "<answer>4</answer> of 9"],
            [
                "9 - 5 = 4, and 4 + 3 = 7. The answer is 7.",
                "-4",
                "4.5",
                "14",
                "So $x=4$, and we have 7 left.",
            ],
        ),
        (
            18,
            ["She has $5 and gets $13, so $18.", "#### 18\n\nQ: And 7 more?", "\\boxed{18} in 2 days"],
            ["$5"],
        ),
        (
            18,
            ["The answer is 18 dollars for 7 days.", "The answer is 9 times 2 = 18"],
            ["The answer is 7 days at 18"],
        ),
        ("-3", ["It falls to \u22123 degrees."], ["3"]),
        ("0.5", ["1/2", "\\frac{1}{2}", "It is .5"], ["0.55"]),
        (
            "\\frac{5}{8}",
            ["\\boxed{\\dfrac{5}{8}}", "0.625", "So it is $5/8$."],
            ["\\boxed{\\frac{5}{9}}", "8"],
        ),
        ("So $\\boxed{3\\sqrt{13}}$.", ["\\sqrt{117}", "The answer is 3\\sqrt{13}."], ["13", "3"]),
        ("p - q", ["\\boxed{-q + p}"], ["\\boxed{p - q + 1}"]),
        (
            "\\text{Evelyn}",
            ["It is Evelyn.", "\\boxed{\\text{evelyn}}"],
            ["Not Evelyn: \\boxed{\\text{Carla}}"],
        ),
        ("True", ["Yes, no doubt.", "not False is **True**", "No hurry. Answer: true"], ["Not true", "Hm"]),
        ("no", ["No.", "The answer is False. Yes, really."], ["Yes, no doubt.", "Nobody"]),
        ("0230", ["0230"], ["0231"]),
        (
            "3142243142131324" * 5,
            ["So: " + "3142243142131324" * 5],
            ["3142243142131324" * 4 + "3142243142131342"],
        ),
        ("2024-01-05", ["On 2024-01-05."], ["2018"]),
        ("44-15=29,79-29=50", ["44-15=29,79-29=50"], ["50"]),
        (
            "B",
            [
                "B",
                "(b)",
                "B. A boat",
                "A is wrong. The answer is (B).",
                "I think B is a fit.",
                "Answer: **B**",
            ],
            ["A", "A boat", "A. x\nB. y", "B is wrong, so the answer is C.", "Plan B or C"],
        ),
        ("A", ["A", "The answer is A because it floats."], ["A boat floats.", "The answer is a boat."]),
        ("18", ["Each egg ($2) times nine eggs gives the total ($18)."], ["The answer is 18 or 20."]),
        ("Paris", ["Not Lyon. The answer is Paris."], ["It is not Paris. The answer is Lyon."]),
        ("4.5e33", ["\\boxed{4.5 \\times 10^{33}}", "The answer is 4.5e33"], ["4.5", "\\boxed{4.5e32}"]),
        ("1e-9", ["\\boxed{1 \\times 10^{-9}}"], ["\\boxed{5e-9}", "0"]),
        ("A, C", ["答案是AC。", "The answers are A and C."], ["A", "(A) or (C)", "A, B, C"]),
        ("A", ["\n" * 30_000 + "A"], ["(A) or (C)", "\n" * 30_000]),
        ("41", ["She answered 5 of them.\nSo 26 + 15 = 41", "That gives the total (41)."], []),
        (
            "J",
            ["So 5 J is the work. " * 20 + "The closest option is (J)."],
            ["The work is 5 J a minute. " * 20],
        ),
        (
            "True",
            ["So it goes on. " * 30 + "It is true"],
            ["So: " + "not False and True = " * 20 + "not False and"],
        ),
        (")", ["Close it:\n```\n)\n```", "It needs )"], ["31: ] ; stack: (\n32: )"]),
        (["Paris", 75], ["It is PARIS.", "Number 75"], ["Parisian"]),
    ],
)
def test_the_final_answer_counts(expected, right, wrong):
    assert [text for text in right + wrong if grade(text, expected)] == right


def test_each_scorer_judges_in_its_own_way_and_shows_what_it_read():
    text = "4, or rather 7."
    assert [mark(text, ("4",), name) for name in ("math", "contains", "exact", "choice")] == [
        (0, "7"),
        (1, "4"),
        (0, text),
        (0, None),
    ]
    assert grade(" paris.\n", "Paris", "exact")
    assert grade(text, 7, lambda text, expected: text.endswith(f"{expected[0]}."))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("a", "b", "fuzzy"), "scorer must be one of"),
        (("a", []), "no expected answer"),
        ((None, "b"), "text must be text"),
        (("a", "b", lambda *_: 2), "from 0 to 1"),
        (("a", "b", lambda *_: None), "scorer failed with TypeError"),
    ],
)
def test_bad_input_is_refused(arguments, cause):
    with pytest.raises(PlaygroundError, match=cause):
        grade(*arguments)


def test_what_a_model_wrote_is_never_run(tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    assert not any(grade(text, 1, "math") for text in (code, f"\\boxed{{{code}}}", f"The answer is {code}"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_an_endless_answer_is_given_up_off_the_main_thread_and_the_next_is_checked():
    checker = Checker(seconds=2)
    with ThreadPoolExecutor(1) as thread:
        replies = list(thread.map(checker.compare, [["$9^{9^{9^{9}}}$"], ["$1+1$"]], [["$2$"]] * 2))
    checker.close()
    assert replies == [(False, TOO_SLOW), (True, "1+1")]


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("So the answer is (H).\n\nQuestion:\nWhich rock?\nAnswer: The answer is (J).", "H", "J"),
        ("3 + 4 = 7\n#### 7\n\nQ: And 2 + 2?\nA: 4\n#### 4", 7, 4),
        ("Question: What is 3 + 4?\nQ: Is it 4?\nNo, the answer is 7.", 7, 4),
        ("The answer is (A). Wait, that sinks. The answer is (B).", "B", "A"),
    ],
)
def test_a_question_that_the_model_invents_is_not_graded(text, right, wrong):
    assert (grade(text, right), grade(text, wrong)) == (True, False)
