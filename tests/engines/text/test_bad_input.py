import pytest

from playground import PlaygroundError
from tests.support.oracle import tiny


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("Hi", {"tempature": 1}, "Unknown setting 'tempature'. Did you mean temperature?"),
        ("Hi", {"steps": 0}, "steps must be a whole number from 1 to 16,384; got 0"),
        ("Hi", {"length": 2.5}, "length must be a whole number"),
        ("Hi", {"length": True}, "length must be a whole number"),
        ("Hi", {"temperature": float("nan")}, "temperature must be a number from 0 to 2"),
        ("Hi", {"threshold": 3}, 'threshold must be a number from 0 to 1, or "off"'),
        ("Hi", {"order": "best"}, "order must be one of confidence, margin"),
        ("Hi", {"stop": [""]}, "stop must be at most 16 strings of 1 to 256 characters"),
        ([1] * 500, {"length": 13}, "context of 512 tokens. Use a length of at most 12"),
        ([1] * 500, {"length": 8, "lookahead": 8}, "with 8 positions after them, exceed"),
        ("word " * 600, {}, "Shorten the prompt"),
        ("", {}, "nothing to generate from"),
        (" \n", {}, "nothing to generate from"),
        ([], {}, "nothing to generate from"),
        ([{"role": "user", "content": ""}], {}, "nothing to generate from"),
        ("", {"canvas": "no holes"}, "The canvas has no holes"),
        ("", {"canvas": "a [MASK*0]"}, "A hole holds from 1 to 8,192 masks"),
        ("", {"canvas": "a [MASK*x]"}, "A hole holds from 1 to 8,192 masks"),
        ("", {"canvas": "[MASK*99999]"}, "up to 8,192 tokens"),
        ("", {"canvas": "[MASK*4]", "length": 9}, "The canvas sets length, here to 4"),
        ([1, 320], {}, "A token id must be a whole number from 0 to 319"),
        ([{"role": "robot", "content": "x"}], {}, "A message needs a role (system, user, assistant, tool)"),
        (7, {}, "The prompt must be text, a list of messages or a list of token ids"),
        ("\ud800", {}, "not valid Unicode"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_bad_input_is_refused_before_any_pass(prompt, settings, message):
    with pytest.raises(PlaygroundError) as refusal:
        tiny("llada").stream(prompt, **settings)
    assert message in str(refusal.value)


def test_a_run_may_fill_the_context_exactly():
    assert tiny("llada").generate([1] * 500, length=12, steps=1).usage.forward_passes == 1
