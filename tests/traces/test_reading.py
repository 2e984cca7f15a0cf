"""Markdown as a tree that holds nothing a browser would run or fetch."""

import pytest

from playground.traces.reading import reading


def test_structure_is_kept():
    assert reading("# A\n\n2. **b** `c`\n\n```py\nd\n```") == [
        ["h1", ["A"], {}],
        ["ol", [["li", ["", ["strong", ["b"], {}], " ", ["code", ["c"], {}]], {}]], {"start": 2}],
        ["pre", ["d\n"], {}],
    ]


@pytest.mark.parametrize(
    ("markdown", "nodes"),
    [
        ("<img src=x onerror=alert(1)>", ["<img src=x onerror=alert(1)>"]),
        ("![a cat](https://example.org/seen.png)", ["a cat"]),
        ("[a](javascript:alert(1))", ["[a](javascript:alert(1))"]),
        ("[a](/v1/models)", ["a"]),
        ("[a](https://example.org)", [["a", ["a"], {"href": "https://example.org"}]]),
    ],
)
def test_markup_stays_text_and_nothing_is_loaded(markdown, nodes):
    assert reading(markdown) == [["p", nodes, {}]]
