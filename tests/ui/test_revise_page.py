"""The Revise mode, on trained weights, and its endpoints."""

import pytest
from gradio_client import Client
from playwright.sync_api import expect

from tests.support.oracle import tiny
from tests.support.pages import finish, press, prompt_box, set_number
from tests.support.servers import Gate, engine_of, until

GRAVEL = "😀 She poured a cup of gravel <b>and sat down."


def revise_mode(page):
    page.get_by_text("Revise", exact=True).click()
    expect(page.get_by_role("button", name="Review", exact=True)).to_be_visible()


def said(page):
    return page.locator(".revise-status")


def word(page, text):
    return page.locator(".revise-text").get_by_role("button", name=text, exact=True)


def review(page, text):
    prompt_box(page).fill(text)
    press(page, "Review")
    expect(said(page)).to_contain_text("Click a word")


def test_a_suggestion_is_taken_with_a_click_and_undone(trained_server, open_page):
    page = open_page(trained_server.url)
    revise_mode(page)
    review(page, GRAVEL)
    expect(page.locator(".revise-text")).to_have_text(GRAVEL)
    word(page, "gravel").click()
    page.locator(".suggestion", has_text="coffee").click()
    expect(prompt_box(page)).to_have_value(GRAVEL.replace("gravel", "coffee"))
    expect(word(page, "coffee")).to_be_visible()
    press(page, "Undo")
    expect(prompt_box(page)).to_have_value(GRAVEL)
    page.close()


@pytest.mark.slow
def test_a_rewrite_keeps_locked_words_and_a_phrase_has_alternatives(trained_server, open_page):
    page, text = open_page(trained_server.url), "The medicine had no affect, so he got some rust."
    revise_mode(page)
    review(page, text)
    word(page, "rust").click()
    press(page, "Lock")
    press(page, "Rewrite")
    expect(page.locator(".revise-text del").first).to_be_visible()
    assert "affect" not in prompt_box(page).input_value()
    assert prompt_box(page).input_value().endswith(" rust.")
    expect(page.locator("#text-player .canvas")).to_have_text(prompt_box(page).input_value())
    press(page, "Undo")
    expect(said(page)).to_contain_text("Click a word")

    word(page, "The").click()
    word(page, "medicine").click(modifiers=["Shift"])
    press(page, "Alternatives")
    expect(page.locator(".suggestion")).to_have_count(5)
    other = page.locator(".suggestion").first.text_content()
    page.locator(".suggestion").first.click()
    expect(prompt_box(page)).to_have_value(text.replace("The medicine", other))
    page.close()


@pytest.mark.slow
def test_an_answer_is_explained_and_a_review_can_be_stopped(tiny_server, open_page):
    page = open_page(tiny_server.url)
    set_number(page, "Length", 4)
    finish(page, "Name a boat")
    revise_mode(page)
    press(page, "What did the last answer depend on?")
    expect(page.locator(".revise-text .word")).to_have_text(["Name", "a", "boat"])

    with Gate(engine_of(tiny_server.backend)) as gate:
        prompt_box(page).fill("A long text. " * 30)
        press(page, "Review")
        until(lambda: gate.waiting)
        [job] = tiny_server.service.jobs
        press(page, "Stop")
        until(lambda: job.cancelled)
    expect(said(page)).to_have_text("Stopped.")
    assert gate.batches == [1]


def test_gradio_client_gets_what_python_does_and_is_told_so(tiny_server):
    client, engine, text = (
        Client(tiny_server.url, verbose=False, analytics_enabled=False),
        tiny("llada"),
        "A cat sat",
    )
    reviewed = client.predict(text, api_name="/review")
    assert [(one["text"], one["surprise"]) for one in reviewed] == [
        (w.text, w.surprise) for w in engine.review(text)
    ]
    assert client.predict(text, 2, 5, n=2, api_name="/alternatives") == engine.alternatives(text, 2, 5, n=2)
    assert client.predict(text, "down", api_name="/influence") == engine.influence(text, "down")
    revised = client.predict(revise=text, strength=0.4, seed=1, api_name="/generate")
    assert revised["text"] == engine.generate(revise=text, strength=0.4, seed=1).text

    described = client.view_api(print_info=False, return_format="dict")["named_endpoints"]
    kinds = {name: [one["type"]["type"] for one in described[name]["returns"]] for name in described}
    assert (kinds["/generate"], kinds["/sweep"], kinds["/review"]) == (["object"], ["object"], ["array"])
    client.close()
