"""The page in Chromium."""

import json

import pytest
from playwright.sync_api import expect

import playground
from playground.models import catalogue
from tests.support.oracle import ORACLE
from tests.support.pages import cells, fill_mode, generate, press, set_number, status, without_early_stop
from tests.support.servers import Gate, engine_of, served, until


def test_masks_fall_live_and_can_be_scrubbed_and_stopped(trained_server, open_page):
    page = open_page(trained_server.url)
    timeline = page.get_by_label("Timeline").filter(visible=True)
    with Gate(engine_of(trained_server.backend)) as gate:
        generate(page, "Once upon a time there lived")
        expect(cells(page, "noise")).to_have_count(32)
        expect(page.locator(".player").first).to_have_attribute("data-source", "live")
        gate.allow(3)
        expect(cells(page, "noise")).to_have_count(29)

        timeline.fill("1")
        gate.allow(2)
        expect(timeline).to_have_attribute("max", "5")
        expect(cells(page, "final")).to_have_count(1)
        page.locator(".map").click(position={"x": 1, "y": 5})
        expect(timeline).to_be_focused()
        expect(timeline).to_have_value("0")
        press(page, "Play")
        assert (
            timeline.evaluate("range => new Promise(done => requestAnimationFrame(() => done(range.value)))")
            == "5"
        )
        expect(cells(page, "final")).to_have_count(5)

        [job] = trained_server.service.jobs
        press(page, "Stop")
        until(lambda: job.cancelled)
    expect(status(page)).to_contain_text("Stopped")
    assert job.wait().usage.forward_passes == 6
    timeline.press("Home")
    expect(cells(page, "noise")).to_have_count(32)
    timeline.press("ArrowRight")
    press(page, "Step forward")
    expect(cells(page, "final")).to_have_count(2)


def test_blanks_are_filled_and_markup_stays_text(trained_server, open_page):
    page = open_page(trained_server.url)
    fill_mode(page)
    page.locator(".examples button").first.click()
    expect(page.locator(".canvas")).to_have_text("The capital of France is Paris.")

    markup = (
        '<img src=x onerror="window.hacked=1"> ${7*7} {{value}} C:\\users <script>window.hacked=1</script>'
    )
    generate(page, markup + " [MASK]")
    expect(page.locator(".canvas")).to_contain_text(markup)
    page.get_by_text("Continue", exact=True).click()
    set_number(page, "Length", 2)
    generate(page, markup)
    expect(page.locator(".asked")).to_have_text(markup)
    assert page.evaluate("window.hacked") is None
    assert page.locator(".player img").count() == 0


@pytest.mark.slow
def test_a_chat_has_turns_and_two_tabs_do_not_share_them(tiny_server, open_page):
    page, other = open_page(tiny_server.url), open_page(tiny_server.url)
    box = page.get_by_role("textbox", name="Prompt", exact=True)
    set_number(page, "Length", 8)
    generate(page, "Name a boat.")
    expect(status(page)).to_contain_text("Finished")
    expect(box).to_have_value("")
    with Gate(engine_of(tiny_server.backend)):
        generate(page, "Another.")
        expect(page.locator(".asked")).to_have_text(["Name a boat.", "Another."])
        [job] = tiny_server.service.jobs
    answer = page.locator(".answered").text_content()
    assert [message["content"] for message in job.trace.prompt] == ["Name a boat.", answer, "Another."]

    expect(box).to_have_value("")
    set_number(page, "Length", 5)
    press(page, "Generate")
    expect(page.locator(".cell")).to_have_count(5)
    expect(page.locator(".asked")).to_have_text(["Name a boat.", "Another."])

    assert other.locator(".cell").count() == 0
    generate(other, "Elsewhere.")
    expect(other.locator(".asked")).to_have_text(["Elsewhere."])
    press(page, "New chat")
    expect(page.locator(".asked")).to_have_count(0)


def test_a_second_generate_replaces_the_first_and_closing_the_tab_ends_it(tiny_server, open_page):
    page, backend = open_page(tiny_server.url), tiny_server.backend
    with Gate(engine_of(backend)) as gate:
        generate(page, "First")
        expect(page.locator(".asked")).to_have_text(["First"])
        [first] = backend.service.jobs
        generate(page, "Second")
        until(lambda: first.cancelled)
        gate.allow()
        expect(page.locator(".asked").last).to_have_text("Second")
        [second] = backend.service.jobs
        page.close()
        until(lambda: second.cancelled)
    assert second.wait().usage.forward_passes == 1


def test_bad_input_is_explained_and_loses_nothing(tiny_server, open_page):
    page = open_page(tiny_server.url)
    press(page, "Generate")
    expect(status(page)).to_contain_text("nothing to generate from")
    set_number(page, "Length", 1000)
    generate(page, "Too long")
    expect(status(page)).to_contain_text("context of 512 tokens")
    expect(page.get_by_role("textbox", name="Prompt", exact=True)).to_have_value("Too long")

    model = page.get_by_label("Model", exact=True).filter(visible=True)
    model.fill("/no/such/<b>folder")
    model.press("Enter")
    expect(page.locator(".model-line").first).to_contain_text("'/no/such/<b>folder' is neither a folder")
    expect(model).to_have_value(str(ORACLE / "llada"))
    expect(page.locator(".model-line").first).to_contain_text(f"{ORACLE / 'llada'} · CPU")
    set_number(page, "Length", 1)
    press(page, "Generate")
    expect(status(page)).to_contain_text("Finished")
    expect(page.locator(".model-line").first).not_to_contain_text("is neither a folder")
    expect(page.locator(".figures div").first).to_have_text("1pass")


@pytest.mark.slow
def test_controls_follow_the_model_unless_the_user_moved_them(tiny_server, open_page):
    page = open_page(tiny_server.url)
    set_number(page, "Length", 20)
    page.get_by_label("Model", exact=True).filter(visible=True).click()
    page.get_by_role("option", name=str(ORACLE / "dream")).click()
    expect(page.locator(".model-line").first).to_contain_text(f"{ORACLE / 'dream'} · CPU")
    expect(page.get_by_role("radio", name="fast")).to_be_checked()
    page.get_by_text("exact", exact=True).click()
    expect(page.get_by_label("number input for Temperature", exact=True)).to_have_value("0.2")
    expect(page.get_by_label("number input for Length")).to_have_value("20")
    press(page, "Reset to the model's defaults")
    expect(page.get_by_label("number input for Length")).to_have_value("256")


@pytest.mark.slow
def test_the_page_is_up_during_the_download_and_tells_of_a_fallback(hub, open_page):
    hub.folders[catalogue.FALLBACK.name] = ORACLE / "modernbert"
    hub.weights_may_flow.clear()
    with served(wait=False) as server:
        page = open_page(server.url, ready=False)
        line = page.locator(".model-line").first
        expect(line).to_contain_text(f"Downloading {catalogue.FALLBACK.name}")
        expect(page.locator(".player").first).to_have_attribute("data-source", "recording")
        expect(status(page)).to_contain_text("Recording of answerdotai/ModernBERT-base")
        expect(cells(page, "final").first).to_be_visible()
        set_number(page, "Length", 4)
        generate(page, "Early")
        expect(status(page)).to_contain_text("Downloading")
        hub.weights_may_flow.set()
        expect(status(page)).to_contain_text("Finished")
        expect(page.locator(".player").first).to_have_attribute("data-source", "live")
        expect(line).to_contain_text(f"{catalogue.SMALL_CHAT.name} could not be fetched")
        expect(page.locator(".examples button").first).to_have_text("Why is the sky blue?")
        page.close()


@pytest.mark.slow
def test_the_player_takes_1024_tokens_over_512_steps(tiny_server, open_page, copy_of):
    config = copy_of("llada") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_sequence_length": 2048}))
    page = open_page(tiny_server.url)
    model = page.get_by_label("Model", exact=True).filter(visible=True)
    model.fill(str(config.parent))
    model.press("Enter")
    expect(page.locator(".model-line").first).to_contain_text(f"{config.parent} · CPU")
    set_number(page, "Length", 1024)
    set_number(page, "Steps", 512)
    without_early_stop(page)
    page.get_by_role("textbox", name="Threshold").first.fill("")
    generate(page, "Go on")
    expect(status(page)).to_contain_text("Finished")
    expect(cells(page, "final")).to_have_count(1024)
    page.get_by_label("Timeline").filter(visible=True).fill("200")
    expect(cells(page, "final")).to_have_count(400)


def test_edits_show_as_edits(tiny_server, open_page, copy_of):
    page, folder = open_page(tiny_server.url), copy_of("llada2-moe", "LLaDA2.1-tiny")
    trace = playground.load(folder, device="cpu").generate(
        "Find two wet star?", length=16, edit_threshold=0.3
    )
    step, position = next(
        (f.step, p)
        for f in trace.frames[:-1]
        for p, c in f.delta.cells
        if c.rule == "edit" and c.state == "draft"
    )
    trace.save(folder / "run.json")
    page.locator(".file").first.set_input_files(folder / "run.json")
    expect(status(page)).to_contain_text("Recording")
    page.get_by_label("Timeline").filter(visible=True).fill(str(step))
    expect(page.locator(".cell").nth(position)).to_have_attribute("data-rule", "edit")
    expect(page.locator(".cell").nth(position)).to_have_attribute("data-state", "draft")
