"""Prompt files as people save them."""

import pytest

from playground import PlaygroundError
from playground.lab.prompt_files import MAX_BYTES, Case, read_prompts

CLEAN = 'prompt,expected\n"Café, thé or “tea”?",thé\n"Two\nlines; say ""hi""",007\nOpen,\n'
CASES = [
    Case("Café, thé or “tea”?", expected=("thé",)),
    Case('Two\nlines; say "hi"', expected=("007",)),
    Case("Open"),
]
SEMICOLONS = 'prompt;expected\nCafé, thé or “tea”?;thé\n"Two\nlines; say ""hi""";007\nOpen\n'
TABS = 'prompt\texpected\nCafé, thé or “tea”?\tthé\n"Two\nlines; say ""hi"""\t007\nOpen\t\n'
LINES = (
    '{"Prompt": "Café, thé or “tea”?", "EXPECTED": "thé", "id": 1}\n\n'
    '{"prompt": "Two\\nlines; say \\"hi\\"", "expected": ["007"]}\n"Open"\n'
)


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prompts(tmp_path / name)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_form_gives_the_clean_files_prompts(read, encoding, newline):
    files = [
        ("a.csv", CLEAN),
        ("a.CSV", CLEAN.replace("prompt,expected", " PROMPT , Expected_Answer")),
        ("a.csv", "Prompts,\nMy set, 2026\n\n" + CLEAN.replace("Open", ",\n\n ,\nOpen") + ",\n\n"),
        ("a.csv", SEMICOLONS),
        ("a.csv", "```csv\n" + CLEAN.replace(" or ", "\xa0or\xa0") + "```\n"),
        ("a.csv", "sep=;\n" + SEMICOLONS.replace("prompt;expected", "Question;Answer;;")),
        ("a.tsv", TABS),
        ("a.txt", TABS),
        ("a.jsonl", LINES),
    ]
    for name, text in files:
        assert read(name, text.replace("\n", newline).encode(encoding)) == CASES, text


def test_a_text_file_has_one_prompt_a_line(read):
    cases = read("a.txt", 'Question, please\r\n\r\n  "Why" not; ever?  \r\n')
    assert cases == [Case("Question, please"), Case('"Why" not; ever?')]


def test_one_column_keeps_its_commas(read):
    assert read("a.csv", 'Prompt\nRed, white\n"Blue, green"\n') == [Case("Red, white"), Case("Blue, green")]


def test_columns_are_found_by_name(read):
    assert read("a.csv", "id,answer,canvas\n1,4,2+2=[MASK]\n") == [Case("", "2+2=[MASK]", ("4",))]
    assert read("a.json", '[{"prompt": "Nil?", "expected": [0, "zero"]}]') == [
        Case("Nil?", None, ("0", "zero"))
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "Why?,Because\n", "no header with a column named prompt"),
        ("a.csv", "prompt,expected\n\nRed, white,blue\n", "Line 3 has 3 cells, and the header has 2"),
        ("a.csv", 'prompt,expected\nA,b\n"Open,c\nD,e\n', "Line 3 has a broken cell"),
        ("a.csv", "prompt,expected\n,b\n", "Line 2 has no prompt"),
        ("a.csv", "prompt,Prompt\na,b\n", "Two columns are named prompt"),
        ("a.csv", "prompt,expected\n", "no prompts"),
        ("a.txt", "\n \n", "no prompts"),
        ("a.txt", "thé\n".encode() + "thé\n".encode("cp1252"), "Line 2 is not in UTF-8"),
        ("a.csv", b"PK\x03\x04\x14\x00\x00", "not plain text"),
        ("a.xlsx", b"PK", ".txt, .csv, .tsv or .jsonl"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": "b\n', "Line 2 is not JSON"),
        ("a.jsonl", '{"prompt": ["a"]}', "Line 1: a prompt must be text"),
        ("a.jsonl", '{"prompt": "a", "expected": {}}', "expected must be text"),
        pytest.param("a.json", "[" * 100_000, "not JSON", id="nested"),
        pytest.param("a.txt", b"a" * (MAX_BYTES + 1), "larger than 10 MB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, name, content, cause):
    with pytest.raises(PlaygroundError, match=f"^{name} cannot be read.*{cause}"):
        read(name, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(PlaygroundError, match=r"gone\.csv cannot be read\. No such file"):
        read_prompts(tmp_path / "gone.csv")
