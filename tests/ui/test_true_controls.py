"""What the controls show is what runs, and what the page says of the server is so."""

import re
from threading import Event

import pytest
from playwright.sync_api import expect

from playground import data_uris
from playground.models import catalogue
from playground.ui.tabs.text_panel import TextPanel
from tests.support import pipelines
from tests.support.adapters import text_adapter
from tests.support.oracle import ORACLE, tiny
from tests.support.pages import (
    cells,
    choose,
    drop,
    fill_mode,
    finish,
    finished_traces,
    generate,
    number,
    open_file,
    open_images,
    press,
    prompt_box,
    set_number,
    status,
    turn_to,
    without_early_stop,
)
from tests.support.servers import Gate, engine_of, served

LLADA, DREAM = str(ORACLE / "llada"), str(ORACLE / "dream")


def test_steps_follow_length_and_a_chat_goes_on_after_filling_blanks(tiny_server, open_page, monkeypatch):
    page, traces = open_page(tiny_server.url), finished_traces(tiny_server, monkeypatch)
    track = page.get_by_label("range slider for Steps")
    expect(track).to_have_attribute("max", "128")
    for length, steps in ((160, "160"), (32, "32")):
        set_number(page, "Length", length)
        expect(track).to_have_value(steps)
        expect(track).to_have_attribute("max", steps)
    set_number(page, "Block length", 8)
    set_number(page, "Steps", 10)
    expect(page.get_by_text("Runs up to 12 passes")).to_be_visible()
    without_early_stop(page)
    page.get_by_role("textbox", name="Threshold").first.fill("")
    finish(page, "First")
    assert traces[-1].usage.forward_passes == 12
    for length in (10, 16):
        set_number(page, "Length", length)
    expect(number(page, "Steps")).to_have_value("10")

    fill_mode(page)
    finish(page, "a [MASK]")
    page.get_by_text("Chat", exact=True).click()
    finish(page, "Second")
    assert [message["content"] for message in traces[-1].prompt] == ["First", traces[0].text, "Second"]
    assert traces[-2].prompt == ""


@pytest.mark.slow
@pytest.mark.parametrize(("moved", "steps"), [(True, 3), (False, 12)])
def test_an_opened_runs_steps_follow_length_unless_moved_while_it_opens(
    tiny_server, open_page, monkeypatch, tmp_path, moved, steps
):
    page, traces = open_page(tiny_server.url), finished_traces(tiny_server, monkeypatch)
    expect(page.get_by_label("range slider for Steps")).to_have_attribute("max", "128")
    tiny("llada").generate("Hi", length=9).save(tmp_path / "run.json")
    asked, may_answer, adapt = Event(), Event(), TextPanel.adapt

    def held_back(*arguments, **named):
        asked.set()
        assert may_answer.wait(120)
        return adapt(*arguments, **named)

    monkeypatch.setattr(TextPanel, "adapt", held_back)
    open_file(page, tmp_path / "run.json")
    assert asked.wait(60)
    expect(number(page, "Steps")).to_have_value("9")
    if moved:
        set_number(page, "Steps", 3)
    may_answer.set()
    expect(page.locator(".model-line").first).to_contain_text("CPU")
    set_number(page, "Length", 12)
    finish(page, "Again")
    assert (traces[-1].settings.steps, number(page, "Steps").input_value()) == (steps, str(steps))


@pytest.mark.slow
def test_a_caps_own_defaults_run_and_a_cut_setting_is_named(open_page, tmp_path):
    pipelines.engine("sd").generate("a boat", steps=9).save_images(tmp_path / "boat.png")
    with served(model=[LLADA], image_model=str(pipelines.folder("sd")), max_steps=6, max_length=8) as server:
        page = open_page(server.url)
        turn_to(page, "Sweep")
        press(page, "Run sweep")
        expect(page.locator(".sweep-status")).to_have_text(re.compile(r"Finished \d of \d runs, seed"))
        turn_to(page, "Compare")
        press(page, "6 steps against 1")
        expect(status(page)).to_contain_text("Finished")
        page.get_by_text("Image models").click()
        expect(page.get_by_label("Left settings")).to_have_value("steps=6")
        press(page, "Compare")
        expect(page.locator(".lane").get_by_alt_text("Result")).to_have_count(2)
        drop(page, (tmp_path / "boat.png").read_bytes())
        expect(page.get_by_text("Its steps was 9, and this server allows 6")).to_be_visible()
        expect(number(page, "Steps")).to_have_value("6")
        page.close()


@pytest.mark.slow
def test_generate_during_a_load_runs_what_the_panel_then_shows(hub, open_page, monkeypatch):
    hub.folders[catalogue.IMAGE_FALLBACK.name] = pipelines.folder("ddpm")
    hub.weights_may_flow.clear()
    with served(model=[LLADA]) as server:
        page, traces = open_page(server.url), finished_traces(server, monkeypatch)
        turn_to(page, "Image")
        press(page, "Generate")
        expect(status(page)).to_contain_text("Downloading")
        hub.weights_may_flow.set()
        expect(status(page)).to_contain_text("Finished")
        expect(number(page, "Steps")).to_have_value("25")
        assert (traces[0].settings.steps, traces[0].settings.scheduler) == (25, "ddim")
        page.close()


@pytest.mark.slow
def test_the_crop_is_shown_and_a_mask_comes_back_drawn(open_page, tmp_path, monkeypatch):
    with served(model=[LLADA], image_model=str(pipelines.folder("sd"))) as server:
        page, traces = open_images(open_page(server.url)), finished_traces(server, monkeypatch)
        expect(number(page, "Height")).to_have_value("32")
        set_number(page, "Width", 64)
        set_number(page, "Steps", 2)
        pipelines.photo((40, 80)).save(tmp_path / "portrait.png")
        page.locator(".starting-picture [type=file]").set_input_files(tmp_path / "portrait.png")
        expect(number(page, "Strength")).to_have_value("0.75")
        expect(number(page, "Height")).to_have_value("32")
        easel, crop = (
            page.get_by_role("img", name=name).bounding_box() for name in ("Mask", "The part that")
        )
        assert (crop["width"], crop["height"]) == pytest.approx((easel["width"], easel["width"] / 2), abs=1)

        def paint(share):
            page.mouse.click(easel["x"] + easel["width"] / 2, easel["y"] + easel["height"] * share)

        paint(0.05)
        generate(page, "a cat")
        expect(status(page)).to_contain_text("mask")
        paint(0.5)
        finish(page, "a cat")
        assert traces[-1].images[0].size == (64, 32)
        drop(page, data_uris.to_bytes(traces[-1].frames[-1].delta.pictures.images[0]))
        expect(page.get_by_text("Restored the picture's settings")).to_be_visible()
        expect(page.get_by_role("img", name="Mask")).to_be_visible()

        traces[-1].save(tmp_path / "run.json")
        press(page, "Remove picture")
        open_file(page, tmp_path / "run.json")
        page.wait_for_function(
            """() => { const context = document.querySelector('.easel canvas').getContext('2d');
            const alpha = (x) => context.getImageData(x, 16, 1, 1).data[3];
            return context.canvas.width === 64 && alpha(32) === 255 && alpha(2) === 0; }"""
        )
        page.close()


@pytest.mark.slow
def test_a_lost_key_and_a_dead_server_are_told(browser):
    with browser.new_context() as context:
        page = context.new_page()
        with served(model=[LLADA], api_key="sesame") as server:

            def unlock():
                page.get_by_label("This server needs its API key").fill("sesame")
                press(page, "Unlock")
                expect(page.locator(".examples button").first).to_be_visible()

            page.goto(server.url + "unlock")
            unlock()
            context.clear_cookies()
            generate(page, "Kept")
            expect(page.get_by_role("alert").first).to_contain_text("needs its key again")
            press(page, "Reload")
            unlock()
            expect(prompt_box(page)).to_have_value("Kept")
            with Gate(engine_of(server.backend)):
                press(page, "Generate")
                expect(cells(page, "noise").first).to_be_visible()
                context.route("**/*", lambda route: route.abort())
                expect(page.get_by_role("alert").first).to_contain_text("cannot be reached")
                expect(status(page)).to_have_text("The run broke off with the connection.")
                page.close()


@pytest.mark.slow
def test_a_download_is_cancelled_and_the_picker_tells_of_each_model(hub, open_page):
    hub.folders["some/dream"] = ORACLE / "dream"
    hub.weights_may_flow.clear()
    with served(model=[LLADA]) as server:
        page = open_page(server.url)
        line, picker = page.locator(".model-line").first, page.get_by_label("Model", exact=True)
        picker.click()
        expect(page.get_by_role("option", name="answerdotai/ModernBERT-large")).to_contain_text(
            "GB · fits · to download"
        )
        expect(page.get_by_role("option", name="sudoku")).to_contain_text("fits")
        choose(page, "Model", "some/dream")
        press(page, "Cancel")
        expect(line).to_contain_text("The download was cancelled")
        expect(line).to_contain_text(f"{LLADA} · CPU")
        expect(picker).to_have_value(LLADA)
        hub.weights_may_flow.set()
        page.close()


@pytest.mark.slow
def test_an_adapter_and_a_rule_are_picked(open_page, tmp_path, monkeypatch):
    text_adapter(tmp_path / "style")
    with served(model=[DREAM, LLADA]) as server:
        page, traces = open_page(server.url), finished_traces(server, monkeypatch)
        line = page.locator(".model-line").first
        set_number(page, "Length", 8)
        without_early_stop(page)
        choose(page, "Adapter", tmp_path / "style")
        expect(line).to_contain_text(f"{DREAM} + {tmp_path / 'style'} ·")
        set_number(page, "Adapter weight", 0.5)
        expect(line).to_contain_text("style:0.5 ·")
        choose(page, "Rule", "remask")
        expect(page.get_by_role("textbox", name="Rule options")).to_have_value('{"below": 0.5}')
        page.get_by_role("textbox", name="Rule options").fill("below=0.99")
        finish(page, "Hi")
        trace = traces[-1]
        assert (trace.made_with.adapter, trace.settings.threshold) == ([f"{tmp_path / 'style'}:0.5"], "off")
        again = next(
            f
            for f in trace.frames[1:]
            if any(
                c.state == "noise" and trace.frames[f.step - 1].cells[p].state == "draft"
                for p, c in f.delta.cells
            )
        )
        page.get_by_label("Timeline").fill(str(again.step))
        expect(page.locator(".cell[data-rejected]").first).to_be_visible()

        choose(page, "Model", LLADA)
        expect(line).to_contain_text(f"{LLADA} · CPU")
        page.close()
