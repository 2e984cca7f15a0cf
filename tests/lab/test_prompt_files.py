"""Prompt files as people save them."""

import gzip
import json

import pytest

from playground import PlaygroundError
from playground.lab.cases import Case
from playground.lab.prompt_files import MAX_BYTES, read_prompts
from tests.support.servers import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*(which is a guess|No expected answers)")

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
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prompts(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_form_gives_the_clean_files_prompts(read, encoding, newline):
    # chardet takes a file with a Mac's line ends for Mac Roman.
    named = {"encoding": encoding} if (encoding, newline) == ("cp1252", "\r") else {}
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
        ("a.jsonl", LINES.replace(" or ", "\xa0or\xa0")),
    ]
    for name, text in files:
        assert read(name, text.replace("\n", newline).encode(encoding), **named) == CASES, text


def test_an_encoding_can_be_named_and_a_guess_is_told(read):
    with pytest.warns(UserWarning, match="a.csv was read as Windows-1252, which is a guess"):
        read("a.csv", CLEAN.encode("cp1252"))
    assert read("a.txt", "Чай?".encode("koi8-r"), encoding="KOI8-R") == [Case("Чай?")]
    with pytest.raises(PlaygroundError, match="Line 2 is not in UTF-8"):
        read("a.txt", b"a\nth\xe9\n", encoding="utf-8")
    for wrong in ("klingon", "zip", "punycode", 8, ""):
        with pytest.raises(PlaygroundError, match="encoding must be a name such as"):
            read("a.txt", "a", encoding=wrong)
    with pytest.raises(PlaygroundError, match="no encoding to name"):
        read("a.xlsx", "a", encoding="utf-8")
    assert read("a.txt", "0123" * 20) == [Case("0123" * 20)]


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
        ("a.txt", "thé\n".encode() + "thé\n".encode("cp1252"), "encoding cannot be told"),
        ("a.txt", "déjà\n".encode() + b"th\xe9 vert\n" + "été\n".encode(), "encoding cannot be told"),
        ("a.csv", b"PK\x03\x04\x14\x00\x00", "not plain text"),
        ("a.jsonl.gz", gzip.compress(b'"a"', mtime=0)[:-4], "not a whole gzip file"),
        ("a.jsonl", '{"title": "a", "body": "b"}', "Its columns are title, body: say which"),
        ("a.jsonl", '{"messages": [{"role": "tool", "content": "a"}]}', "a message needs a role"),
        pytest.param("a.txt.gz", gzip.compress(b"a" * (MAX_BYTES + 1)), "larger than 25 MB", id="packed"),
        ("a.jsonl", '{"question": "a", "choices": ["x", "y"], "answer": 2}', "2 is none of the choices"),
        ("a.xls", b"PK", ".jsonl, .parquet or .xlsx"),
        ("a.xlsx", b"PK", "not an Excel workbook"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": "b\n', "Line 2 is not JSON"),
        ("a.jsonl", '{"prompt": ["a"]}', "Line 1: a prompt must be text"),
        ("a.jsonl", '{"prompt": "a", "expected": {}}', "expected must be text"),
        pytest.param("a.json", "[" * 100_000, "not JSON", id="nested"),
        pytest.param("a.txt", b"a" * (MAX_BYTES + 1), "larger than 25 MB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, name, content, cause):
    with pytest.raises(PlaygroundError, match=f"^{name} cannot be read.*{cause}"):
        read(name, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(PlaygroundError, match=r"gone\.csv cannot be read\. No such file"):
        read_prompts(tmp_path / "gone.csv")


@pytest.mark.parametrize(
    ("name", "prompt", "answer"),
    [
        ("cp1250", "Gdzie leży Łódź?", "Polska"),
        ("cp1251", "Столица Франции?", "Париж"),
        ("cp1252-quote", "Was heißt „groß“?", "big"),
        ("gbk", "法国的首都是哪里", "巴黎"),
        ("macroman", "Where is the café?", "Zürich"),
        ("sjis", "日本の首都は?", "東京"),
    ],
)
def test_common_code_pages_are_recognised(name, prompt, answer):
    assert read_prompts(ROOT / "tests/data/prompts" / f"{name}.csv") == [Case(prompt, None, (answer,))]


@pytest.mark.parametrize(
    "prompt", ["What\u2019s the capital of France?", "It costs 5 € in all", "¿Cuál es la capital de España?"]
)
def test_windows_text_with_few_accents_is_not_taken_for_another_code_page(read, prompt):
    assert read("a.csv", f"prompt,expected\r\n{prompt},x\r\n".encode("cp1252"))[0].prompt == prompt


CODE = '\n\ndef twice(n):\n    """Give\xa02n."""\n'
ASKED = [{"role": "system", "content": "One word."}, {"role": "user", "content": "Bees make?"}]


@pytest.mark.parametrize(
    ("row", "prompt", "expected"),
    [
        ({"problem": "3^4?", "solution": "So \\boxed{81}.", "answer": 81}, "3^4?", ("81",)),
        ({"input": "512", "output": "215"}, "512", ("215",)),
        ({"instruction": "Plural:", "input": "goose", "output": "geese"}, "Plural:\n\ngoose", ("geese",)),
        ({"turns": ["A lock.", "Shorter."], "reference": ["a", "b"]}, "A lock.", ()),
        ({"prompt": CODE, "canonical_solution": "    return 2 * n"}, CODE, ()),
        ({"messages": [*ASKED, {"role": "assistant", "content": "Honey"}]}, ASKED, ("Honey",)),
        ({"conversations": [{"from": "human", "value": "Bees make?"}], "answer": "Wax"}, ASKED[1:], ("Wax",)),
        ({"question": "Odd?", "choices": ["1", "0"], "answer": 0}, "Odd?\nA. 1\nB. 0", ("A",)),
        (
            {"question": "Odd?", "choices": {"text": ["2", "3"], "label": ["1", "2"]}, "answerKey": "2"},
            "Odd?\nA. 2\nB. 3",
            ("B",),
        ),
        (
            {"context": "Ada wrote.", "question": "Who?", "answers": {"text": ["Ada"]}},
            "Ada wrote.\n\nWho?",
            ("Ada",),
        ),
        ({"question": "Odd?", "A": "2", "B": "3", "answer": "B"}, "Odd?\nA. 2\nB. 3", ("B",)),
        ({"question": "Sum?", "A": "2", "B": "3", "answer": "5"}, "Sum?", ("5",)),
        ({"question": "Odd?", "options": {"A": "2", "B": "3"}, "answer": "3"}, "Odd?\nA. 2\nB. 3", ("B",)),
        (
            {"question": "Odd?", "choices": '["two", "three"]', "answer": "three"},
            "Odd?\nA. two\nB. three",
            ("B",),
        ),
        ({"question": "Odd?", "options": "a) 2, b) 3", "answer": "b"}, "Odd?\na) 2, b) 3", ("b",)),
        (
            {"question": {"stem": "Odd?", "choices": [{"text": "3", "label": "1"}]}, "answerKey": "1"},
            "Odd?\nA. 3",
            ("A",),
        ),
    ],
)
def test_published_layouts_read_as_they_are(read, row, prompt, expected):
    assert read("a.jsonl.gz", gzip.compress(json.dumps(row).encode())) == [Case(prompt, None, expected)]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_object_is_one_row_or_wraps_the_rows(read, indent):
    row, case = {"input": "not True is", "target": "False"}, Case("not True is", None, ("False",))
    assert read("a.json", json.dumps(row | {"examples": ["a"]}, indent=indent)) == [case]
    assert read("a.json", json.dumps({"canary": "x", "examples": [row, row]}, indent=indent)) == [case, case]


def test_quotation_marks_are_text_in_a_file_that_quotes_nothing(read):
    prompts = ['"OPEN" in neon', '"Shut"', 'a 5" nail']
    assert [case.prompt for case in read("a.tsv", "Prompt\tKind\n" + "\tx\n".join(prompts))] == prompts
    assert [case.prompt for case in read("a.csv", "prompt\n" + "\n".join(prompts))] == prompts


@pytest.mark.parametrize("line", ["Question, answer, repeat: explain this way to study", "Puzzle"])
def test_a_line_that_looks_like_a_header_is_a_prompt(read, line):
    assert len(read("a.txt", f"{line}\nName a boat\n{line}\nQuestion, answer\nWhy?")) == 5


def test_columns_templates_shots_and_limit(read):
    table = "Sum,Total,Answer\n1+1,2,x\n01+2,3,x\n2+2,4,x\n5+5,10,x\n"
    columns = {"prompt": "sum", "expected": "Total"}
    assert read("a.csv", table, columns=columns, limit=2)[1:] == [Case("01+2", None, ("3",))]
    assert read("a.csv", table, columns=columns | {"expected": None}, limit=1) == [Case("1+1")]
    template = "Q: 0+0 A: \\boxed{0}\nQ: {Sum}, in \\boxed{} or \\frac{a}{b} A:"
    [first, *_] = read("a.csv", table, template=template)
    assert first == Case(template.replace("{Sum}", "1+1"), None, ("x",))
    assert read("a.csv", table, columns=columns, template="{prompt} =", shots=2, limit=1) == [
        Case("1+1 = 2\n\n01+2 = 3\n\n2+2 =", None, ("4",))
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": {"expected": "gold"}}, "no column named gold. Its columns are question, answer"),
        ({"columns": {"question": "prompt"}}, "columns maps prompt"),
        ({"template": "Q: {questoin}"}, "{questoin} is not in Line 1"),
        ({"template": "Q:"}, "names no column"),
        ({"shots": 1}, "no prompts after the 1"),
    ],
)
def test_bad_options_are_refused_with_their_cause(read, options, cause):
    with pytest.raises(PlaygroundError, match=cause):
        read("a.jsonl", '{"question": "a", "answer": "b"}', **options)
