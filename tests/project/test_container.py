"""The Dockerfile's command on the files that it copies, called as an endpoint's clients call it."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import BadRequestError

from tests.support.oracle import ORACLE, tiny
from tests.support.servers import ROOT, free_port, until

pytestmark = pytest.mark.slow


def instructions(name):
    return re.findall(rf"^{name} (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("app"), free_port()
    for source, target in map(str.split, instructions("COPY")):
        (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, folder / target)
    variables = dict(line.split("=") for line in instructions("ENV"))
    assert variables == {"PLAYGROUND_MODEL": "/repository", "PLAYGROUND_HOST": "0.0.0.0"}
    variables = {
        "MODEL": ORACLE / "llada",
        "HOST": "127.0.0.1",
        "PORT": port,
        "DEVICE": "cpu",
        "API_KEY": "key",
    }
    environment = os.environ | {f"PLAYGROUND_{name}": str(value) for name, value in variables.items()}
    [(_, *arguments)] = map(json.loads, instructions("CMD"))
    url = f"http://127.0.0.1:{port}"

    def is_healthy():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    with subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment) as server:
        try:
            until(is_healthy, 120)
            yield url
        finally:
            server.terminate()


def test_hugging_faces_client_gets_the_engines_text_or_the_cause(container):
    client = InferenceClient(container, token="key")
    expected = tiny("llada").generate("Hi", length=6).text
    assert client.text_generation("Hi", max_new_tokens=6, return_full_text=True) == "Hi" + expected
    with pytest.raises(BadRequestError, match="max_new_tokens"):
        client.text_generation("Hi", max_new_tokens=600)
    with pytest.raises(BadRequestError, match="cannot be streamed"):
        client.text_generation("Hi", stream=True)


def test_the_key_guards_that_route_and_the_page_keeps_its_address(container):
    refused = httpx.post(container, json={"inputs": "Hi"})
    assert (refused.status_code, refused.json()["error"]["code"]) == (401, "invalid_api_key")
    assert "class Player" in httpx.get(container, headers={"X-API-Key": "key"}).text
