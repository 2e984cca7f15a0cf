"""The player in Compare and Sweep, on a phone, and with Markdown and Sudoku."""

import json

import pytest
from playwright.sync_api import expect

from playground import open_trace
from playground.ui import examples
from tests.support import pipelines
from tests.support.pages import (
    cells,
    choose,
    fill_mode,
    finish,
    open_file,
    press,
    prompt_box,
    status,
    turn_to,
)
from tests.support.servers import served

pytestmark = pytest.mark.slow


def inspect_fork_and_save(page, lane):
    lane.locator('.cell[data-state="final"]').first.click()
    expect(page.locator(".candidate").first).to_contain_text("Paris")
    page.get_by_label("Text to pin").filter(visible=True).fill("Lyon")
    press(page, "Pin")
    expect(page.locator(".lane .canvas").filter(visible=True).last).to_have_text(
        "The capital of France is Lyon."
    )
    for side, city in ((1, "Lyon"), (0, "Paris")):
        page.get_by_label("Run to save").filter(visible=True).select_option(index=side)
        with page.expect_download() as download:
            press(page, "JSON")
        assert open_trace(download.value.path()).text == f"The capital of France is {city}."


def test_compare_has_blanks_and_controls_that_write_its_box(trained_server, open_page):
    page = open_page(trained_server.url)
    turn_to(page, "Compare")
    box, steps = page.get_by_label("Left settings"), page.locator(".compare-side").first.get_by_label("Steps")
    box.fill('stop="a steps=9", steps=3')
    expect(steps).to_have_value("3")
    steps.fill("5")
    expect(box).to_have_value('stop="a steps=9", steps=5')
    steps.fill("")
    expect(box).to_have_value('stop="a steps=9"')

    page.get_by_text("Blanks", exact=True).click()
    expect(steps).to_have_value("8")
    page.get_by_label("Right settings").fill("seed=7")
    page.get_by_label("Prompt for both").fill("The capital of France is [MASK].")
    press(page, "Compare")
    expect(status(page)).to_contain_text("Every step is the same. Seed 7.")
    inspect_fork_and_save(page, page.locator(".lane").first)


def test_a_sweep_marks_its_best_and_its_runs_fork(trained_server, open_page):
    page = open_page(trained_server.url)
    turn_to(page, "Sweep")
    page.get_by_role("textbox", name="Prompt", exact=True).fill("The capital of France is [MASK].")
    page.get_by_role("textbox", name="Expected answer").fill("Paris")
    page.get_by_role("textbox", name="Values").fill("1..8")
    press(page, "Run sweep")
    expect(page.locator(".sweep-verdict")).to_contain_text("Best: steps 1, with 100.0%")
    expect(page.locator(".sweep-best")).to_have_count(1)
    assert page.locator(".sweep-grid").evaluate("grid => grid.scrollHeight <= grid.clientHeight")
    page.locator(".sweep-best button").click()
    inspect_fork_and_save(page, page.locator(".sweep-player"))


def test_an_answer_reads_as_markdown_and_a_line_break_can_be_clicked(tiny_server, open_page):
    page = open_page(tiny_server.url)
    fill_mode(page)
    finish(page, "# A\n**b** <img src=x onerror=window.hacked=1> ![c](http://127.0.0.1:9/x.png)\n\n[MASK]")
    page.locator(".cell[data-break]").first.click()
    expect(page.locator(".token")).to_have_text("↵")
    press(page, "Read as Markdown")
    expect(page.locator(".reading h1")).to_have_text("A")
    expect(page.locator(".reading p").first).to_have_text("b <img src=x onerror=window.hacked=1> c")
    assert (page.evaluate("window.hacked"), page.locator(".player img").count()) == (None, 0)
    page.get_by_label("Timeline").fill("0")
    expect(cells(page, "noise")).to_be_visible()


def test_sudoku_is_a_grid_with_its_wrong_cells_marked(tiny_server, open_page):
    page = open_page(tiny_server.url)
    choose(page, "Model", "sudoku")
    press(page, "36 clues")
    expect(page.locator(".sudoku-verdict")).to_have_text("Solved")
    expect(page.locator(".sudoku .cell")).to_have_count(81)
    turn_to(page, "Compare")
    press(page, "Sudoku: left to right against confidence")
    expect(status(page)).to_contain_text("Finished")
    left, right = page.locator(".lane").all()
    expect(left.locator(".sudoku-verdict")).to_contain_text(f"{left.locator('.wrong').count()} wrong cell")
    expect(right.locator(".sudoku-verdict")).to_have_text("Solved")


def test_with_only_sudoku_the_examples_are_puzzles_and_a_failed_sweep_is_not_kept(open_page, tmp_path):
    with served(model=["sudoku"], history=str(tmp_path)) as server:
        page = open_page(server.url)
        page.get_by_text("More settings").first.click()
        expect(page.get_by_label("Instruction")).to_be_hidden()
        turn_to(page, "Compare")
        expect(page.get_by_label("Prompt for both")).to_have_value(examples.PUZZLE)
        expect(page.get_by_role("button", name="Diffusion against autoregressive")).to_be_hidden()
        press(page, "32 steps against 8")
        expect(page.locator(".sudoku-verdict")).to_have_text(["Solved", "Solved"])

        turn_to(page, "Sweep")
        expect(prompt_box(page)).to_have_value(examples.PUZZLE)
        press(page, "Run sweep")
        expect(page.locator(".sweep-verdict")).to_contain_text("Best: steps")
        prompt_box(page).fill("Not a puzzle")
        press(page, "Run sweep")
        expect(page.locator(".sweep-status")).to_contain_text("Finished 5 of 5 runs; 5 failed")
        turn_to(page, "History")
        expect(page.locator(".entry-title")).to_have_text([examples.PUZZLE] * 3)
        page.close()


def test_the_cells_that_a_hole_does_not_need_are_not_shown_or_selected(trained_server, open_page):
    page = open_page(trained_server.url)
    fill_mode(page)
    finish(page, "The capital of Italy is [MASK*1..4]. It lies on the Tiber.")
    written = cells(page, "final").filter(visible=True)
    expect(cells(page, "final")).to_have_count(4)
    expect(written).to_have_text([" Rome"])
    written.click()
    page.keyboard.press("]")
    expect(page.locator(".token")).to_have_text(".")
    page.get_by_label("Timeline").fill("0")
    expect(cells(page, "noise").filter(visible=True)).to_have_count(4)


def test_a_phone_shows_ten_pictures_and_whole_buttons(tiny_server, open_page, tmp_path):
    page = open_page(tiny_server.url)
    page.set_viewport_size({"width": 390, "height": 800})
    turn_to(page, "Compare")
    for side in ("Left", "Right"):
        page.get_by_label(f"{side} settings").fill("length=8, early_stop=false")
    press(page, "Compare")
    expect(status(page)).to_contain_text("Finished")
    speed = page.get_by_label("Speed").filter(visible=True).bounding_box()
    assert speed["x"] + speed["width"] < 390 - 12
    assert page.get_by_role("button", name="Copy answer").bounding_box()["height"] >= 24
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    pipelines.engine("sd").generate("a boat", steps=1, n=10).save(tmp_path / "ten.json")
    open_file(page, tmp_path / "ten.json")
    link = page.get_by_role("link", name="Save PNG").last
    expect(link).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    expect(link.locator("span")).to_be_hidden()


def test_a_schema_shows_its_structure_before_its_values(trained_server, open_page):
    page = open_page(trained_server.url)
    page.get_by_text("Answer format").click()
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
    page.get_by_label("JSON schema").fill(json.dumps(schema))
    finish(page, "The capital of France, as JSON:")
    assert json.loads(page.locator(".canvas").text_content()) == {"city": "Paris"}
    page.get_by_label("Timeline").fill("1")
    expect(page.locator('.cell[data-rule="forced"]').first).to_contain_text("{")
