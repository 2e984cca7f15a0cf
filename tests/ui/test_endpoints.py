import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError

from tests.support.oracle import ORACLE, cases, settings_of, tiny
from tests.support.servers import MODERNBERT, Gate, engine_of, until


@pytest.fixture(scope="module")
def client(tiny_server):
    return Client(tiny_server.url, verbose=False, analytics_enabled=False)


def test_trained_weights_fill_a_blank(trained_server):
    client = Client(trained_server.url, verbose=False, analytics_enabled=False)
    result = client.predict("", canvas="The capital of France is [MASK].", api_name="/generate")
    assert (result["text"], result["finish_reason"]) == ("The capital of France is Paris.", "stop")
    assert (result["usage"]["forward_passes"], result["model"]) == (1, MODERNBERT)
    assert isinstance(result["settings"]["seed"], int)


def test_submit_gives_every_frame(client):
    settings = {
        "length": 12,
        "steps": 6,
        "temperature": 1,
        "seed": 3,
        "threshold": "off",
        "early_stop": False,
    }
    frames = list(client.submit("Name a boat.", **settings, api_name="/generate"))
    local = tiny("llada").generate("Name a boat.", **settings).frames
    assert [(f["step"], f["text"], f["token_ids"]) for f in frames] == [
        (f.step, f.text, f.token_ids) for f in local
    ]
    assert {cell["state"] for cell in frames[0]["cells"]} == {"noise"}


def test_chat_takes_messages_and_a_model(client):
    case = cases("dream")[0]
    result = client.predict(
        case["messages"], model=str(ORACLE / "dream"), **settings_of(case), api_name="/chat"
    )
    assert result["token_ids"] == case["trajectory"][-1]


def test_models_lists_the_default_first(client):
    first, *others = client.predict(api_name="/models")
    assert (first["name"], first["default"], first["loaded"]) == (str(ORACLE / "llada"), True, True)
    assert "GSAI-ML/LLaDA-8B-Instruct" in [model["name"] for model in others]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": "Hi", "steps": "many"}, "steps must be a whole number from 1"),
        ({"prompt": "Hi", "length": 600}, "context of 512 tokens"),
        ({"prompt": ""}, "nothing to generate from"),
        ({"prompt": "", "canvas": "whole"}, "no holes"),
        ({"prompt": "Hi", "model": "/no/such/folder"}, "neither a folder nor a hub id"),
        ({"prompt": "Hi", "model": 3}, "model must be"),
        ({"prompt": "Hi", "quantization": "int2"}, "quantization must be one of"),
    ],
)
def test_bad_input_is_explained_and_the_next_request_works(client, arguments, message):
    with pytest.raises(AppError, match=message):
        client.predict(**arguments, api_name="/generate")
    assert client.predict("Hi", length=2, api_name="/generate")["finish_reason"]


def test_cancelling_a_job_frees_its_run(client, tiny_server):
    with Gate(engine_of(tiny_server.backend)) as gate:
        job = client.submit("Hi", length=64, early_stop=False, api_name="/generate")
        gate.allow(2)
        until(lambda: len(job.outputs()) == 3)
        [running] = tiny_server.service.jobs
        job.cancel()
        until(lambda: running.cancelled)
    assert running.wait().finish_reason == "cancelled"
    assert running.trace.usage.forward_passes <= 3
