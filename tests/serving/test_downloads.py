"""What the picker knows of a model before its download, and cancelling one."""

import json
from contextlib import closing

import pytest
import torch
from safetensors.torch import load_file, save_file

import playground
from playground import PlaygroundError, catalog
from playground.engines.base import Request
from playground.engines.loading import hardware
from playground.engines.loading.repository import Repository
from playground.serving.options import ServeOptions
from playground.serving.service import Service
from tests.support import pipelines
from tests.support.cli import run_cli
from tests.support.oracle import ORACLE
from tests.support.servers import until

LARGE, MEBIBYTE = "test/large", 2**20


@pytest.fixture
def service(hub, copy_of):
    """It serves a small model. A larger one is on the hub, which sends its first part and then waits."""
    weights = copy_of("modernbert") / "model.safetensors"
    save_file(load_file(weights) | {"pooler.unused": torch.randn(2 * MEBIBYTE)}, weights)
    hub.folders[LARGE], hub.stops_after = weights.parent, 2 * MEBIBYTE
    hub.weights_may_flow.clear()
    with closing(
        Service(ServeOptions(_env_file=None, device="cpu", model=[str(ORACLE / "llada")]))
    ) as service:
        yield service


def under_way(service):
    job = service.load(LARGE)
    until(lambda: "2 MB of 9 MB" in job.status.message)
    return job


def cancel(service, hub):
    job = under_way(service)
    service.cancel_download(job)
    job.wait()
    hub.weights_may_flow.set()
    until(lambda: LARGE not in [key.location for key in service.executor.pool._entries])


@pytest.mark.parametrize("resumed_by", ["server", "python"])
def test_a_cancelled_download_stops_and_the_next_try_resumes(service, hub, tmp_path, resumed_by):
    service.load().wait()
    cancel(service, hub)
    [partial] = tmp_path.rglob("*.resumable")
    assert (partial.stat().st_size, service.outlook(LARGE).cached) == (2 * MEBIBYTE, False)
    assert service.submit(Request("Hi", {"length": 2})).wait().finish_reason
    assert service.load(LARGE).wait() is None if resumed_by == "server" else playground.load(LARGE)
    assert hub.ranges == [0, 2 * MEBIBYTE]
    assert (service.outlook(LARGE).cached, partial.exists()) == (True, False)


@pytest.mark.slow
def test_a_partial_file_that_was_damaged_is_fetched_again(service, hub, tmp_path):
    cancel(service, hub)
    next(tmp_path.rglob("*.resumable")).write_bytes(bytes(MEBIBYTE))
    service.load(LARGE).wait()
    assert hub.ranges == [0, MEBIBYTE, 0]


@pytest.mark.parametrize("is_owner", [True, False])
@pytest.mark.slow
def test_only_the_owner_stops_a_download_that_another_waits_for(service, hub, is_owner):
    own, other = under_way(service), under_way(service)
    service.access.caller_is_local = lambda: is_owner
    service.cancel_download(own)
    own.wait()
    hub.weights_may_flow.set()
    until(lambda: other.done)
    assert ("was cancelled" in str(other.error), bool(other.model)) == (is_owner, not is_owner)


def test_the_outlook_needs_no_network(service, hub, monkeypatch):
    monkeypatch.setattr(hardware, "memory_budget", lambda device: 13 * 10**9)
    outlooks = {model["name"]: service.outlook(model["name"]) for model in service.models()}
    assert str(outlooks[catalog.LLADA.name]) == "32.0 GB · needs int8 · to download"
    assert str(outlooks["answerdotai/ModernBERT-large"]) == "1.6 GB · fits · to download"
    assert str(service.outlook("Qwen/Qwen-Image", "image")) == "115.6 GB · too large · to download"
    assert service.outlook(catalog.LLADA.name, quantization="int8").fits
    for name, kind in [(str(ORACLE / "dream"), "text"), (str(pipelines.folder("sd")), "image")]:
        before = service.outlook(name, kind)
        service.load(name, kind=kind).wait()
        assert before.cached
        assert before.bytes_needed == pytest.approx(service.outlook(name, kind).bytes_needed, rel=0.1)
    assert hub.requests == []
    service.access.caller_is_local = lambda: False
    with pytest.raises(PlaygroundError, match="is not served here"):
        service.outlook(str(ORACLE / "dream"))


@pytest.mark.slow
def test_a_pipeline_is_cached_only_once_all_its_networks_are(hub):
    def listed():
        rows = json.loads(run_cli("models", "--json", "--device", "cpu").stdout)
        return next((row["cached"], row["fits"]) for row in rows if row["name"] == name)

    name = catalog.SMALL_IMAGES.name
    hub.folders[name] = pipelines.folder("sd")
    repository = Repository(name)
    repository.download(sorted(repository.listing - {"text_encoder/model.safetensors"}))
    assert listed() == (False, True)
    repository.download(repository.listing)
    assert listed() == (True, True)
