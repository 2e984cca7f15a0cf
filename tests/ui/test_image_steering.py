"""Steering, dropping and reopening pictures, in Chromium and through gradio_client."""

import shutil
from io import BytesIO

import gradio_client
import pytest
from PIL import Image
from playwright.sync_api import expect

import playground
from playground import data_uris
from playground.traces.image_files import png_with_settings
from tests.support.adapters import image_adapter
from tests.support.oracle import ORACLE
from tests.support.pages import (
    choose,
    drop,
    finish,
    finished_traces,
    number,
    open_images,
    press,
    prompt_box,
    set_number,
    status,
    turn_to,
)
from tests.support.pipelines import engine, folder, photo, plain, same
from tests.support.servers import served, until

SMALL = {"steps": 3, "seed": 1}
PHONE = {"width": 390, "height": 664}


@pytest.fixture(scope="module")
def server():
    with served(model=[str(ORACLE / "llada")], image_model=str(folder("sd"))) as server:
        yield server


@pytest.fixture
def traces(server, monkeypatch):
    return finished_traces(server, monkeypatch)


@pytest.fixture
def page(server, open_page):
    page = open_images(open_page(server.url))
    expect(number(page, "Guidance")).to_have_value("7.5")
    set_number(page, "Steps", 4)
    return page


def png_of(trace):
    return data_uris.to_bytes(trace.frames[-1].delta.pictures.images[0])


def downloaded(page, action):
    with page.expect_download() as download:
        action()
    return Image.open(BytesIO(download.value.path().read_bytes()))


def run_by(page, button, traces):
    count, player = len(list(filter(None, traces))), page.locator(".player").filter(visible=True)
    before = player.get_attribute("data-run") or ""
    press(page, button)
    expect(player).not_to_have_attribute("data-run", before)
    expect(status(page)).to_contain_text("Finished")
    until(lambda: len(list(filter(None, traces))) > count)
    return list(filter(None, traces))[-1]


def add_photo(page, tmp_path, strength="0.75"):
    photo().save(tmp_path / "photo.png")
    page.locator(".starting-picture [type=file]").last.set_input_files(tmp_path / "photo.png")
    expect(number(page, "Strength")).to_have_value(strength)


def reopen(page, words):
    turn_to(page, "History")
    page.locator(".entry-open", has_text=words).first.click()
    expect(status(page)).to_have_text("From the history.")


def test_a_client_forks_and_morphs(server):
    client = gradio_client.Client(server.url, verbose=False)
    parent = client.predict("a cat", with_trace=True, api_name="/image", **SMALL)
    fork = client.predict(parent["trace"], 2, prompt="a dog", seed=5, api_name="/fork")
    expected = engine("sd").fork(engine("sd").generate("a cat", **SMALL), 2, "a dog", seed=5)
    assert same([data_uris.to_image(fork["images"][0])], expected.images) and fork["noise"] == 0
    morph = client.predict("a cat", morph=True, variation_prompt="a dog", n=3, api_name="/image", **SMALL)
    assert (
        data_uris.to_image(morph["gif"]).n_frames == 4 and data_uris.to_image(morph["strip"]).width > 3 * 256
    )


def test_a_fork_stands_beside_its_parent_and_is_repeated_from_the_history(page, traces):
    finish(page, "a cat")
    page.get_by_text("What if…?").click()
    expect(page.get_by_role("button", name="Step back to fork")).to_be_disabled()
    page.get_by_label("Timeline").filter(visible=True).fill("2")
    parent = traces[-1]
    expect(page.locator("#image-player .noise")).to_have_text(f"{parent.frames[2].noise:.0%} noise")
    page.get_by_label("Other words").press_sequentially("a dog")
    fork = run_by(page, "Fork from step 2", traces)
    assert same(fork.images, engine("sd").fork(parent, 2, "a dog").images)
    expect(page.locator("#image-player .lane-label")).to_contain_text(["Parent", "Fork from step 2"])
    page.get_by_label("Run to save").filter(visible=True).select_option("Both")
    assert downloaded(page, lambda: press(page, "PNG")).width > 2 * 256

    reopen(page, "a dog")
    expect(prompt_box(page)).to_have_value("a dog")
    assert same(run_by(page, "Generate", traces).images, fork.images)
    expect(status(page)).to_contain_text("Every step matches")
    assert not run_by(page, "Generate", traces).settings.until


@pytest.mark.slow
def test_a_result_is_varied_and_morphed(page, traces):
    finish(page, "a cat")
    seed = traces[-1].settings.seed
    page.get_by_text("What if…?").click()
    varied = run_by(page, "Variations", traces)
    assert (varied.settings.seed, varied.settings.variation, len(varied.images)) == (seed, 0.2, 4)
    page.get_by_label("Other words").fill("a dog")
    morph = run_by(page, "Morph to these", traces)
    assert (morph.settings.seed, morph.settings.variation_prompt, len(morph.images)) == (seed, "a dog", 8)
    assert downloaded(page, lambda: press(page, "GIF")).n_frames == 14
    assert downloaded(page, lambda: press(page, "PNG")).width > 8 * 256


@pytest.mark.slow
def test_each_side_of_a_comparison_has_its_own_prompt(page, traces):
    turn_to(page, "Compare")
    page.get_by_text("Image models").click()
    page.get_by_label("Right prompt").fill("a dog, running")
    page.get_by_label("Prompt for both").fill("a cat")
    press(page, "Compare")
    expect(status(page)).to_contain_text("Finished")
    assert [trace.prompt for trace in traces if trace][-2:] == ["a cat", "a dog, running"]


@pytest.mark.slow
def test_the_notice_lists_what_the_model_does_not_take(page):
    choose(page, "Model", folder("schnell"))
    expect(number(page, "Guidance")).to_have_count(0)
    saved = {"prompt": "a", "steps": 3, "guidance_scale": 7, "negative_prompt": "fog", "scheduler": "ddim"}
    drop(page, data_uris.to_bytes(png_with_settings(photo(), saved | {"width": 36})))
    left_out = "Left out: Guidance: 7.0; Width: 36; Scheduler: ddim; Negative prompt: fog."
    expect(page.get_by_text(left_out)).to_be_visible()


@pytest.mark.slow
def test_a_local_models_picture_is_matched_by_its_files_and_never_by_its_name(hub, page, tmp_path):
    namesake = playground.load(shutil.copytree(folder("sdxl"), tmp_path / "sd-turbo"))
    drop(page, png_of(namesake.generate("a", **SMALL)))
    expect(page.get_by_text("It was made by 'sd-turbo'; choose that under Model")).to_be_visible()
    model = page.get_by_label("Model", exact=True).filter(visible=True)
    expect(model).to_have_value(str(folder("sd")))

    choose(page, "Model", folder("schnell"))
    expect(number(page, "Guidance")).to_have_count(0)
    renamed = playground.load(shutil.copytree(folder("sd"), tmp_path / "tiny-sd"))
    drop(page, png_of(renamed.generate("a", **SMALL)))
    expect(page.get_by_text("Restored the picture's settings.")).to_be_visible()
    expect(model).to_have_value(str(folder("sd")))
    assert not [path for path in hub.requests if "sd-turbo" in path or "tiny-sd" in path]


@pytest.mark.slow
def test_a_photo_and_its_mask_outlast_a_dropped_png(page, traces, tmp_path):
    add_photo(page, tmp_path)
    page.get_by_role("img", name="Mask").click()
    expect(number(page, "Strength")).to_have_value("1")
    drop(page, png_of(engine("sd").generate("a fox", **SMALL)))
    expect(page.get_by_text("Your starting picture stays.")).to_be_visible()
    trace = run_by(page, "Generate", traces)
    assert trace.prompt == "a fox" and trace.settings.image and trace.settings.mask


@pytest.mark.slow
def test_a_run_with_a_weighted_lora_is_reopened_as_it_was(page, traces, tmp_path):
    page.get_by_text("More settings").filter(visible=True).click()
    choose(page, "Adapter", image_adapter(tmp_path / "ink.safetensors", plain("sd")))
    set_number(page, "Adapter weight", 0.5)
    finish(page, "an inked cat")
    first = traces[-1]
    assert first.made_with.adapter[0].endswith(":0.5")
    reopen(page, "an inked cat")
    expect(number(page, "Adapter weight")).to_have_value("0.5")
    expect(page.get_by_label("Adapter", exact=True).filter(visible=True)).to_have_value(
        str(tmp_path / "ink.safetensors")
    )
    again = run_by(page, "Generate", traces)
    assert again.made_with.adapter == first.made_with.adapter and same(again.images, first.images)
    drop(page, png_of(first))
    expect(page.get_by_text("Restored the picture's settings.")).to_be_visible()
    assert same(run_by(page, "Generate", traces).images, first.images)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["same page", "new page"])
def test_an_edit_is_reopened_with_its_strength_and_exported_as_a_png(
    server, open_page, page, traces, tmp_path, where
):
    add_photo(page, tmp_path)
    set_number(page, "Strength", 0.5)
    finish(page, "an edited cat")
    first = traces[-1]
    set_number(page, "Strength", 0.9)
    press(page, "Remove picture")
    expect(number(page, "Strength")).to_have_count(0)
    page = page if where == "same page" else open_page(server.url)
    reopen(page, "an edited cat")
    expect(page.locator(".model-line").filter(visible=True)).to_contain_text("CPU")
    expect(number(page, "Strength")).to_have_value("0.5")
    assert same(run_by(page, "Generate", traces).images, first.images)
    turn_to(page, "History")
    picture = downloaded(page, lambda: page.get_by_label("Export").first.select_option("png"))
    assert same([picture], first.images) and "parameters" in picture.info


@pytest.mark.slow
def test_the_strength_of_a_dropped_edit_waits_for_its_picture(page, tmp_path):
    drop(page, png_of(engine("sd").generate("a", image=photo(), strength=0.5, **SMALL)))
    expect(page.get_by_text("It began from another picture")).to_be_visible()
    add_photo(page, tmp_path, strength="0.5")


@pytest.mark.slow
def test_a_typed_size_becomes_the_one_that_is_used(page, traces):
    set_number(page, "Width", 45)
    expect(number(page, "Width")).to_have_value("48")
    number(page, "Height").fill("3")
    assert run_by(page, "Generate", traces).images[0].size == (48, 16)
    expect(number(page, "Height")).to_have_value("16")


@pytest.mark.slow
def test_a_sweep_of_strength_asks_for_a_picture_and_a_grid_is_saved_as_a_png(page):
    turn_to(page, "Sweep")
    page.get_by_text("Pictures", exact=True).filter(visible=True).click()
    choose(page, "Vary", "strength")
    values = page.get_by_role("textbox", name="Values").first
    values.fill("0.5, 0.9")
    press(page, "Run sweep")
    expect(page.locator(".sweep-status")).to_contain_text("strength needs a picture")
    choose(page, "Vary", "steps")
    expect(values).not_to_have_value("0.5, 0.9")
    values.fill("2, 3")
    press(page, "Run sweep")
    grid = downloaded(page, lambda: press(page, "Save PNG"))
    assert grid.format == "PNG" and grid.width > 2 * 256 and len(grid.getcolors(10**6)) > 1000


@pytest.mark.slow
def test_on_a_phone_the_run_comes_into_view_and_a_pinch_does_not_paint(page, traces, tmp_path):
    page.set_viewport_size(PHONE)
    add_photo(page, tmp_path)
    touch = page.context.new_cdp_session(page)
    touch.send("Emulation.setTouchEmulationEnabled", {"enabled": True, "maxTouchPoints": 2})
    mask = page.get_by_role("img", name="Mask")
    mask.scroll_into_view_if_needed()
    expect(mask).to_have_css("touch-action", "pinch-zoom")
    box = mask.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for kind, offsets in (("Start", [-9]), ("Start", [-9, 9]), ("Move", [-20, 20]), ("End", [])):
        fingers = [{"x": x + offset, "y": y, "id": index} for index, offset in enumerate(offsets)]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})
    touch.send("Emulation.resetPageScaleFactor")
    assert run_by(page, "Generate", traces).settings.mask is None
    expect(page.get_by_alt_text("Result")).to_be_in_viewport(ratio=0.95)
