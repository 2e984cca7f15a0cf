"""The scheduler and the pool, through the service that joins them."""

import gc
import weakref
from contextlib import closing

import pytest
import torch

from playground import PlaygroundError
from playground.engines.base import Request
from playground.engines.masked.loader import MaskedLoader
from playground.errors import QueueFullError
from playground.serving.executors.local.executor import LocalExecutor
from playground.serving.options import ServeOptions
from playground.serving.service import Service
from tests.support.oracle import ORACLE, tiny
from tests.support.servers import Gate, engine_of, until

LLADA, DREAM, MOE = (str(ORACLE / name) for name in ("llada", "dream", "llada-moe"))


def request(length=16, **settings):
    return Request("Hi", {"length": length, "early_stop": False, "seed": 0, **settings})


def started(budget=None, **options):
    options = ServeOptions(_env_file=None, model=[LLADA], device="cpu", **options)
    service = Service(options, budget and LocalExecutor(budget))
    service.start().wait()
    return closing(service)


def loaded(service):
    return {key.name for key in service.executor.loaded()}


def room_for(*folders):
    return sum(tiny(folder).info.bytes_held for folder in folders) + 1000


def test_a_short_request_joins_and_leaves_while_a_long_one_runs():
    with started() as service, Gate(engine_of(service)) as gate:
        long = service.submit(request(64))
        until(lambda: gate.waiting)
        short = service.submit(request(2))
        until(lambda: short.status.stage == "running")
        gate.allow(3)
        assert short.wait().finish_reason in ("stop", "length")
        assert (gate.batches, long.done) == ([1, 2, 2], False)


def test_cancelling_ends_the_run_within_one_step():
    with started() as service, Gate(engine_of(service)) as gate:
        job = service.submit(request())
        until(lambda: gate.waiting)
        job.cancel()
        gate.open()
        assert (job.wait().finish_reason, gate.batches, service.jobs) == ("cancelled", [1], [])


def test_requests_beyond_the_batch_wait_and_those_beyond_the_queue_are_refused():
    with started(max_queue=2) as service, Gate(engine_of(service)) as gate:
        engine_of(service).max_batch = 1
        first = service.submit(request())
        until(lambda: gate.waiting)
        second = service.submit(request())
        until(lambda: second.status.message == "Waiting in the queue, place 1")
        with pytest.raises(QueueFullError):
            service.submit(request())
        gate.open()
        assert first.wait().text == second.wait().text


def test_after_a_run_ends_those_in_flight_finish_and_no_other_begins_until_the_device_has_rested():
    with started(cooldown=3600) as service, Gate(engine_of(service)) as gate:
        long = service.submit(request(8))
        until(lambda: gate.waiting)
        short = service.submit(request(1))
        until(lambda: short.status.stage == "running")
        gate.allow(2)
        short.wait()
        late = service.submit(request())
        gate.open()
        assert long.wait().usage.forward_passes == 8
        until(lambda: "cool down" in late.status.message)
        late.cancel()
        assert late.wait().usage.forward_passes == 0
    with started(cooldown=0.01) as service:
        assert [service.submit(request(2)).wait().usage.forward_passes for _ in range(2)] == [2, 2]


def test_a_failing_step_fails_its_requests_alone_and_tells_no_secrets(monkeypatch):
    with started() as service:
        with monkeypatch.context() as patch:
            patch.setattr(engine_of(service)._denoiser, "predict", lambda queries: open("/secret/path"))  # noqa: SIM115, PTH123
            with pytest.raises(
                PlaygroundError, match=r"^Generating failed with FileNotFoundError\. The server"
            ):
                service.submit(request()).wait()
        assert service.submit(request()).wait().usage.forward_passes == 16


def test_the_least_recently_used_model_leaves_and_its_weights_are_freed():
    with started(room_for("llada", "llada-moe")) as service:
        service.load(DREAM).wait()
        weights = weakref.ref(engine_of(service, DREAM)._denoiser._model)
        service.submit(request()).wait()
        service.load(MOE).wait()
        gc.collect()
        assert (loaded(service), weights()) == ({LLADA, MOE}, None)


def test_a_run_in_flight_finishes_before_its_model_is_evicted():
    with started(room_for("llada")) as service, Gate(engine_of(service)) as gate:
        running = service.submit(request())
        until(lambda: gate.waiting)
        other = service.submit(request(), DREAM)
        until(lambda: other.status.message.startswith("Waiting for the runs"))
        gate.open()
        assert running.wait().usage.forward_passes == 16
        assert other.wait().model == DREAM
        assert loaded(service) == {DREAM}


def test_a_failed_load_leaves_a_working_model(monkeypatch):
    load = MaskedLoader.load
    monkeypatch.setattr(MaskedLoader, "load", lambda plan: 1 / 0 if plan.name == DREAM else load(plan))
    with started(room_for("llada")) as service:
        with pytest.raises(PlaygroundError, match="failed with ZeroDivisionError"):
            service.load(DREAM).wait()
        until(lambda: loaded(service) == {LLADA})
        assert service.health()["ok"]


def test_a_download_stalls_no_run_and_a_model_that_cannot_fit_is_never_downloaded(hub):
    hub.folders |= {"test/dream": ORACLE / "dream", "test/moe": ORACLE / "llada-moe"}
    hub.weights_may_flow.clear()
    with started(room_for("llada")) as service:
        with pytest.raises(PlaygroundError, match=r"needs .* there is room for"):
            service.load("test/moe").wait()
        assert hub.downloads == ["config.json"]
        loading = service.load("test/dream")
        until(lambda: "model.safetensors" in hub.downloads)
        assert service.submit(request()).wait().usage.forward_passes == 16
        hub.weights_may_flow.set()
        loading.wait()


def test_running_out_of_memory_fails_only_the_request_that_is_too_large(monkeypatch):
    with started() as service, Gate(engine_of(service)) as gate:
        predict = engine_of(service)._denoiser.predict

        def within_limits(queries):
            if sum(len(query.tokens) for query in queries) > 200:
                raise torch.OutOfMemoryError
            return predict(queries)

        monkeypatch.setattr(engine_of(service)._denoiser, "predict", within_limits)
        small = service.submit(request())
        until(lambda: gate.waiting)  # or the large one may come first, and fail alone
        large = service.submit(request(300))
        until(lambda: small.status.stage == large.status.stage == "running")
        gate.open()
        with pytest.raises(PlaygroundError, match="ran out of memory"):
            large.wait()
        assert 2 in gate.batches
        assert small.wait().text == tiny("llada").generate("Hi", **request().settings).text
