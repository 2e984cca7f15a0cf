"""A constraint that blows up costs only its own caller."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from playground.sampling.constraints import compiler
from tests.support.clients import post


@pytest.mark.slow
def test_others_are_answered_while_it_compiles(tiny_server, monkeypatch):
    compiling, answered, run = Event(), Event(), compiler.subprocess.run

    def run_until_others_are_answered(*arguments, **options):
        compiling.set()
        assert answered.wait(60)
        return run(*arguments, **options)

    monkeypatch.setattr(compiler.subprocess, "run", run_until_others_are_answered)
    with ThreadPoolExecutor(1) as caller:
        costly = caller.submit(post, tiny_server, regex="[ab]*a[ab]{29}", max_tokens=64)
        assert compiling.wait(60)
        assert post(tiny_server, max_tokens=4).status_code == 200
        answered.set()
        assert "regex is too complex" in costly.result().json()["error"]["message"]
