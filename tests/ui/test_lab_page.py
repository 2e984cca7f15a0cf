"""The lab in Chromium, and through gradio_client."""

import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError
from PIL import Image
from playwright.sync_api import expect

from playground import open_trace
from tests.support import pipelines
from tests.support.oracle import ORACLE, tiny
from tests.support.pages import cells, fill_mode, generate, open_file, press, set_number, status
from tests.support.saved_traces import VERSION_1
from tests.support.servers import Gate, engine_of, served, until

MARKUP = '<img src=x onerror="window.hacked=1"></script>${7*7} $style'


def test_a_cell_is_inspected_and_forked(trained_server, open_page):
    page = open_page(trained_server.url)
    fill_mode(page)
    generate(page, "The capital of France is [MASK].")
    cells(page, "final").click()
    expect(page.locator(".story").first).to_contain_text("Committed at step 1 to meet the step's quota")
    expect(page.locator(".candidate").first).to_contain_text("Paris")
    second = page.locator(".candidate span").nth(1)
    city = second.text_content().replace("·", " ")
    second.click()
    press(page, "Pin")
    expect(page.locator(".lane .canvas")).to_have_text(
        ["The capital of France is Paris.", f"The capital of France is{city}."]
    )
    expect(page.locator(".differs")).to_have_text([" Paris", city])

    page.locator(".lane").first.get_by_text("France").click()
    page.get_by_label("tokens", exact=True).fill("3")
    page.get_by_label("Text to pin").filter(visible=True).fill(" Japan")
    press(page, "Pin")
    expect(page.locator(".lane .canvas").last).to_have_text("The capital of Japan is Tokyo.")
    page.locator(".scroller").first.press("]")
    expect(page.locator(".story").first).to_have_text("Position 0. Given with the canvas.")


def test_two_runs_share_a_timeline_and_take_turns(tiny_server, open_page, monkeypatch):
    page, finished = open_page(tiny_server.url), []
    monkeypatch.setattr(tiny_server.service, "on_finish", [finished.append])
    page.get_by_role("tab", name="Compare").click()
    page.get_by_label("Left settings").fill("length=12, early_stop=false")
    page.get_by_label("Right settings").fill("length=12 stepz=3")
    press(page, "Compare")
    expect(status(page)).to_contain_text("Unknown setting 'stepz'")
    page.get_by_label("Right settings").fill("length=12 steps=3 early_stop=false")
    with Gate(engine_of(tiny_server.backend)) as gate:
        press(page, "Compare")
        expect(page.locator(".lane-figures").last).to_have_text("Waiting its turn")
        until(lambda: gate.waiting)
        gate.open()
        expect(status(page)).to_contain_text("They first differ at step 1")
    assert gate.batches == [1] * 15

    left, right = page.locator(".lane").all()
    timeline = page.get_by_label("Timeline").filter(visible=True)
    timeline.fill("2")
    expect(cells(left, "final")).to_have_count(2)
    expect(cells(right, "final")).to_have_count(8)
    page.get_by_label("Line up by").filter(visible=True).select_option("By time")
    expect(timeline).to_have_attribute("max", "24")
    timeline.fill("12")
    traces = [job.trace for job in finished]
    halfway = max(trace.frames[-1].elapsed for trace in traces) / 2
    for lane, trace in zip((left, right), traces, strict=True):
        frame = [frame for frame in trace.frames if frame.elapsed <= halfway][-1]
        expect(cells(lane, "final")).to_have_count(sum(cell.state == "final" for cell in frame.cells))


@pytest.mark.slow
def test_advice_is_applied_with_one_button(trained_server, open_page):
    page = open_page(trained_server.url)
    set_number(page, "Length", 3)
    generate(page, "The sky is")
    expect(status(page)).to_contain_text("Finished")
    seed = page.locator(".seed").text_content()
    press(page, "Set the length to 6")
    expect(cells(page, "final")).to_have_count(6)
    expect(page.locator(".seed")).to_have_text(seed)
    expect(page.locator(".advice")).to_contain_text("Set the length to 12")
    fill_mode(page)
    expect(page.locator(".advice")).to_be_hidden()
    expect(page.locator(".asked")).to_have_text(["The sky is"])


def test_a_saved_page_replays_offline_and_text_stays_text(tiny_server, open_page, browser, tmp_path):
    page = open_page(tiny_server.url)
    fill_mode(page)
    generate(page, f"{MARKUP} [MASK*4].")
    expect(status(page)).to_contain_text("Finished")
    with page.expect_download() as download:
        press(page, "HTML")
    download.value.save_as(path := tmp_path / "run.html")
    assert open_trace(path).text.startswith(MARKUP)

    with browser.new_context(offline=True) as offline:
        saved, faults = offline.new_page(), []
        saved.on("pageerror", lambda error: faults.append(error))
        saved.goto(path.as_uri())
        expect(saved.locator(".player")).to_have_attribute("data-source", "recording")
        expect(cells(saved, "final")).to_have_count(4)
        expect(saved.locator(".canvas")).to_contain_text(MARKUP)
        saved.get_by_label("Timeline").fill("0")
        expect(cells(saved, "noise")).to_have_count(4)
        assert (saved.evaluate("window.hacked"), faults) == (None, [])


@pytest.mark.slow
def test_a_dropped_trace_plays_without_its_model_and_a_rerun_is_checked(tiny_server, open_page, tmp_path):
    page, backend = open_page(tiny_server.url), tiny_server.backend
    (tmp_path / "cut.json").write_bytes(VERSION_1.read_bytes()[:500])
    open_file(page, tmp_path / "cut.json")
    expect(page.get_by_text("The trace is cut short")).to_be_visible()
    open_file(page, VERSION_1)
    expect(page.locator(".canvas")).to_have_text(open_trace(VERSION_1).text)
    page.wait_for_function("Object.values(sessionStorage).some((draft) => draft.includes('ModernBERT'))")
    page.evaluate("console.error = () => {}")  # Gradio logs its own abort, in the page that is discarded
    page.reload()
    expect(page.locator(".model-line").first).to_contain_text("Recorded with answerdotai/ModernBERT-base")
    cells(page, "final").first.click()
    expect(page.locator(".inspector-note").first).to_contain_text("need answerdotai/ModernBERT-base")
    assert engine_of(backend, "answerdotai/ModernBERT-base") is None

    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    trace = tiny("dream").generate(
        turns, length=9, block_length=4, temperature=1.25, top_k=7, early_stop=False
    )
    for name, verdict in [
        ("same.json", "Every step matches"),
        ("other.html", "first differs from the recording at step 1"),
    ]:
        trace.save(tmp_path / name)
        open_file(page, tmp_path / name)
        expect(status(page)).to_contain_text(f"Recording of {trace.model}")
        expect(page.get_by_label("number input for Temperature", exact=True).first).to_have_value("1.25")
        set_number(page, "Steps", trace.settings.steps if name == "same.json" else 3)
        press(page, "Generate")
        expect(status(page)).to_contain_text(verdict)
        expect(page.locator(".model-line").first).to_contain_text(f"{trace.model} · CPU")


def test_fork_is_an_endpoint(tiny_server):
    client = Client(tiny_server.url, verbose=False, analytics_enabled=False)
    parent = client.predict(
        "Hi", length=8, temperature=1, early_stop=False, with_trace=True, api_name="/generate"
    )
    assert client.predict(parent["trace"], 3, api_name="/fork")["token_ids"] == parent["token_ids"]
    fork = client.predict(parent["trace"], 3, pin={"5": "x"}, remask=[2], api_name="/fork")
    assert (fork["cells"][5]["piece"], fork["trace"]["frames"][4]["steered"]) == ("x", True)
    with pytest.raises(AppError, match="step must be a whole number from 0 to 8"):
        client.predict(parent["trace"], 9, api_name="/fork")
    with pytest.raises(AppError, match="not a trace"):
        client.predict({}, 0, api_name="/fork")


@pytest.mark.slow
def test_pictures_are_compared_saved_and_dropped(open_page, tmp_path):
    with served(model=[str(ORACLE / "llada")], image_model=str(pipelines.folder("sd"))) as server:
        page = open_page(server.url)
        trace = pipelines.engine("sd").generate("a boat", steps=3)
        trace.save(tmp_path / "run.html")
        open_file(page, tmp_path / "run.html")
        expect(status(page)).to_contain_text("Recording of")
        expect(page.get_by_alt_text("Result")).to_have_attribute(
            "src", trace.frames[-1].delta.pictures.images[0]
        )
        assert not engine_of(server.backend, kind="image")
        press(page, "Generate")
        expect(status(page)).to_contain_text("Every step matches the recording")
        with page.expect_download() as download:
            press(page, "GIF")
        assert Image.open(download.value.path()).n_frames == len(trace.frames)

        page.get_by_role("tab", name="Compare").click()
        page.get_by_text("Image models").click()
        expect(page.get_by_label("Right settings")).to_have_value("steps=5")
        press(page, "Compare")
        expect(page.locator(".lane").get_by_alt_text("Result")).to_have_count(2)
        page.close()
