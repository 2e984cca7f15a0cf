"""The page says when a card goes unused."""

import pytest
from playwright.sync_api import expect

from playground import launch
from playground.serving.options import ServeOptions
from playground.serving.service import Service
from tests.support.cards import CPU_ONLY, Card, list_in_nvidia_smi, show_to_torch
from tests.support.oracle import ORACLE
from tests.support.servers import free_port

CAUSE = "torch 2.13.0+cpu was built without CUDA, so it cannot use the RTX 3080."


@pytest.fixture
def service(monkeypatch, tmp_path):
    list_in_nvidia_smi(monkeypatch, tmp_path, [Card()], "581.15")
    show_to_torch(monkeypatch, [], CPU_ONLY)
    return lambda **more: Service(
        ServeOptions(_env_file=None, port=free_port(), model=[str(ORACLE / "llada")], **more)
    )


def test_the_page_gives_the_cause_and_the_cure(service, open_page):
    with launch.running(service()) as url:
        page = open_page(url)
        notice = page.locator(".model-line[data-tone=ready] .notice").first
        expect(notice).to_contain_text(CAUSE)
        expect(notice).to_contain_text("--torch-backend cu130 torch==2.13.0")
        page.close()


def test_other_machines_are_not_shown_the_servers_paths(service):
    unstarted = service(host="0.0.0.0")
    assert unstarted.card_notice == f"{CAUSE} The server's log has the cure."
    unstarted.close()
