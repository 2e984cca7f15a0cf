"""Pictures and thinking in DiffusionGemma's prompt, against transformers' own processor and `generate`."""

import json
from unittest.mock import patch

import numpy as np
import pytest
import torch
from gradio_client import Client
from PIL import Image
from transformers import AutoTokenizer, DiffusionGemmaForBlockDiffusion, Gemma4Processor
from transformers.models.gemma4.image_processing_pil_gemma4 import Gemma4ImageProcessorPil

import playground
from playground import PlaygroundError, data_uris
from playground.engines.base import Request
from playground.traces.feed import heading
from tests.support.clients import post
from tests.support.gemma import PICTURE_MARKERS
from tests.support.oracle import tiny
from tests.support.servers import served

SHORT = {"length": 16, "steps": 4, "seed": 5, "early_stop": False}
WIDE, TALL = (
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*s, 3), "uint8")) for s in [(20, 60), (50, 30)]
)


def about(*pictures, text="What"):
    parts = [{"type": "image", "image": picture} for picture in pictures]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": text}]}]


def course(trace):
    return [frame.cells for frame in trace.frames]


@pytest.mark.parametrize(("pictures", "thinking"), [([WIDE], False), ([TALL, WIDE], True)])
def test_the_result_equals_the_processor_and_generate(gemma, folder, pictures, thinking, monkeypatch):
    monkeypatch.setattr("playground.engines.gemma.denoiser.READ_AT_ONCE", 30)  # less than a picture
    audio = {"boa_token": "<unk>", "eoa_token": "<unk>"}
    tokenizer = AutoTokenizer.from_pretrained(folder, **PICTURE_MARKERS, **audio)
    with patch.object(
        Gemma4Processor, "check_argument_for_proper_class"
    ):  # it has no part for video or sound
        processor = Gemma4Processor(None, Gemma4ImageProcessorPil.from_pretrained(folder), tokenizer, None)
    text = tokenizer.apply_chat_template(about(*pictures), tokenize=False, enable_thinking=thinking)
    inputs = processor(images=[pictures], text=[text], add_special_tokens=False, return_tensors="pt")
    model, length = DiffusionGemmaForBlockDiffusion.from_pretrained(folder), inputs["input_ids"].shape[1]
    torch.manual_seed(5)
    output = model.generate(**inputs, max_new_tokens=16, max_denoising_steps=2, eos_token_id=None)
    trace = gemma.generate(about(*pictures), thinking=thinking, **SHORT)
    assert trace.usage.prompt_tokens == length
    assert trace.frames[-1].token_ids == output.sequences[0, length:].tolist()


def test_the_pixels_count_and_a_saved_trace_repeats(gemma, tmp_path):
    WIDE.save(tmp_path / "wide.bmp")
    trace = gemma.generate(about(tmp_path / "wide.bmp"), **SHORT)
    assert course(gemma.generate(about(Image.new("RGB", WIDE.size)), **SHORT)) != course(trace)
    trace.save(tmp_path / "run.json")
    opened = playground.open_trace(tmp_path / "run.json")
    assert course(gemma.generate(opened.prompt, **opened.settings)) == course(trace)
    assert heading(opened)["prompt"] == "[picture] What"

    document = json.loads((tmp_path / "run.json").read_text())
    document["prompt"] = about("wide.bmp")
    (tmp_path / "run.json").write_text(json.dumps(document))
    with pytest.raises(PlaygroundError, match="embedded picture"):
        playground.open_trace(tmp_path / "run.json")


def test_alternatives_are_listed_for_each_final_token(gemma):
    last = gemma.complete(Request("Hi", {"length": 8, "steps": 2, "seed": 1}, alternatives=2)).frames[-1]
    assert [ranked[0][1] for _, ranked in last.delta.alternatives] == pytest.approx(
        [c.confidence for c in last.cells]
    )


def test_a_quantized_model_reads_pictures(folder):
    with playground.load(folder, device="cpu", quantization="int8") as engine:
        runs = [engine.generate(about(p), **SHORT) for p in (WIDE, Image.new("RGB", WIDE.size))]
    assert course(runs[0]) != course(runs[1])


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        (about("http://127.0.0.1/cat.png"), "No address is fetched"),
        (about("cat.png"), "pathlib.Path"),
        (about("data:image/png;base64,AAAA"), "not a picture"),
        (about(*[WIDE] * 17), "limit is 16"),
        (about(*[WIDE] * 4), "exceed the model's context"),
        (about(WIDE, text="<|image|>"), "spells the token"),
    ],
)
def test_bad_pictures_are_refused_with_the_cause(gemma, messages, words):
    with pytest.raises(PlaygroundError, match=words):
        gemma.generate(messages, **SHORT)


def test_other_models_say_that_they_read_only_text(gemma):
    assert (gemma.info.takes_pictures, tiny("llada").info.takes_pictures) == (True, False)
    with pytest.raises(PlaygroundError, match="reads only text"):
        tiny("llada").generate(about(WIDE))


@pytest.mark.slow
def test_pictures_and_thinking_in_chat_requests_and_gradio_client(gemma, folder):
    uri, expected = data_uris.from_image(WIDE), gemma.generate(about(WIDE), thinking=True, **SHORT)
    parts = [
        {"type": "image_url", "image_url": {"url": uri, "detail": "auto"}},
        {"type": "text", "text": "What"},
    ]
    messages = [{"role": "user", "content": parts}]
    with served(model=[str(folder)]) as server:
        reply = post(server, messages=messages, reasoning_effort="high", **SHORT).json()
        items = [{"type": "input_image", "image_url": uri}, {"type": "input_text", "text": "What"}]
        response = post(
            server,
            "v1/responses",
            input=[{"role": "user", "content": items}],
            reasoning={"effort": "high"},
            **SHORT,
        ).json()
        picture = {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": uri.partition(",")[2]},
        }
        turns = {
            "messages": [{"role": "user", "content": [picture, parts[1]]}],
            "thinking": {"type": "enabled"},
        }
        counted = post(server, "v1/messages/count_tokens", **turns).json()
        message = post(server, "v1/messages", **turns, **SHORT).json()
        last = Client(server.url, verbose=False).predict(messages, thinking=True, api_name="/chat", **SHORT)
    assert reply["choices"][0]["message"]["content"] == last["text"] == expected.text
    assert response["output"][-1]["content"][0]["text"] == message["content"][-1]["text"] == expected.text
    assert response["usage"]["input_tokens"] == counted["input_tokens"] == expected.usage.prompt_tokens
    assert reply["usage"]["prompt_tokens"] == last["usage"]["prompt_tokens"] == expected.usage.prompt_tokens
