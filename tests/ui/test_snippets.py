"""The code that the page offers for repeating a run."""

import json

import pytest
from playwright.sync_api import expect

from playground.ui.snippets import snippets
from tests.support.clients import shell
from tests.support.oracle import tiny
from tests.support.pages import fill_mode, generate, press, set_number
from tests.support.servers import until

AWKWARD = 'It\'s "$HOME" `x` \\n ${7*7} {{value}} é\n<img src=x onerror=window.hacked=1></script>'


@pytest.fixture
def traces(tiny_server):
    """The traces of the runs that end during the test."""
    ended = []
    tiny_server.service.on_finish.append(lambda job: ended.append(job.trace))
    yield ended
    tiny_server.service.on_finish.pop()


@pytest.mark.slow
def test_the_pages_snippets_reproduce_its_run(tiny_server, open_page, traces, capsys):
    page = open_page(tiny_server.url)
    code = page.locator(".snippets pre")

    def check_snippets(runs):
        shown = until(lambda: len(traces) == runs and traces[-1])
        expect(code).to_contain_text(str(shown.settings.seed))
        for client in ("openai", "gradio_client", "curl"):
            press(page, client)
            if client == "curl":
                text = json.loads(shell(code.text_content()))["choices"][0]["message"]["content"]
            else:
                exec(code.text_content(), {})
                text = capsys.readouterr().out.removesuffix("\n")
            assert (text, traces[-1].settings) == (shown.text, shown.settings)
            assert traces[-1].frames[-1].token_ids == shown.frames[-1].token_ids
        assert len(traces) == runs + 3

    expect(page.locator(".snippets")).to_be_hidden()
    set_number(page, "Length", 8)
    set_number(page, "Temperature", 1)
    generate(page, "First")
    expect(code).to_contain_text("First")
    expect(code).to_be_hidden()
    expect(page.get_by_role("textbox", name="Prompt", exact=True)).to_have_value("")
    until(lambda: traces)
    page.get_by_text("Repeat this run from code").click()
    generate(page, AWKWARD)
    check_snippets(2)
    assert [message["content"] for message in traces[-1].prompt[::2]] == ["First", AWKWARD]
    fill_mode(page)
    generate(page, "a [MASK*3] 'b'")
    check_snippets(6)
    assert page.evaluate("window.hacked") is None


def test_a_snippet_names_what_differs_from_the_defaults_and_what_the_server_lacks(tiny_server):
    engine = tiny("llada-moe")
    trace = engine.generate("Hi", length=2, order="margin", regex="")
    code = snippets(tiny_server.backend, engine, trace, "int8")["code"]
    assert "order='margin'" in code["gradio_client"]
    assert "quantization='int8'" in code["gradio_client"]
    assert not any(name in code["gradio_client"] for name in ("top_k", "regex"))
    assert not any(text.startswith("#") for text in code.values())

    trace.made_with["adapter"] = ["style:0.5"]
    code = snippets(tiny_server.backend, engine, trace, None)["code"]
    assert all("style:0.5" in text for text in code.values())
