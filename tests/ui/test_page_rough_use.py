"""The page under an impatient user, one without a mouse, and one who does not write English."""

import pytest
from playwright.sync_api import expect

from tests.support.oracle import ORACLE
from tests.support.pages import (
    cells,
    fill_mode,
    finish,
    generate,
    press,
    reload,
    set_number,
    status,
    without_early_stop,
)
from tests.support.servers import Gate, engine_of, until

pytestmark = pytest.mark.slow


def test_a_double_click_makes_one_turn_and_generate_may_follow_stop_at_once(tiny_server, open_page):
    page, backend = open_page(tiny_server.url), tiny_server.backend
    box = page.get_by_role("textbox", name="Prompt", exact=True)
    set_number(page, "Length", 8)
    without_early_stop(page)
    box.fill("Twice")
    page.get_by_role("button", name="Generate", exact=True).dblclick()
    expect(status(page)).to_contain_text("Finished")
    until(lambda: not backend.service.jobs)
    expect(page.locator(".asked")).to_have_text(["Twice"])

    expect(box).to_have_value("")
    with Gate(engine_of(backend)):
        generate(page, "Stopped")
        expect(cells(page, "noise")).to_have_count(8)
        [stopped] = backend.service.jobs
        expect(box).to_have_value("")
        press(page, "Stop")
        press(page, "Generate")
        until(lambda: stopped.cancelled)
    expect(status(page)).to_contain_text("Finished")
    expect(cells(page, "final")).to_have_count(8)
    expect(page.locator(".asked")).to_have_text(["Twice", "Stopped"])


def test_a_run_outlives_a_change_of_model_but_not_a_reload(tiny_server, open_page, caplog):
    page, backend = open_page(tiny_server.url), tiny_server.backend
    set_number(page, "Length", 8)
    with Gate(engine_of(backend)):
        generate(page, "Changed")
        expect(cells(page, "noise")).to_have_count(8)
        [job] = backend.service.jobs
        page.get_by_label("Model", exact=True).filter(visible=True).click()
        page.get_by_role("option", name=str(ORACLE / "dream")).click()
        expect(page.locator(".model-line").first).to_contain_text(f"{ORACLE / 'dream'} · CPU")
    expect(status(page)).to_contain_text("Finished")
    assert job.wait().model == str(ORACLE / "llada")

    with Gate(engine_of(backend, str(ORACLE / "dream"))):
        generate(page, "Reloaded")
        expect(cells(page, "noise")).to_have_count(8)
        [job] = backend.service.jobs
        expect(page.get_by_role("textbox", name="Prompt", exact=True)).to_have_value("")
        reload(page)
        until(lambda: job.cancelled)
    expect(page.locator(".asked")).to_have_text(["Changed", "Reloaded"])
    set_number(page, "Length", 4)
    finish(page, "Instead")
    expect(page.locator(".asked").last).to_have_text("Instead")
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


def test_a_chat_that_fills_the_context_says_so_and_keeps_its_turns(tiny_server, open_page):
    page, turn = open_page(tiny_server.url), "x" * 250
    box = page.get_by_role("textbox", name="Prompt", exact=True)
    set_number(page, "Length", 4)
    generate(page, turn)
    expect(status(page)).to_contain_text("Finished")
    expect(box).to_have_value("")
    generate(page, turn + "!")
    expect(status(page)).to_contain_text("context of 512 tokens")
    expect(status(page)).to_contain_text("new chat")
    expect(page.locator(".asked")).to_have_text([turn])
    press(page, "New chat")
    expect(page.locator(".asked")).to_have_count(0)
    press(page, "Generate")
    expect(page.locator(".asked")).to_have_text([turn + "!"])


def test_any_script_and_indentation_show_as_typed(trained_server, open_page):
    page = open_page(trained_server.url)
    fill_mode(page)
    for given in ("法国的首都是", "عاصمة فرنسا هي", "A family 👨‍👩‍👧 of", "def f(x):\n    if x:\n\t\treturn"):
        generate(page, given + " [MASK]")
        until(lambda given=given: page.locator(".canvas").text_content().startswith(given))
        expect(status(page)).to_contain_text("Finished")
        direction = page.locator(".canvas").evaluate("canvas => getComputedStyle(canvas).direction")
        assert direction == ("rtl" if given.startswith("عاصمة") else "ltr")


def test_the_keyboard_alone_sets_generates_steps_inspects_and_forks(trained_server, open_page):
    page = open_page(trained_server.url)

    def tab_to(locator):
        for _ in range(80):
            if locator.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {locator}")

    tab_to(page.get_by_label("number input for Length").filter(visible=True))
    page.keyboard.type("4")
    tab_to(page.get_by_role("textbox", name="Prompt", exact=True))
    page.keyboard.type("The sky is\n")
    expect(status(page)).to_contain_text("Finished")
    tab_to(page.locator(".scroller").first)
    page.keyboard.press("Home")
    expect(cells(page, "noise")).to_have_count(4)
    page.keyboard.press("End")
    page.keyboard.press("]")
    expect(page.locator(".looks button").first).to_be_visible()
    tab_to(page.get_by_role("button", name="Mask again"))
    page.keyboard.press("Enter")
    expect(page.locator(".player").first).to_contain_text("Fork from step")
