"""The manual's Python examples run, and its links lead somewhere."""

import re

import pytest

import playground
from tests.support.servers import MODERNBERT, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", ["is Paris."]),
        ("docs/settings.md", ["is Paris."]),
        pytest.param("docs/structured.md", ["is Paris."], marks=pytest.mark.slow),
        ("docs/lab.md", ["is Tokyo."] * 2),
    ],
)
def test_the_examples_run(page, printed, modernbert, trained_server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(playground, "load", {MODERNBERT: modernbert}.get)  # it is loaded already
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(code.replace("http://127.0.0.1:7860", trained_server.url), {})
    assert re.findall(r"is (?:Paris|Tokyo)\.", capsys.readouterr().out) == printed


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
