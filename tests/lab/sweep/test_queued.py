"""Sweeps through the server: the queue and gradio_client."""

import asyncio

import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

from playground import PlaygroundError
from playground.engines.base import Request
from playground.lab.sweep import sweep
from playground.serving.registry import OWNER, ModelChoice
from playground.ui.endpoints.sweep import begin_sweep
from tests.support.oracle import ORACLE
from tests.support.servers import Gate, backend_with, engine_of

LLADA = str(ORACLE / "llada")


@pytest.fixture(scope="module")
def client(tiny_server):
    return Client(tiny_server.url, verbose=False, analytics_enabled=False)


def test_the_endpoint_gives_what_python_gives(client, tmp_path):
    file = tmp_path / "prompts.tsv"
    file.write_text("Prompt\nA boat\nA train\n")
    arguments = {"vary": {"steps": "2..4x2", "order": ["margin", "random"]}, "length": 8, "seed": 1}
    *_, last = client.submit(prompts=handle_file(file), **arguments, api_name="/sweep")
    local = sweep(prompts=file, model=LLADA, device="cpu", **arguments)
    assert [(c["text"], c["quality"]) for c in last["cells"]] == [
        (c.trace.text, c.quality) for c in local.cells
    ]
    assert last["plot"] == local.to_svg()
    assert last["csv"].startswith("steps,order,prompt,")

    with pytest.raises(AppError, match="handle_file"):
        client.predict(prompts=str(file), **arguments, api_name="/sweep")
    with pytest.raises(AppError, match="steps must be"):
        client.predict("a", vary={"steps": [0]}, api_name="/sweep")


def test_the_served_model_rule_holds_and_a_loaded_model_goes_first():
    async def run(backend, vary):
        served = await begin_sweep(backend, "a", vary, {"length": 4}, expected="b")
        async for _ in served.updates():
            pass

    backend, finished = backend_with(model=[LLADA, str(ORACLE / "dream")]), []
    backend.service.on_finish.append(lambda job: finished.append(job.trace.model))
    backend.load(OWNER, ModelChoice("dream")).wait()
    with pytest.raises(PlaygroundError, match="is not served here"):
        asyncio.run(run(backend, {"model": ["llada", str(ORACLE / "sdar")]}))
    asyncio.run(run(backend, {"model": ["llada", "dream"]}))
    backend.close()
    assert finished == ["dream", "llada"]


def test_a_sweep_that_has_begun_waits_out_a_full_queue():
    backend = backend_with(device="cpu", model=[LLADA], max_queue=1)
    backend.load(OWNER).wait()

    async def run(gate):
        served = await begin_sweep(backend, "a", {"seed": [1, 2]}, {"length": 1}, expected="b")
        gate.allow()
        async for so_far in served.updates():
            if "Waiting for room" in so_far.status:
                gate.open()
        return so_far

    def take_the_place(_):
        backend.service.on_finish.clear()
        backend.submit(OWNER, Request("c", {"length": 1}))

    backend.service.on_finish.append(take_the_place)
    with Gate(engine_of(backend)) as gate:
        assert asyncio.run(run(gate)).status == "Finished 2 of 2 runs"
    backend.close()
    assert gate.batches == [1, 1, 1]


def test_the_endpoint_scores_a_file_under_its_own_column_names(client, tmp_path):
    file = tmp_path / "sums.csv"
    file.write_text("Sum,Total\n" + "1+1,2\n" * 1001)
    arguments = {"columns": {"prompt": "Sum", "expected": "Total"}, "length": 4, "api_name": "/sweep"}
    last = client.predict(prompts=handle_file(file), template="{Sum} =", limit=2, scorer="math", **arguments)
    assert last["prompts"] == [{"text": "1+1 =", "expected": ["2"]}] * 2
    assert [(cell["error"], cell["quality"] in (0, 1)) for cell in last["cells"]] == [(None, True)] * 2
    with pytest.raises(AppError, match=r"1,001 runs, and the most is 1,000\..* set limit"):
        client.predict(prompts=handle_file(file), **arguments)
