"""The page says when a card goes unused."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from playground.serving.registry import VISITOR
from tests.support.cards import CPU_ONLY, Card, list_in_nvidia_smi, show_to_torch
from tests.support.oracle import ORACLE
from tests.support.servers import backend_with, served

CAUSE = "torch 2.13.0+cpu was built without CUDA, so it cannot use the RTX 3080."


@pytest.fixture(autouse=True)
def _unused_card(monkeypatch, tmp_path):
    list_in_nvidia_smi(monkeypatch, tmp_path, [Card()], "581.15")
    show_to_torch(monkeypatch, [], CPU_ONLY)


def test_the_page_gives_the_cause_and_the_cure(open_page):
    with served(model=[str(ORACLE / "llada")], device="auto") as server:
        page = open_page(server.url)
        notice = page.locator(".model-line[data-tone=ready] .notice").first
        expect(notice).to_contain_text(CAUSE)
        expect(notice).to_contain_text("--torch-backend cu130 torch==2.13.0")
        page.close()


def test_visitors_are_not_shown_the_servers_paths():
    with closing(backend_with(device="auto")) as backend:
        assert backend.card_notice(VISITOR) == f"{CAUSE} The server's log has the cure."
