"""The Sweep tab in Chromium."""

import csv
from random import Random

import pytest
from playwright.sync_api import expect

from playground.engines.sudoku.grids import random_puzzle
from playground.engines.sudoku.puzzles import as_text
from playground.lab.sweep import sweep
from tests.support import pipelines
from tests.support.oracle import ORACLE
from tests.support.pages import press
from tests.support.servers import Gate, engine_of, until

LLADA = str(ORACLE / "llada")

MARKUP = '<img src=x onerror="window.hacked=1"> ${7*7} {{value}} </script><script>window.hacked=1</script>'


def open_sweeps(open_page, server, **boxes):
    page = open_page(server.url)
    page.get_by_role("tab", name="Sweep").click()
    expect(page.get_by_role("button", name="Run sweep")).to_be_visible()
    for name, text in boxes.items():
        fill(page, name, text)
    return page


def fill(page, name, text):
    page.get_by_role("textbox", name=name).fill(text)


def choose(page, name, value):
    box = page.get_by_label(name, exact=True).filter(visible=True)
    box.fill(value)
    box.press("Enter")


def cells(page, outcome):
    return page.locator(f'.sweep-cell[data-outcome="{outcome}"]')


def test_a_file_is_swept_played_and_saved_and_markup_stays_text(trained_server, open_page, tmp_path):
    file = tmp_path / "capitals.csv"
    with file.open("w", newline="") as stream:
        rows = [
            ["The capital of France is [MASK].", "Paris"],
            [f"{MARKUP} [MASK*2]", MARKUP],
            ["No hole", "a"],
        ]
        csv.writer(stream).writerows([["prompt", "expected"], *rows])
    page = open_sweeps(open_page, trained_server, Values="1, 2")
    page.locator(".sweep-prompts input[type=file]").set_input_files(file)
    expect(page.get_by_placeholder("The prompts come from capitals.csv")).to_be_disabled()
    page.get_by_label("The prompts have [MASK] holes").check()
    press(page, "Run sweep")
    expect(page.locator(".sweep-status")).to_contain_text("Finished 6 of 6 runs; 2 failed")
    expect(page.locator(".sweep-cell .sweep-score")).to_have_text(["Right", "Right", "Wrong", "Wrong"])
    expect(cells(page, "failed").first).to_contain_text("[MASK]")
    expect(cells(page, "done").last).to_contain_text(MARKUP)
    expect(page.locator(".sweep-plot circle")).to_have_count(2)

    cells(page, "done").first.click()
    expect(page.locator(".sweep-player .canvas")).to_have_text("The capital of France is Paris.")
    with page.expect_download() as download:
        press(page, "Save CSV")
    saved = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [row["quality"] for row in saved] == ["1.0", "1.0", "0.0", "0.0", "", ""]

    fill(page, "Values", "0")
    press(page, "Run sweep")
    expect(page.locator(".sweep-status")).to_contain_text("steps must be")
    expect(cells(page, "done")).to_have_count(4)

    sweep(MARKUP[-45:], vary={"model": [LLADA, MARKUP]}, length=4).save(tmp_path / "sweep.html")
    page.set_content((tmp_path / "sweep.html").read_text("utf-8"))
    expect(page.locator("thead")).to_contain_text(MARKUP)
    expect(cells(page, "done")).to_have_count(1)
    assert page.evaluate("window.hacked") is None


@pytest.mark.slow
def test_stop_keeps_the_finished_cells_and_a_closed_tab_ends_the_sweep(tiny_server, open_page):
    boxes = {"Prompt": "A boat", "Values": "2, 4, 8", "Expected answer": "Ark"}
    page = open_sweeps(open_page, tiny_server, **boxes, **{"Fixed settings": "length=8\nearly stop = false"})
    with Gate(engine_of(tiny_server.backend)) as gate:
        press(page, "Run sweep")
        gate.allow(3)
        expect(page.locator(".sweep-status")).to_contain_text("Run 2 of 3: steps 4")
        expect(cells(page, "done")).to_have_count(1)
        [job] = tiny_server.service.jobs
        press(page, "Stop")
        until(lambda: job.cancelled)
    expect(page.locator(".sweep-status")).to_contain_text("Stopped after 1 of 3 runs")
    expect(cells(page, "skipped")).to_have_count(2)

    with Gate(engine_of(tiny_server.backend)) as gate:
        press(page, "Run sweep")
        expect(cells(page, "waiting")).to_have_count(3)
        until(lambda: gate.waiting)
        [job] = tiny_server.service.jobs
        page.close()
        until(lambda: job.cancelled)
    until(lambda: not tiny_server.service.jobs)
    assert gate.batches == [1]


@pytest.mark.slow
def test_pictures_fill_a_grid_of_two_settings_and_open_in_the_player(tiny_server, open_page):
    page = open_sweeps(open_page, tiny_server)
    page.get_by_text("Pictures", exact=True).filter(visible=True).click()
    expect(page.get_by_role("textbox", name="Expected answer")).to_be_hidden()
    choose(page, "Model", str(pipelines.folder("ddpm")))
    choose(page, "And vary", "scheduler")
    fill(page, "Its values", "ddim, ddpm")
    page.get_by_role("textbox", name="Values").first.fill("2, 3")
    press(page, "Run sweep")
    expect(page.locator(".sweep-cell img")).to_have_count(4)
    expect(page.locator(".sweep-status")).to_contain_text("Finished 4 of 4 runs")
    expect(page.locator(".sweep-best, .sweep-score, .sweep-plot svg")).to_have_count(0)
    cells(page, "done").last.click()
    expect(page.locator('.sweep-player [data-kind="image"] .timeline')).to_have_attribute("max", "3")


def test_variants_get_a_paired_verdict_and_a_disagreement_opens_in_compare(tiny_server, open_page, tmp_path):
    random, file = Random(0), tmp_path / "puzzles.csv"
    rows = [list(map(as_text, random_puzzle(34, random))) for _ in range(8)]
    file.write_text("\n".join(map(",".join, [["prompt", "expected"], *rows])))
    page = open_sweeps(open_page, tiny_server)
    choose(page, "Model", "sudoku")
    choose(page, "Vary", "named variants")
    values = page.get_by_role("textbox", name="Values").first
    expect(values).to_have_value("baseline:\nfast: preset=fast")
    values.fill("careful: steps=6\n<b>hasty</b>: steps=1\nfast: preset=fast")
    choose(page, "And vary", "seed")
    expect(page.get_by_role("textbox", name="Its values")).to_have_value("1..4")
    fill(page, "Its values", "1, 2")
    page.locator(".sweep-prompts input[type=file]").set_input_files(file)
    expect(page.get_by_placeholder("The prompts come from puzzles.csv")).to_be_visible()
    press(page, "Run sweep")
    expect(page.locator(".sweep-status")).to_contain_text("Finished 48 of 48 runs")
    expect(page.locator(".sweep-means td")).to_contain_text(["of 16 runs"] * 3)
    expect(page.locator(".sweep-plot circle")).to_have_count(3)

    page.get_by_label("Pair", exact=True).select_option("fast against careful")
    expect(page.locator(".sweep-finding")).to_contain_text("The data cannot tell fast and careful apart")
    page.get_by_label("Pair", exact=True).select_option("<b>hasty</b> against careful")
    expect(page.locator(".sweep-finding")).to_contain_text("careful scores higher than <b>hasty</b>")
    page.get_by_text("They disagree on").click()
    first = page.locator(".sweep-disagreements li").first
    expect(first.locator(".sweep-score")).to_have_text(["Wrong", "Right"])
    first.get_by_role("button", name="Open in Compare").click()
    compare = page.get_by_role("tabpanel").filter(has=page.get_by_label("Prompt for both"))
    for shown in ("From the sweep. They first differ at step 1.", "<b>hasty</b>", "careful"):
        expect(compare.get_by_text(shown).first).to_be_visible()
