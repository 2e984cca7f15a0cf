"""The scheduler and the pool, through the service that joins them."""

import gc
import weakref
from contextlib import closing

import pytest
import torch
from safetensors.torch import load_file, save_file

from playground import PlaygroundError
from playground.engines.base import ForkRequest, Request
from playground.engines.masked.loader import MaskedLoader
from playground.errors import QueueFullError
from playground.serving.executors.local.executor import LocalExecutor
from playground.serving.registry import OWNER, ModelChoice
from tests.support.oracle import ORACLE, tiny
from tests.support.servers import Gate, backend_with, engine_of, until

LLADA, DREAM, MOE = (str(ORACLE / name) for name in ("llada", "dream", "llada-moe"))


def request(length=16, **settings):
    return Request("Hi", {"length": length, "early_stop": False, "seed": 0, **settings})


def started(budget=None, **options):
    backend = backend_with(budget and LocalExecutor(budget), model=[LLADA], **options)
    backend.start().wait()
    return closing(backend)


def loaded(backend):
    return {str(spec.source.folder) for spec in backend.service.executor.loaded()}


def room_for(*folders):
    return sum(tiny(folder).info.bytes_held for folder in folders) + 1000


def test_a_short_request_joins_and_leaves_while_a_long_one_runs():
    with started() as backend, Gate(engine_of(backend)) as gate:
        long = backend.submit(OWNER, request(64))
        until(lambda: gate.waiting)
        short = backend.submit(OWNER, request(2))
        until(lambda: short.status.stage == "running")
        gate.allow(3)
        assert short.wait().finish_reason in ("stop", "length")
        assert (gate.batches, long.done) == ([1, 2, 2], False)


def test_cancelling_ends_the_run_within_one_step():
    with started() as backend, Gate(engine_of(backend)) as gate:
        job = backend.submit(OWNER, request())
        until(lambda: gate.waiting)
        job.cancel()
        gate.open()
        assert (job.wait().finish_reason, gate.batches, backend.service.jobs) == ("cancelled", [1], [])


def test_requests_beyond_the_batch_wait_and_those_beyond_the_queue_are_refused():
    with started(max_queue=2) as backend, Gate(engine_of(backend)) as gate:
        engine_of(backend).max_batch = 1
        first = backend.submit(OWNER, request())
        until(lambda: gate.waiting)
        second = backend.submit(OWNER, request())
        until(lambda: second.status.message == "Waiting in the queue, place 1")
        with pytest.raises(QueueFullError):
            backend.submit(OWNER, request())
        gate.open()
        assert first.wait().text == second.wait().text


def test_after_a_run_ends_those_in_flight_finish_and_no_other_begins_until_the_device_has_rested():
    with started(cooldown=3600) as backend, Gate(engine_of(backend)) as gate:
        long = backend.submit(OWNER, request(8))
        until(lambda: gate.waiting)
        short = backend.submit(OWNER, request(1))
        until(lambda: short.status.stage == "running")
        gate.allow(2)
        short.wait()
        late = backend.submit(OWNER, request())
        gate.open()
        assert long.wait().usage.forward_passes == 8
        until(lambda: "cool down" in late.status.message)
        late.cancel()
        assert late.wait().usage.forward_passes == 0
    with started(cooldown=0.01) as backend:
        assert [backend.submit(OWNER, request(2)).wait().usage.forward_passes for _ in range(2)] == [2, 2]


def test_a_failing_step_fails_its_requests_alone_and_tells_no_secrets(monkeypatch):
    with started() as backend:
        with monkeypatch.context() as patch:
            patch.setattr(engine_of(backend)._denoiser, "predict", lambda queries: open("/secret/path"))  # noqa: SIM115, PTH123
            with pytest.raises(
                PlaygroundError, match=r"^Generating failed with FileNotFoundError\. The server"
            ):
                backend.submit(OWNER, request()).wait()
        assert backend.submit(OWNER, request()).wait().usage.forward_passes == 16


def test_the_least_recently_used_model_leaves_and_its_weights_are_freed():
    with started(room_for("llada", "llada-moe")) as backend:
        backend.load(OWNER, ModelChoice(DREAM)).wait()
        weights = weakref.ref(engine_of(backend, DREAM)._denoiser._model)
        backend.submit(OWNER, request()).wait()
        backend.load(OWNER, ModelChoice(MOE)).wait()
        gc.collect()
        assert (loaded(backend), weights()) == ({LLADA, MOE}, None)


def test_a_run_in_flight_finishes_before_its_model_is_evicted():
    with started(room_for("llada")) as backend, Gate(engine_of(backend)) as gate:
        running = backend.submit(OWNER, request())
        until(lambda: gate.waiting)
        other = backend.submit(OWNER, request(), ModelChoice(DREAM))
        until(lambda: other.status.message.startswith("Waiting for the runs"))
        gate.open()
        assert running.wait().usage.forward_passes == 16
        assert other.wait().model == DREAM
        assert loaded(backend) == {DREAM}


def test_a_model_whose_files_have_changed_is_loaded_again_and_forks_no_earlier_run(copy_of):
    folder = copy_of("dream")
    choice = ModelChoice(str(folder))
    with started() as backend:
        before = backend.submit(OWNER, request(), choice).wait()
        engine = engine_of(backend, str(folder))
        (folder / "README.md").write_text("No answer depends on this.")
        backend.load(OWNER, choice).wait()
        backend.submit(OWNER, ForkRequest(parent=before, step=1), choice).wait()
        assert engine_of(backend, str(folder)) is engine

        weights = load_file(folder / "model.safetensors")
        save_file({name: tensor.flip(0) for name, tensor in weights.items()}, folder / "model.safetensors")
        backend.load(OWNER, choice).wait()
        after = backend.submit(OWNER, request(), choice).wait()
        assert after.frames[-1].cells != before.frames[-1].cells
        with pytest.raises(PlaygroundError, match="other files"):
            backend.submit(OWNER, ForkRequest(parent=before, step=1), choice).wait()


def test_a_failed_load_leaves_a_working_model(monkeypatch):
    load = MaskedLoader.load
    monkeypatch.setattr(MaskedLoader, "load", lambda plan: 1 / 0 if plan.name == "dream" else load(plan))
    with started(room_for("llada")) as backend:
        with pytest.raises(PlaygroundError, match="failed with ZeroDivisionError"):
            backend.load(OWNER, ModelChoice(DREAM)).wait()
        until(lambda: loaded(backend) == {LLADA})
        assert backend.health()["ok"]


def test_a_download_stalls_no_run_and_a_model_that_cannot_fit_is_never_downloaded(hub):
    hub.folders |= {"test/dream": ORACLE / "dream", "test/moe": ORACLE / "llada-moe"}
    hub.weights_may_flow.clear()
    with started(room_for("llada")) as backend:
        with pytest.raises(PlaygroundError, match=r"needs .* there is room for"):
            backend.load(OWNER, ModelChoice("test/moe")).wait()
        assert hub.downloads == ["config.json"]
        loading = backend.load(OWNER, ModelChoice("test/dream"))
        until(lambda: "model.safetensors" in hub.downloads)
        assert backend.submit(OWNER, request()).wait().usage.forward_passes == 16
        hub.weights_may_flow.set()
        loading.wait()


def test_running_out_of_memory_fails_only_the_request_that_is_too_large(monkeypatch):
    with started() as backend, Gate(engine_of(backend)) as gate:
        predict = engine_of(backend)._denoiser.predict

        def within_limits(queries):
            if sum(len(query.tokens) for query in queries) > 200:
                raise torch.OutOfMemoryError
            return predict(queries)

        monkeypatch.setattr(engine_of(backend)._denoiser, "predict", within_limits)
        small = backend.submit(OWNER, request())
        until(lambda: gate.waiting)  # or the large one may come first, and fail alone
        large = backend.submit(OWNER, request(300))
        until(lambda: small.status.stage == large.status.stage == "running")
        gate.open()
        with pytest.raises(PlaygroundError, match="ran out of memory"):
            large.wait()
        assert 2 in gate.batches
        assert small.wait().text == tiny("llada").generate("Hi", **request().settings).text
