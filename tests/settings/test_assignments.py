import pytest

from playground import PlaygroundError
from playground.settings.assignments import read_assignments


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("steps=16, quantization=int8", {"steps": "16", "quantization": "int8"}),
        ("length = 12 steps=3,cache=dual,", {"length": "12", "steps": "3", "cache": "dual"}),
        (r'stop="a, b=\"c\"\n" seed=1', {"stop": 'a, b="c"\n', "seed": "1"}),
        ("steps=1 steps=2", {"steps": "2"}),
        ("Block-Length=4\n\nearly stop = false", {"block_length": "4", "early_stop": "false"}),
        ("negative_prompt = blurry, dark rooms", {"negative_prompt": "blurry, dark rooms"}),
        ("steps=4,8,16\nthreshold=0..1+0.5, off", {"steps": "4,8,16", "threshold": "0..1+0.5, off"}),
        ('stop = "\nnegative_prompt =', {"stop": '"', "negative_prompt": ""}),
        ("stop=a=b", {"stop": "a=b"}),
        ("  ", {}),
    ],
)
def test_several_short_settings_or_one_long_one_a_line(typed, read):
    assert read_assignments(typed.splitlines()) == read


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("steps", "name=value"),
        ("negative_prompt=blurry dark, steps=4", "in quotes"),
        ("top_k=1 seed=1\nTop-k = 2", "top_k is given twice"),
    ],
)
def test_what_cannot_be_read_is_refused(typed, message):
    with pytest.raises(PlaygroundError, match=message):
        read_assignments(typed.splitlines())


@pytest.mark.parametrize("values", ['"x"', "a,b=c", "foo bar=baz"])
def test_a_flag_keeps_its_value_as_the_shell_gave_it(values):
    assert read_assignments([f"stop={values}"], one_a_line=True) == {"stop": values}
