"""What the page says of a model: each quantization's size, and why it is slower than it could be."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from playground.engines.masked.loader import MaskedLoader
from playground.serving.registry import OWNER, ModelChoice
from playground.status import format_bytes
from tests.support.oracle import ORACLE
from tests.support.servers import served

NOTICE = "Steps are slower than this card allows."


@pytest.mark.slow
def test_sizes_show_before_a_scheme_is_chosen_and_a_notice_shows_with_its_model(open_page, monkeypatch):
    load = MaskedLoader.load

    def load_with_a_notice(loader):
        engine = load(loader)
        engine.info = replace(engine.info, notice=NOTICE if engine.info.quantization == "none" else None)
        return engine

    monkeypatch.setattr(MaskedLoader, "load", load_with_a_notice)
    with served(model=[str(ORACLE / "llada")]) as server:
        page = open_page(server.url)
        line, sizes = page.locator(".model-line").first, server.backend.describe(OWNER).sizes
        expect(line).to_contain_text(NOTICE)
        page.get_by_label("Quantization").first.click()
        labels = {scheme: f"{scheme} · {format_bytes(size)}" for scheme, size in sizes.items()}
        expect(page.get_by_role("option")).to_contain_text(list(labels.values()))
        assert server.backend.describe(OWNER, ModelChoice(quantization="int8")) is None
        page.get_by_role("option", name=labels["int8"]).click()
        expect(line).to_contain_text("CPU · int8")
        expect(line).not_to_contain_text(NOTICE)
        page.close()
