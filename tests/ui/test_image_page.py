"""The Image tab in Chromium."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from playground import data_uris
from playground.models import catalogue
from playground.traces.image_files import saved_settings
from tests.support.oracle import ORACLE
from tests.support.pages import drop, generate, number, open_images, press, set_number, status
from tests.support.pipelines import engine, folder, photo, same
from tests.support.servers import Gate, engine_of, served, until


@pytest.fixture(scope="module")
def server():
    with served(model=[str(ORACLE / "llada")], image_model=str(folder("lenient"))) as server:
        yield server


def test_noise_becomes_a_picture_that_is_saved_and_restored(server, open_page, tmp_path):
    page = open_page(server.url)
    assert engine_of(server.backend, kind="image") is None
    open_images(page)
    expect(number(page, "Guidance")).to_have_value("7.5")
    set_number(page, "Steps", 3)
    set_number(page, "Width", 48)
    set_number(page, "Count", 2)
    captions, timeline = page.locator(".pair figcaption"), page.get_by_label("Timeline").filter(visible=True)
    with Gate(engine_of(server.backend, kind="image")) as gate:
        generate(page, "a " * 700)
        expect(captions).to_have_text(["Pure noise", "No guess yet"])
        expect(page.locator(".warnings").filter(visible=True)).to_contain_text("reads only the first 602")
        gate.allow(2)
        expect(timeline).to_have_attribute("max", "2")
        expect(captions).to_have_text(["Noisy sample", "Guess, blurred by the safety check"])
        [job] = server.service.jobs
    expect(captions).to_have_text(["Noisy sample", "Result"])
    expect(page.get_by_alt_text("Result 1")).to_have_css("image-rendering", "pixelated")
    with page.expect_download() as download:
        page.get_by_role("link", name="Save PNG").last.click()
    saved = download.value.path()
    assert same([Image.open(saved)], job.trace.images[1:])
    timeline.fill("1")
    expect(page.get_by_alt_text("Guess 2")).to_have_attribute(
        "src", job.trace.frames[1].delta.pictures.images[1]
    )

    other = open_page(server.url)
    drop(other, saved.read_bytes())
    expect(number(other, "Width")).to_have_value("48")
    expect(number(other, "Steps")).to_have_value("3")
    press(other, "Generate")
    again = other.get_by_role("link", name="Save PNG")
    expect(again).to_be_visible()
    assert saved_settings(again.get_attribute("href")) == saved_settings(saved)


@pytest.mark.slow
def test_a_mask_is_painted_on_an_upright_upload_and_stop_ends_the_run(server, open_page, tmp_path):
    page = open_images(open_page(server.url))
    expect(page.get_by_role("button", name="Start from a picture…")).to_be_visible()
    drop(page, b"<b>no picture</b>")
    expect(page.get_by_text("The image is not a picture")).to_be_visible()
    exif = Image.Exif()
    exif[0x0112] = 6
    photo((32, 16)).save(tmp_path / "turned.jpg", exif=exif)
    page.locator(".starting-picture [type=file]").set_input_files(tmp_path / "turned.jpg")
    expect(number(page, "Strength")).to_have_value("0.75")
    expect(number(page, "Width")).to_have_value("16")

    box = page.get_by_role("img", name="Mask").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + box["height"] / 4)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 5, box["y"] + box["height"] / 4)
    page.mouse.up()
    expect(number(page, "Strength")).to_have_value("1")
    with Gate(engine_of(server.backend, kind="image")) as gate:
        generate(page, "a cat")
        expect(page.locator(".pair figcaption").first).to_have_text("Starting picture")
        [job] = server.service.jobs
        press(page, "Stop")
        until(lambda: job.cancelled)
    expect(status(page)).to_have_text("Stopped.")
    assert gate.batches == [1]
    mask = data_uris.to_image(job.trace.settings.mask)
    assert (mask.size, mask.getpixel((8, 8)), mask.getpixel((8, 24))) == ((16, 32), 255, 0)


@pytest.mark.slow
def test_the_fallback_says_that_it_takes_no_prompt_and_hides_the_box(hub, open_page):
    hub.folders[catalogue.IMAGE_FALLBACK.name] = folder("ddpm")
    with served(model=[str(ORACLE / "llada")]) as server:
        page = open_page(server.url)
        assert hub.requests == []
        open_images(page)
        expect(page.locator(".model-line").filter(visible=True)).to_contain_text("which takes no prompt")
        expect(page.get_by_role("textbox", name="Prompt", exact=True)).to_have_count(0)
        expect(number(page, "Guidance")).to_have_count(0)
        set_number(page, "Steps", 2)
        page.get_by_label("Seed").filter(visible=True).fill("4")
        press(page, "Generate")
        shown = data_uris.to_image(page.get_by_alt_text("Result").get_attribute("src"))
        assert same([shown], engine("ddpm").generate(steps=2, seed=4, scheduler="ddim").images)
        page.close()
