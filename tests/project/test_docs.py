"""The manual's Python examples run, and its links lead somewhere."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import Image

import playground
from tests.support import pipelines
from tests.support.adapters import text_adapter
from tests.support.gemma import write_tiny_gemma
from tests.support.oracle import ORACLE
from tests.support.servers import MODERNBERT, ROOT, served

PAGES = [
    *(ROOT / f"{name}.md" for name in ("README", "CONTRIBUTING", "CHANGELOG")),
    *sorted((ROOT / "docs").glob("*.md")),
]
ADDRESS = "http://127.0.0.1:7860"
# What each example of a page prints on trained weights, as a pattern.
PRINTED = {
    "README.md": [r"0 The capital of France is ?\n1 The capital of France is Paris\.\n"],
    "docs/python.md": [
        r"0 \n1 .+\nThe capital of France is Paris\. \{'prompt_tokens'.*'cached_tokens': 0\} \d+\n",
        r"\['length', 'length'\]\n",
        r" Paris\.\n",
    ],
    "docs/lab.md": [
        r"1 quota \[Candidate\(token_id=\d+, piece=' Paris'.*\nThe capital of Japan is Tokyo\.\n",
        r"None\n",
        r"The capital of Japan is Tokyo\.\n",
        r"They moved to the city of New Angeles\. They .* of (New York|Los Angeles)\. \[\d\]\n",
        r".*'left_to_right'\} False 51\n.*'confidence'\} True 51\n.*'fast'\} True \d\d?\n",
    ],
    "docs/revise.md": [
        r"gravel \('coffee', 0\.\d+\) \['coffee', 'tea', '[\w ]+'\]\n"
        r"She poured herself a \w+ of (coffee|tea|wine) and sat down to read the paper\.\n"
        r"The -?0\.\d\ncapital [1-9]\.\d\nof -?0\.\d\nFrance [1-9]\.\d\nis -?0\.\d\n"
    ],
    "docs/structured.md": [
        r"name=.* age=\d+\n(positive|negative)\n\d{4}\n",
        r"The capital of France is Paris\. It lies on the Seine\.\n",
    ],
    "docs/sweeps.md": [
        r"\{\} 1\.0 1\.0\n",
        r".*steps,prompt,expected,text,quality.*is Paris\..*is Tokyo\..*",
        r".*cannot tell.*",
        r"\[(True|False), (True|False)\]\n",
    ],
}
SLOW = ("docs/structured.md", "docs/sweeps.md")
ON_TINY_MODELS = ("docs/images.md", "docs/models.md")
# tests/api/test_examples.py, tests/api/test_clients.py and tests/sampling/test_named_rules.py run these.
RUN_ELSEWHERE = ("docs/api.md", "docs/clients.md", "docs/rules.md")


def examples_of(page):
    return re.findall(r"```py(?:thon)?\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def check_examples(tmp_path, monkeypatch, capsys):
    """Runs a page's examples in order, in an empty folder. A later one may use an earlier one's names."""
    monkeypatch.chdir(tmp_path)

    def check(page, patterns, server=None):
        names = {}
        for code, pattern in zip(examples_of(page), patterns, strict=True):
            exec(code.replace(ADDRESS, server.url.rstrip("/")) if server else code, names)
            printed = re.sub(r"Loaded as API.*\n", "", capsys.readouterr().out)
            assert re.fullmatch(pattern, printed, re.DOTALL), printed

    return check


def test_every_page_with_examples_is_run():
    pages = {page.relative_to(ROOT).as_posix() for page in PAGES if examples_of(page)}
    assert pages == {*PRINTED, *ON_TINY_MODELS, *RUN_ELSEWHERE}


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW)) for page in PRINTED]
)
def test_the_examples_run_on_trained_weights(page, check_examples, modernbert, trained_server, monkeypatch):
    load = playground.load
    monkeypatch.setattr(playground, "load", lambda name: modernbert if name == MODERNBERT else load(name))
    Path("questions.csv").write_text(
        "prompt,expected\nThe capital of France is [MASK].,Paris\nThe capital of Japan is [MASK].,Tokyo\n"
    )
    sums = ({"question": f"What is {n} + 1?", "answer": f"#### {n + 1}"} for n in range(6))
    Path("gsm8k-test.jsonl").write_text("\n".join(map(json.dumps, sums)))
    check_examples(page, PRINTED[page], trained_server)


@pytest.mark.slow
def test_the_picture_examples_run_on_a_tiny_pipeline(check_examples, monkeypatch):
    engine = pipelines.engine("sd")
    monkeypatch.setattr(playground, "load", {"stabilityai/sd-turbo": engine}.get)
    pipelines.photo().save("house.png")
    pipelines.left_half().save("door.png")
    frames = r"0 \[<PIL.*\n4 \[<PIL[^\n]*\] \[<PIL.*"
    with served(model=[str(ORACLE / "llada")], image_model=str(pipelines.folder("sd"))) as server:
        check_examples("docs/images.md", [frames, "", r"2 1 1\n"], server)
    for name in ("result.png", "both.png", "variations.png", "strip.png", "morph.gif"):
        with Image.open(name) as picture:
            picture.verify()


def test_the_examples_of_adapters_and_pictures_in_a_prompt_run_on_tiny_models(
    check_examples, tmp_path, monkeypatch
):
    text_adapter(tmp_path / "limericks-lora")
    pipelines.photo().save("cat.png")
    (gemma := tmp_path / "gemma").mkdir()
    load, folders = (
        playground.load,
        {
            "Dream-org/Dream-v0-Instruct-7B": ORACLE / "dream",
            "google/diffusiongemma-26B-A4B-it": write_tiny_gemma(gemma, full=True),
        },
    )
    with ExitStack() as loaded:

        def load_tiny(name, **options):
            return loaded.enter_context(load(folders[name], device="cpu", **options))

        monkeypatch.setattr(playground, "load", load_tiny)
        check_examples("docs/models.md", [r".*limericks-lora:0\.5.*", r"True .*"])


def test_the_architecture_names_every_package():
    text, root = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), ROOT / "playground"
    packages = [path.parent.relative_to(root).as_posix() for path in root.glob("*/**/__init__.py")]
    assert [package for package in packages if f"`{package}/`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
