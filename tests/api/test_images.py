"""The image routes through the openai package, and /image through gradio_client."""

from base64 import b64decode
from io import BytesIO

import httpx
import openai
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image, ImageOps

from playground import data_uris
from playground.engines.base import Request
from playground.serving.registry import OWNER
from playground.traces.image_files import saved_settings
from tests.support.oracle import ORACLE
from tests.support.pipelines import engine, folder, left_half, photo, same
from tests.support.servers import Gate, engine_of, served, until

QUICK = {"steps": 4, "seed": 3}


@pytest.fixture(scope="module")
def server():
    with served(
        model=[str(ORACLE / "llada")], image_model=str(folder("sdxl")), allow_any_model=True
    ) as server:
        yield server


@pytest.fixture(scope="module")
def images(server):
    return openai.OpenAI(base_url=f"{server.url}v1", api_key="none", max_retries=0).images


def decoded(items):
    return [Image.open(BytesIO(b64decode(item.b64_json))) for item in items]


def test_a_url_is_a_data_uri_of_the_same_picture(images):
    options = {"prompt": "a red sled", "extra_body": {"steps": 1, "seed": 3}}
    [linked], [plain] = (
        images.generate(response_format="url", **options).data,
        images.generate(**options).data,
    )
    assert linked.b64_json is None
    assert same([data_uris.to_image(linked.url)], decoded([plain]))


def upload(image):
    return "upload.png", data_uris.to_bytes(data_uris.from_image(image))


def with_hole(image):
    holed = image.convert("RGBA")
    holed.putalpha(ImageOps.invert(left_half()))
    return holed


@pytest.mark.parametrize(("size", "width"), [("48x32", 48), ("48X32", 48), ("auto", 32)])
def test_generations_are_the_engines_pictures(images, size, width):
    reply = images.generate(prompt="a cat", n=2, size=size, extra_body=QUICK)
    assert same(decoded(reply.data), engine("sdxl").generate("a cat", n=2, width=width, **QUICK).images)
    assert (reply.size, reply.model, reply.usage.input_tokens) == (f"{width}x32", "sdxl", 6)
    assert saved_settings(b64decode(reply.data[1].b64_json))["seed"] == 4


def test_a_stream_has_partial_images_and_then_the_result(images):
    events = list(images.generate(prompt="a cat", stream=True, partial_images=2, extra_body=QUICK))
    assert [event.type.partition(".")[2] for event in events] == ["partial_image"] * 2 + ["completed"]
    assert [event.partial_image_index for event in events[:2]] == [0, 1]
    assert {image.size for image in decoded(events)} == {(32, 32)}
    assert same(decoded(events[2:]), engine("sdxl").generate("a cat", **QUICK).images)


def test_edits_repaint_what_is_transparent(images):
    reply = images.edit(
        image=upload(photo()), mask=upload(with_hole(photo())), prompt="a cat", extra_body=QUICK
    )
    expected = engine("sdxl").generate("a cat", image=photo(), mask=left_half(), **QUICK)
    assert same(decoded(reply.data), expected.images)

    reply = images.edit(image=[upload(with_hole(photo()))], prompt="a cat", extra_body=QUICK)
    expected = engine("sdxl").generate("a cat", image=with_hole(photo()), mask=left_half(), **QUICK)
    assert same(decoded(reply.data), expected.images)

    *_, last = images.edit(
        image=upload(photo()), prompt="a", stream=True, output_format="webp", extra_body=QUICK
    )
    assert (last.type, last.settings["strength"]) == ("image_edit.completed", 0.75)
    assert decoded([last])[0].format == "WEBP"


def test_an_unconditional_model_answers_with_a_picture_and_a_warning(images):
    reply = images.generate(prompt="a cat", model=str(folder("ddpm")), extra_body={"num_inference_steps": 2})
    assert decoded(reply.data)[0].size == (16, 16)
    assert "takes no prompt" in reply.warning


@pytest.mark.parametrize(
    ("fields", "param", "message"),
    [
        ({"size": "big"}, "size", "like 512x512"),
        ({"size": "33x32", "stream": True}, "size", "multiple of 8"),
        ({"n": 100}, "n", "from 1 to 10"),
        ({"response_format": "file"}, "response_format", "b64_json"),
        ({"background": "transparent"}, "background", "not supported"),
        ({"partial_images": 2}, "partial_images", "only in a stream"),
        (
            {"extra_body": {"image": str(ORACLE / "README.md")}},
            "image",
            "must be a file or a base64 data URI",
        ),
        ({"image": ("a.png", b"text")}, "image", "not a picture"),
        ({"image": [upload(photo())] * 2}, "image", "Send one image"),
        ({"image": upload(photo()), "partial_images": -1}, "partial_images", "greater than"),
        ({"image": upload(photo()), "mask": upload(photo())}, "mask", "marks nothing"),
        ({"image": upload(photo((16, 16))), "mask": upload(with_hole(photo()))}, "mask", "image's size"),
    ],
)
def test_bad_requests_get_a_400_that_names_the_field(images, fields, param, message):
    with pytest.raises(openai.BadRequestError, match=message) as refusal:
        (images.edit if "image" in fields else images.generate)(prompt="a cat", **fields)
    assert refusal.value.param == param


def test_the_routes_are_on_the_openapi_page(server):
    paths = httpx.get(f"{server.url}openapi.json").json()["paths"]
    assert "multipart/form-data" in paths["/v1/images/edits"]["post"]["requestBody"]["content"]


def test_text_is_answered_during_a_long_image_run_which_stops_within_a_step(server, images):
    with images.generate(prompt="a cat", stream=True, extra_body={"steps": 999}):
        [job] = server.service.jobs
        assert server.backend.submit(OWNER, Request("Hi", {"length": 8})).wait().finish_reason
        assert not job.done
        with Gate(engine_of(server.backend, kind="image")) as gate:
            until(lambda: gate.waiting)
            job.cancel()
    assert job.wait().finish_reason == "cancelled"
    assert gate.batches == [1]


def test_gradio_client_streams_frames_and_uploads_pictures(server, tmp_path):
    client = Client(server.url, verbose=False)
    frames = list(client.submit("a cat", **QUICK, api_name="/image"))
    assert [(frame["step"], len(frame["samples"])) for frame in frames] == [(step, 1) for step in range(5)]
    assert (frames[-1]["finish_reason"], frames[-1]["settings"]["seed"]) == ("stop", 3)

    photo().save(tmp_path / "start.png")
    last = client.predict("a cat", image=handle_file(tmp_path / "start.png"), **QUICK, api_name="/image")
    expected = engine("sdxl").generate("a cat", image=str(tmp_path / "start.png"), **QUICK)
    assert same(map(data_uris.to_image, last["images"]), expected.images)
    for named in (str(tmp_path / "start.png"), {"path": str(tmp_path / "start.png")}):
        with pytest.raises(AppError, match="data URI"):
            client.predict("a cat", image=named, api_name="/image")
    client.close()
