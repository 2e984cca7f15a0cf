"""What the user typed, set or made stays through examples, modes, models and reloads."""

import json
import subprocess
from threading import Event

import pytest
from playwright.sync_api import expect

from playground import load
from playground.engines.masked.loader import MaskedLoader
from tests.support.adapters import text_adapter
from tests.support.oracle import ORACLE, tiny
from tests.support.pages import (
    choose,
    fill_mode,
    finish,
    number,
    open_file,
    press,
    prompt_box,
    reload,
    set_number,
    status,
    turn_to,
    without_early_stop,
)
from tests.support.servers import served

LLADA, DREAM = str(ORACLE / "llada"), str(ORACLE / "dream")
HARD = "8..........36......7..9.2...5...7.......457.....1...3...1....68..85...1..9....4.."
SOLVED = "812753649943682175675491283154237896369845721287169534521974368438526917796318452"

pytestmark = pytest.mark.slow


def model_line(page):
    return page.locator(".model-line").first


def test_a_chat_and_a_draft_outlive_examples_blanks_and_a_reload(tiny_server, open_page):
    page = open_page(tiny_server.url)
    set_number(page, "Length", 4)
    finish(page, "My own question")
    expect(prompt_box(page)).to_have_value("")
    prompt_box(page).fill("My draft")
    for example in page.locator(".examples button").filter(visible=True).all()[:2]:
        example.click()
        expect(page.locator(".asked")).to_have_text([example.text_content().strip()])
        expect(status(page)).to_contain_text("Finished")
    press(page, "Back to my chat")
    expect(page.locator(".asked")).to_have_text(["My own question"])
    expect(prompt_box(page)).to_have_value("My draft")

    fill_mode(page)
    finish(page, "A [MASK] day")
    page.get_by_text("Chat", exact=True).click()
    expect(page.locator(".asked")).to_have_text(["My own question"])
    expect(page.locator(".examples button").first).not_to_contain_text("[MASK]")
    finish(page, "And another")
    expect(page.locator(".asked")).to_have_text(["My own question", "And another"])

    reload(page)
    expect(page.locator(".snippets pre")).to_contain_text("And another")
    page.close()


def test_a_setting_that_one_model_lacks_is_back_with_the_next(tiny_server, open_page):
    page = open_page(tiny_server.url)
    set_number(page, "Length", 24)
    choose(page, "Model", "sudoku")
    expect(page.get_by_role("radio", name="Solve")).to_be_checked()
    choose(page, "Model", LLADA)
    expect(number(page, "Length")).to_have_value("24")
    page.close()


def test_a_failed_hard_sudoku_counts_every_wrong_cell(tiny_server, open_page, tmp_path):
    trace = load("sudoku").generate(HARD, steps=8)
    trace.save(tmp_path / "hard.json")
    page = open_page(tiny_server.url)
    open_file(page, tmp_path / "hard.json")
    wrong = sum(own != right for own, right in zip(trace.text, SOLVED, strict=True))
    expect(page.locator(".sudoku-verdict")).to_have_text(f"{wrong} wrong cells")
    page.close()


def test_an_adapters_weight_follows_the_keys_and_its_snippet_repeats_the_run(open_page, tmp_path):
    lora = text_adapter(tmp_path / "limericks")
    with served(model=[DREAM]) as server:
        page = open_page(server.url)
        set_number(page, "Length", 8)
        without_early_stop(page)
        choose(page, "Adapter", lora)
        expect(model_line(page)).to_contain_text("limericks")
        page.get_by_label("range slider for Adapter weight").first.press("ArrowRight")
        expect(model_line(page)).to_contain_text("limericks:1.05")
        ended = []
        server.service.on_finish.append(lambda job: ended.append(job.trace))
        finish(page, "Hi")
        expect(page.locator(".snippets pre")).to_contain_text("limericks:1.05")
        reply = json.loads(
            subprocess.check_output(["bash", "-c", page.locator(".snippets pre").text_content()])
        )
        assert reply["choices"][0]["message"]["content"] == ended[0].text
        assert ended[1].made_with["adapter"] == [f"{lora}:1.05"]
        page.close()


@pytest.mark.parametrize("made_by", ["llada", "dream"])
def test_a_trace_opened_while_the_model_loads_keeps_its_settings(open_page, tmp_path, monkeypatch, made_by):
    tiny(made_by).generate("Hi", length=12, steps=3, temperature=0.7).save(tmp_path / "run.json")
    may_load, load_model = Event(), MaskedLoader.load
    monkeypatch.setattr(MaskedLoader, "load", lambda loader: may_load.wait(120) and load_model(loader))
    with served(model=[LLADA], wait=False) as server:
        page = open_page(server.url, ready=False)
        expect(model_line(page)).to_contain_text("Loading")
        expect(status(page)).to_contain_text("Recording")
        open_file(page, tmp_path / "run.json")
        expect(number(page, "Length")).to_have_value("12")
        may_load.set()
        server.backend.start().wait()
        page.wait_for_timeout(2000)  # for whatever the page does once the load has ended
        for label, value in (("Length", "12"), ("Steps", "3"), ("Temperature", "0.7")):
            expect(number(page, label)).to_have_value(value)
        press(page, "Generate")
        expect(status(page)).to_contain_text("Every step matches")
        page.close()


def test_advice_stays_within_the_servers_cap(open_page):
    with served(model=[LLADA], max_length=6) as server:
        page = open_page(server.url)
        set_number(page, "Length", 4)
        finish(page, "Hi")
        press(page, "Set the length to 6")
        expect(page.locator("#text-player .cell")).to_have_count(6)
        expect(status(page)).to_contain_text("Finished")
        expect(page.get_by_role("button", name="Set the length")).to_have_count(0)
        page.close()


def test_the_history_shows_what_differs_and_reopens_with_the_right_forms(open_page, tmp_path):
    with served(model=[LLADA], history=str(tmp_path)) as server:
        page = open_page(server.url)
        set_number(page, "Length", 4)
        for temperature in (0.5, 1):
            set_number(page, "Temperature", temperature)
            finish(page, "A boat")
            press(page, "New chat")
            expect(page.locator(".asked")).to_have_count(0)
        turn_to(page, "Sweep")
        values, fixed = (page.get_by_role("textbox", name=name) for name in ("Values", "Fixed settings"))
        values.fill("1, 2")
        fixed.fill("length=4")
        press(page, "Run sweep")
        expect(page.locator(".sweep-status")).to_contain_text("Finished")
        values.fill("9")
        fixed.fill("")

        turn_to(page, "History")
        expect(page.locator(".entry-differences")).to_have_text(["", "temperature 1.0", "temperature 0.5"])
        page.locator(".entry-open").first.click()
        expect(values).to_have_value("1, 2")
        expect(fixed).to_have_value("length=4")

        turn_to(page, "History")
        for pick in page.locator(".entry-pick").all()[1:]:
            pick.check()
        page.get_by_role("button", name="Compare two").click()
        expect(page.get_by_role("textbox", name="Prompt for both")).to_have_value("A boat")
        expect(page.locator(".canvas").filter(visible=True)).to_have_count(2)
        shown = page.locator(".canvas").filter(visible=True).all_text_contents()
        assert "temperature=0.5" in page.get_by_role("textbox", name="Right settings").input_value()
        press(page, "Compare")
        expect(status(page)).to_contain_text("Finished, one after the other")
        expect(page.locator(".canvas").filter(visible=True)).to_have_text(shown)
        page.close()
