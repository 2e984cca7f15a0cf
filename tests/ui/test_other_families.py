"""The page with the models that need something of their own."""

import pytest
from playwright.sync_api import expect

from tests.support.gemma import write_tiny_gemma
from tests.support.oracle import ORACLE
from tests.support.pages import (
    cells,
    choose,
    fill_mode,
    finish,
    finished_traces,
    number,
    press,
    prompt_box,
    set_number,
    without_early_stop,
)
from tests.support.pipelines import photo
from tests.support.servers import served

pytestmark = pytest.mark.slow


def test_a_picture_and_thinking_go_into_gemmas_chat(open_page, tmp_path, monkeypatch):
    photo().save(tmp_path / "photo.png")
    with served(model=[str(write_tiny_gemma(tmp_path / "gemma", full=True))]) as server:
        page, traces = open_page(server.url), finished_traces(server, monkeypatch)
        set_number(page, "Length", 8)
        set_number(page, "Steps", 2)
        page.get_by_text("More settings").first.click()
        page.get_by_label("Thinking").check()
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Add a picture…").click()
        chooser.value.set_files(tmp_path / "photo.png")
        expect(page.get_by_role("button", name="Remove picture")).to_be_visible()
        finish(page, "What")
        expect(page.locator(".asked")).to_have_text(["[picture] What"])
        expect(page.get_by_role("button", name="Remove picture")).to_be_hidden()
        expect(prompt_box(page)).to_have_value("")
        finish(page, "")
        for trace in traces:
            assert [part["type"] for part in trace.prompt[0]["content"]] == ["image", "text"]
            assert trace.settings.thinking
        page.close()


def test_gemma_fills_blanks_and_is_inspected_and_forked(open_page, tmp_path, monkeypatch):
    with served(model=[str(write_tiny_gemma(tmp_path / "gemma"))], default=["seed=1"]) as server:
        page, traces = open_page(server.url), finished_traces(server, monkeypatch)
        fill_mode(page)
        finish(page, "The [MASK*3] sails")
        assert traces[0].text.startswith("The ") and traces[0].text.endswith(" sails")
        cells(page, "final").filter(visible=True).first.click()
        expect(page.locator(".candidate").first).to_be_visible()
        # Hundreds of rows, which the page must take in without freezing.
        last = next(frame.step for frame in traces[0].frames if "final" in {c.state for c in frame.cells})
        assert last > 300
        expect(page.locator(".inspector-note")).to_be_empty(timeout=300_000)
        assert page.locator(".look-step").all_text_contents() == [f"step {n}" for n in range(1, last + 1)]
        page.get_by_label("Text to pin").filter(visible=True).fill("Q")
        press(page, "Pin")
        expect(page.locator(".lane .canvas")).to_have_count(2)
        expect(page.locator(".lane .canvas").last).to_contain_text("Q")
        page.close()


def test_speculation_shows_its_drafts_and_a_thinking_model_fills_blanks(tiny_server, open_page, monkeypatch):
    page, traces = open_page(tiny_server.url), finished_traces(tiny_server, monkeypatch)
    choose(page, "Model", ORACLE / "nemotron-diffusion")
    without_early_stop(page)
    page.get_by_label("Speculate").check()
    set_number(page, "Length", 12)
    set_number(page, "Block length", 4)
    finish(page, "Hi")
    frames = traces[0].frames
    drafting = next(frame for frame in frames if any(cell.state == "draft" for cell in frame.cells))
    verified = frames[drafting.step + 1]
    rejected = [(old.state, new.state) for old, new in zip(drafting.cells, verified.cells, strict=True)]
    timeline = page.get_by_label("Timeline")
    timeline.fill(str(drafting.step))
    expect(page.locator('.cell[data-state="draft"]')).to_have_count(3)
    timeline.fill(str(verified.step))
    expect(page.locator(".cell[data-rejected]")).to_have_count(rejected.count(("draft", "noise")))
    assert ("draft", "noise") in rejected

    choose(page, "Model", ORACLE / "sdar")
    expect(page.get_by_label("Speculate")).to_be_hidden()
    fill_mode(page)
    finish(page, "a [MASK*1..3] b")
    assert traces[-1].text.startswith("a ")


def test_the_page_opens_on_the_servers_defaults(open_page, monkeypatch):
    with served(model=[str(ORACLE / "llada")], default=["length=6", "steps=3", "preset=exact"]) as server:
        page, traces = open_page(server.url), finished_traces(server, monkeypatch)
        expect(number(page, "Length")).to_have_value("6")
        expect(page.get_by_role("radio", name="exact")).to_be_checked()
        finish(page, "Hi")
        assert (traces[0].settings.steps, traces[0].settings.preset) == (3, "exact")
        page.close()
