"""The code that users copy: the docs' examples, the handler and the schema."""

import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect
from schemathesis.checks import not_a_server_error

from handler import EndpointHandler
from tests.support.clients import HI, events, http, shell
from tests.support.oracle import ORACLE, tiny
from tests.support.servers import MODERNBERT, ROOT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of the legacy completions


def test_the_examples_in_the_docs_run(tiny_server, capsys):
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    text = text.replace("http://127.0.0.1:7860/", tiny_server.url).replace(
        "http://127.0.0.1:7860", tiny_server.url
    )
    blocks, names = (
        re.findall(r"```(\w+)\n(.*?)```", text.replace(MODERNBERT, str(ORACLE / "llada")), re.S),
        {},
    )
    assert len(blocks) >= 6
    for language, block in blocks:
        if language == "bash":
            assert events(shell(block))[-1]["event"] == "final"
        else:
            exec(block, names)
            printed = capsys.readouterr().out
            assert printed and "'error'" not in printed


def test_the_endpoint_handler_loads_once_and_answers_or_explains(copy_of):
    folder = copy_of("llada")
    handler, engine = EndpointHandler(str(folder)), tiny("llada")
    folder.rename(folder.with_name("gone"))
    greedy, drawn = (engine.generate("Hi", length=6, temperature=t, seed=1).text for t in (0, 1))

    def ask(inputs, **parameters):
        return handler({"inputs": inputs, "parameters": {"max_new_tokens": 6, "seed": 1, **parameters}})

    assert ask("Hi") == ask(HI, do_sample=False, temperature=1) == {"generated_text": greedy}
    assert ask("Hi", do_sample=True, return_full_text=True) == {"generated_text": "Hi" + drawn}
    for reply, words in [
        (handler({}), 'needs "inputs"'),
        (handler({"inputs": "Hi", "parameters": 3}), "parameters must be"),
        (ask(3), "The prompt must be"),
        (ask("Hi", max_new_tokens=600), "max_new_tokens"),
        (ask("Hi", length_penalty=2), "length_penalty is not supported"),
    ]:
        assert list(reply) == ["error"]
        assert words in reply["error"]


FUZZING = settings(max_examples=25, suppress_health_check=list(HealthCheck), phases=[Phase.generate])


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        "/v1/responses",
        "/v1/messages",
        "/v1/messages/count_tokens",
        "/v1/decisions",
        "/v1/chat/completions",
        "/v1/completions",
        "/v1/fim/completions",
        "/generate",
        "/v1/models/{model}",
    ],
)
def test_schemathesis_finds_no_server_error(tiny_server, path):
    document = http.get(tiny_server.url + "openapi.json").json()
    [operation] = schemathesis.openapi.from_dict(document)[path].values()
    modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]

    @FUZZING
    @given(st.one_of(modes))
    def check(case):
        case.call_and_validate(base_url=tiny_server.url, checks=[not_a_server_error])

    check()


def test_the_openapi_page_lists_the_routes_without_another_host(tiny_server, open_page):
    page = open_page(tiny_server.url, ready=False)
    page.goto(tiny_server.url + "docs")
    expect(page.get_by_text("/v1/chat/completions")).to_be_visible()
