"""Sweeps through the server: the queue, gradio_client and the page."""

import asyncio
import csv

import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from playwright.sync_api import expect

from playground import PlaygroundError
from playground.engines.base import Request
from playground.lab.sweep import sweep
from playground.serving.options import ServeOptions
from playground.serving.service import Service
from playground.ui.endpoints.sweep import begin_sweep
from tests.support import pipelines
from tests.support.oracle import ORACLE
from tests.support.pages import press
from tests.support.servers import Gate, engine_of, until

LLADA = str(ORACLE / "llada")
MARKUP = '<img src=x onerror="window.hacked=1"> ${7*7} {{value}} </script><script>window.hacked=1</script>'


@pytest.fixture(scope="module")
def client(tiny_server):
    return Client(tiny_server.url, verbose=False, analytics_enabled=False)


def open_sweeps(open_page, server, **boxes):
    page = open_page(server.url)
    page.get_by_role("tab", name="Sweep").click()
    expect(page.get_by_role("button", name="Run sweep")).to_be_visible()
    for name, text in boxes.items():
        fill(page, name, text)
    return page


def fill(page, name, text):
    page.get_by_role("textbox", name=name).fill(text)


def cells(page, outcome):
    return page.locator(f'.sweep-cell[data-outcome="{outcome}"]')


def test_the_endpoint_gives_what_python_gives(client, tmp_path):
    file = tmp_path / "prompts.tsv"
    file.write_text("Prompt\nA boat\nA train\n")
    arguments = {"vary": {"steps": "2..4x2", "order": ["margin", "random"]}, "length": 8, "seed": 1}
    *_, last = client.submit(prompts=handle_file(file), **arguments, api_name="/sweep")
    local = sweep(prompts=file, model=LLADA, device="cpu", **arguments)
    assert [(c["text"], c["quality"]) for c in last["cells"]] == [
        (c.trace.text, c.quality) for c in local.cells
    ]
    assert last["plot"] == local.to_svg()
    assert last["csv"].startswith("steps,order,prompt,")

    with pytest.raises(AppError, match="handle_file"):
        client.predict(prompts=str(file), **arguments, api_name="/sweep")
    with pytest.raises(AppError, match="steps must be"):
        client.predict("a", vary={"steps": [0]}, api_name="/sweep")


def test_the_served_model_rule_holds_and_a_loaded_model_goes_first():
    async def run(service, vary):
        served = await begin_sweep(service, "a", vary, {"length": 4}, expected="b")
        async for _ in served.updates():
            pass

    # It is never started, so it listens nowhere.
    options = ServeOptions(_env_file=None, host="0.0.0.0", device="cpu", model=[LLADA, str(ORACLE / "dream")])
    service, finished = Service(options), []
    service.on_finish.append(lambda job: finished.append(job.trace.model))
    service.load("dream").wait()
    with pytest.raises(PlaygroundError, match="is not served here"):
        asyncio.run(run(service, {"model": ["llada", str(ORACLE / "sdar")]}))
    asyncio.run(run(service, {"model": ["llada", "dream"]}))
    service.close()
    assert finished == ["dream", "llada"]


def test_a_sweep_that_has_begun_waits_out_a_full_queue():
    service = Service(ServeOptions(_env_file=None, device="cpu", model=[LLADA], max_queue=1))
    service.load().wait()

    async def run(gate):
        served = await begin_sweep(service, "a", {"seed": [1, 2]}, {"length": 1}, expected="b")
        gate.allow()
        async for so_far in served.updates():
            if "Waiting for room" in so_far.status:
                gate.open()
        return so_far

    def take_the_place(_):
        service.on_finish.clear()
        service.submit(Request("c", {"length": 1}))

    service.on_finish.append(take_the_place)
    with Gate(engine_of(service)) as gate:
        assert asyncio.run(run(gate)).status == "Finished 2 of 2 runs"
    service.close()
    assert gate.batches == [1, 1, 1]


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


def test_stop_keeps_the_finished_cells_and_a_closed_tab_ends_the_sweep(tiny_server, open_page):
    boxes = {"Prompt": "A boat", "Values": "2, 4, 8", "Expected answer": "Ark"}
    page = open_sweeps(open_page, tiny_server, **boxes, **{"Fixed settings": "length=8\nearly stop = false"})
    with Gate(engine_of(tiny_server.service)) as gate:
        press(page, "Run sweep")
        gate.allow(3)
        expect(page.locator(".sweep-status")).to_contain_text("Run 2 of 3: steps 4")
        expect(cells(page, "done")).to_have_count(1)
        [job] = tiny_server.service.jobs
        press(page, "Stop")
        until(lambda: job.cancelled)
    expect(page.locator(".sweep-status")).to_contain_text("Stopped after 1 of 3 runs")
    expect(cells(page, "skipped")).to_have_count(2)

    with Gate(engine_of(tiny_server.service)) as gate:
        press(page, "Run sweep")
        expect(cells(page, "waiting")).to_have_count(3)
        until(lambda: gate.waiting)
        [job] = tiny_server.service.jobs
        page.close()
        until(lambda: job.cancelled)
    until(lambda: not tiny_server.service.jobs)
    assert gate.batches == [1]


def test_pictures_fill_a_grid_of_two_settings_and_open_in_the_player(tiny_server, open_page):
    page = open_sweeps(open_page, tiny_server)
    page.get_by_text("Pictures", exact=True).filter(visible=True).click()
    expect(page.get_by_role("textbox", name="Expected answer")).to_be_hidden()
    for name, value in (("Model", str(pipelines.folder("ddpm"))), ("And vary", "scheduler")):
        box = page.get_by_label(name, exact=True).filter(visible=True)
        box.fill(value)
        box.press("Enter")
    fill(page, "Its values", "ddim, ddpm")
    page.get_by_role("textbox", name="Values").first.fill("2, 3")
    press(page, "Run sweep")
    expect(page.locator(".sweep-cell img")).to_have_count(4)
    cells(page, "done").last.click()
    expect(page.locator('.sweep-player [data-kind="image"] .timeline')).to_have_attribute("max", "3")
