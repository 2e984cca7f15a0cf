"""What the page keeps: through a reload, a restart, and on a server that others use too."""

import pytest
from playwright.sync_api import expect

from playground import load, open_trace
from playground.traces.history.room import OWNER
from playground.traces.history.store import FILE_NAME, Entry, HistoryStore
from playground.ui.examples import PUZZLE
from tests.support import pipelines
from tests.support.clients import post
from tests.support.oracle import ORACLE
from tests.support.pages import (
    cells,
    fill_mode,
    finish,
    number,
    open_file,
    open_images,
    press,
    prompt_box,
    reload,
    set_number,
    status,
    turn_to,
    without_early_stop,
)
from tests.support.servers import served, until

LLADA = str(ORACLE / "llada")
MARKUP = '<img src=x onerror="window.hacked=1"> ${7*7}'


def listed(page):
    return page.locator(".history-entries li")


def test_a_reload_keeps_the_chat_and_a_restart_keeps_the_runs(open_page, tmp_path):
    with served(model=[LLADA], history=str(tmp_path)) as server:
        page = open_page(server.url)
        set_number(page, "Length", 6)
        set_number(page, "Steps", 3)
        finish(page, MARKUP)
        finish(page, "Another.")
        expect(prompt_box(page)).to_have_value("")
        prompt_box(page).fill("Not sent")
        assert post(server, max_tokens=2).status_code == 200
        reload(page)
        expect(page.locator(".asked")).to_have_text([MARKUP, "Another."])
        expect(prompt_box(page)).to_have_value("Not sent")
        expect(number(page, "Steps")).to_have_value("3")
        answer = page.locator(".canvas").text_content()
        page.close()

    with served(model=[LLADA], history=str(tmp_path)) as server:
        page = open_page(server.url)
        turn_to(page, "History")
        expect(page.locator(".entry-title")).to_have_text(["Another.", MARKUP])
        page.get_by_label("Search the history").fill("ANOTHER")
        expect(listed(page)).to_have_count(1)
        page.locator(".entry-open").click()
        expect(page.locator(".canvas")).to_have_text(answer)
        expect(number(page, "Length")).to_have_value("6")
        finish(page, "A third.")
        expect(page.locator(".asked")).to_have_text([MARKUP, "Another.", "A third."])
        assert page.evaluate("window.hacked") is None
        page.close()


@pytest.mark.slow
def test_an_opened_run_brings_its_own_examples_and_takes_the_last_ones_text_away(open_page, tmp_path):
    load("sudoku").generate(PUZZLE, steps=1).save(tmp_path / "puzzle.json")
    with served(model=[LLADA], history=str(tmp_path)) as server:
        page = open_page(server.url)
        set_number(page, "Length", 4)
        finish(page, "Hi")
        open_file(page, tmp_path / "puzzle.json")
        expect(prompt_box(page)).to_have_value(PUZZLE)
        expect(page.get_by_role("radio", name="Solve")).to_be_checked()
        expect(page.get_by_role("button", name="30 clues")).to_be_visible()
        turn_to(page, "History")
        page.locator(".entry-open").click()
        expect(page.locator(".asked")).to_have_text(["Hi"])
        expect(prompt_box(page)).to_have_value("")
        page.close()


@pytest.mark.slow
def test_entries_are_starred_exported_compared_and_deleted(open_page, tmp_path):
    with served(model=[LLADA], image_model=str(pipelines.folder("sd")), history=str(tmp_path)) as server:
        page = open_page(server.url)
        set_number(page, "Length", 4)
        without_early_stop(page)
        page.get_by_role("textbox", name="Threshold").first.fill("")
        finish(page, "A boat")
        page.locator(".cell").nth(1).click()
        page.get_by_label("Text to pin").fill("+")
        press(page, "Pin")
        expect(page.locator(".lane .cell").nth(5)).to_have_text("+")
        open_images(page)
        set_number(page, "Steps", 2)
        finish(page, "A fox")
        reload(page)
        turn_to(page, "Image")
        expect(page.get_by_alt_text("Result")).to_be_visible()
        turn_to(page, "Sweep")
        page.get_by_role("textbox", name="Values").fill("1, 2")
        page.get_by_role("textbox", name="Fixed settings").fill("length=4")
        press(page, "Run sweep")
        expect(page.locator(".sweep-status")).to_contain_text("Finished")
        reload(page)

        turn_to(page, "History")
        expect(listed(page)).to_have_count(4)
        sweep, picture, fork, parent = listed(page).all()
        expect(picture.locator("img")).to_be_visible()
        expect(fork.locator(".entry-parent")).to_contain_text("Fork from step 4 of “")
        with page.expect_download() as download:
            fork.get_by_label("Export").select_option("JSON")
        assert open_trace(download.value.path()).edits[0]["step"] == 4
        with page.expect_download() as download:
            sweep.get_by_label("Export").select_option("CSV")
        assert len(download.value.path().read_text("utf-8-sig").splitlines()) >= 3

        sweep.locator(".entry-open").click()
        page.locator("button.sweep-cell").last.click()
        expect(page.locator(".sweep-player .cell")).to_have_count(4)
        turn_to(page, "History")
        for entry in (parent, fork):
            entry.get_by_label("Compare").check()
        page.get_by_role("button", name="Compare two").click()
        expect(status(page)).to_contain_text("They first differ at step 5")
        turn_to(page, "History")
        fork.locator(".entry-open").click()
        expect(page.locator("#text-player .status")).to_have_text("From the history.")
        expect(page.locator("#text-player .lane-label")).to_contain_text(["Parent", "Fork from step 4"])

        turn_to(page, "History")
        parent.get_by_role("button", name="Delete").click()
        expect(fork.locator(".entry-parent")).to_contain_text("not in the history")
        picture.get_by_role("button", name="Star").click()
        expect(picture.get_by_role("button", name="Star")).to_have_attribute("aria-pressed", "true")
        page.get_by_label("Starred only").check()
        expect(page.locator(".entry-title")).to_have_text(["A fox"])
        page.close()


def test_a_double_click_deletes_one_run_and_undo_brings_it_back(open_page, tmp_path):
    store = HistoryStore(tmp_path, 10**6)
    for title in ("One", "Two", "Three"):
        store.add(OWNER, Entry(kind="text", model="m", title=title, words=title, content=b"{}"))
    with served(model=[LLADA], history=str(tmp_path)) as server:
        page = open_page(server.url)
        turn_to(page, "History")
        listed(page).first.get_by_role("button", name="Delete").dblclick(delay=150)
        expect(listed(page).first).to_contain_text("Deleted “Three”")
        until(lambda: len(store.search(OWNER, "", False, 9)) == 2)
        expect(page.locator(".entry-title")).to_have_text(["Two", "One"])
        page.get_by_role("button", name="Undo").click()
        expect(page.locator(".entry-title")).to_have_text(["Three", "Two", "One"])
        page.close()


@pytest.mark.slow
def test_a_visitor_sees_only_their_own_runs(browser, open_page, tmp_path):
    with served(model=[LLADA], history=str(tmp_path)) as server:
        for name in ("Ann", "Bob"):
            with browser.new_context(extra_http_headers={"X-Real-IP": "127.0.0.1"}) as context:
                page = context.new_page()
                page.goto(server.url)
                expect(page.locator(".model-line").first).to_contain_text("llada · CPU")
                expect(page.locator(".visitor-notice").first).to_contain_text("kept on this server")
                set_number(page, "Length", 2)
                finish(page, name)
                page.close()
                page = context.new_page()
                page.goto(server.url)
                turn_to(page, "History")
                expect(page.locator(".entry-title")).to_have_text([name])
        owner = open_page(server.url)
        turn_to(owner, "History")
        expect(owner.locator(".history-note")).to_contain_text("is kept here")
        owner.close()


@pytest.mark.slow
@pytest.mark.parametrize("history", ["off", "a file"])
def test_without_a_history_runs_go_on_and_a_reload_keeps_the_chat(open_page, tmp_path, monkeypatch, history):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a file").touch()
    with served(model=[LLADA], history=history) as server:
        page = open_page(server.url)
        set_number(page, "Length", 2)
        finish(page, "Hi")
        if history == "off":
            expect(page.get_by_role("tab", name="History")).to_have_count(0)
        else:
            expect(page.locator(".warnings")).to_contain_text("This run is not in the history")
        reload(page)
        expect(page.locator(".asked")).to_have_text(["Hi"])
        page.close()
    assert not list(tmp_path.rglob(FILE_NAME))


@pytest.mark.slow
def test_a_saved_fork_repeats_its_edits_and_frees_its_seed(trained_server, open_page, tmp_path):
    page = open_page(trained_server.url)
    fill_mode(page)
    finish(page, "She moved to [MASK] last year")
    cells(page, "final").click()
    page.get_by_label("Text to pin").fill("New York City")
    press(page, "Pin")
    expect(page.locator(".lane .canvas").last).to_have_text("She moved to New York City last year")
    expect(page.locator(".lane").first.locator(".differs")).to_have_count(1)
    expect(page.locator(".lane").last.locator(".differs")).to_have_text([" New", " York", " City"])
    expect(page.locator(".lane-figures").last).to_contain_text("0.0 tokens/s")
    with page.expect_download() as download:
        press(page, "JSON")
    download.value.save_as(tmp_path / "fork.json")

    page = open_page(trained_server.url)
    page.get_by_text("More settings").first.click()
    open_file(page, tmp_path / "fork.json")
    seed = page.get_by_role("textbox", name="Seed")
    expect(seed).to_have_value(str(open_trace(tmp_path / "fork.json").settings.seed))
    press(page, "Generate")
    expect(status(page)).to_contain_text("Every step matches the recording")
    expect(page.locator(".canvas").last).to_have_text("She moved to New York City last year")
    expect(seed).to_have_value("")
    page.get_by_text("Continue", exact=True).click()
    expect(number(page, "Length")).to_have_value("32")


@pytest.mark.slow
def test_a_reopened_runs_steps_follow_length_unless_they_were_set(open_page, tmp_path):
    with served(model=[LLADA], history=str(tmp_path)) as server:
        page = open_page(server.url)
        set_number(page, "Length", 8)
        finish(page, "Steps left alone")
        set_number(page, "Steps", 3)
        finish(page, "Steps set")
        for entry, saved, after in ((1, "8", "16"), (0, "3", "3")):
            turn_to(page, "History")
            page.locator(".entry-open").nth(entry).click()
            expect(number(page, "Steps")).to_have_value(saved)
            expect(page.locator(".model-line").first).to_contain_text("CPU")
            set_number(page, "Length", 16)
            expect(number(page, "Steps")).to_have_value(after)
        page.close()
