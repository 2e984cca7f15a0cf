"""What the picker knows of a model before its download, and cancelling one."""

import json
from collections import Counter
from contextlib import closing

import pytest
import torch
from safetensors.torch import load_file, save_file

from playground import PlaygroundError
from playground.devices import hardware
from playground.engines.base import Request
from playground.models import catalogue
from playground.models.repository import Repository
from playground.serving.registry import OWNER, VISITOR, ModelChoice
from tests.support import pipelines
from tests.support.cli import run_cli
from tests.support.oracle import ORACLE
from tests.support.servers import backend_with, until

LARGE, MEBIBYTE = "test/large", 2**20


@pytest.fixture
def backend(hub, copy_of):
    """It serves a small model. A larger one is on the hub, which sends its first part and then waits."""
    weights = copy_of("modernbert") / "model.safetensors"
    save_file(load_file(weights) | {"pooler.unused": torch.randn(2 * MEBIBYTE)}, weights)
    hub.folders[LARGE], hub.stops_after = weights.parent, 2 * MEBIBYTE
    hub.weights_may_flow.clear()
    with closing(backend_with(device="cpu", model=[str(ORACLE / "llada")])) as backend:
        yield backend


def under_way(backend):
    job = backend.load(OWNER, ModelChoice(LARGE))
    until(lambda: " of 9 MB" in job.status.message)
    return job


def test_a_cancelled_download_stops_leaves_nothing_and_repeats_no_whole_file(backend, hub, tmp_path):
    backend.load(OWNER).wait()
    job = under_way(backend)
    assert list(tmp_path.rglob("*.incomplete"))
    job.cancel_with_download(for_everyone=True)
    job.wait()
    until(lambda: not list(tmp_path.rglob("*.incomplete")))  # while the hub still sends nothing
    until(lambda: LARGE not in [spec.name for spec in backend.service.executor.pool._entries])
    assert not backend.outlook(OWNER, ModelChoice(LARGE)).cached
    assert backend.submit(OWNER, Request("Hi", {"length": 2})).wait().finish_reason

    hub.weights_may_flow.set()
    backend.load(OWNER, ModelChoice(LARGE)).wait()
    assert [name for name, count in Counter(hub.downloads).items() if count > 1] == ["model.safetensors"]
    assert backend.outlook(OWNER, ModelChoice(LARGE)).cached


@pytest.mark.parametrize("is_owner", [True, False])
@pytest.mark.slow
def test_only_the_owner_stops_a_download_that_another_waits_for(backend, hub, is_owner):
    own, other = under_way(backend), under_way(backend)
    own.cancel_with_download(for_everyone=is_owner)
    own.wait()
    hub.weights_may_flow.set()
    until(lambda: other.done)
    assert ("was cancelled" in str(other.error), bool(other.model)) == (is_owner, not is_owner)


def test_the_outlook_needs_no_network(backend, hub, monkeypatch):
    monkeypatch.setattr(hardware, "memory_budget", lambda device: 13 * 10**9)
    outlooks = {
        model["name"]: backend.outlook(OWNER, ModelChoice(model["name"])) for model in backend.models(OWNER)
    }
    assert str(outlooks[catalogue.LLADA.name]) == "32.0 GB · needs int8 · to download"
    assert str(outlooks["answerdotai/ModernBERT-large"]) == "1.6 GB · fits · to download"
    assert (
        str(backend.outlook(OWNER, ModelChoice("Qwen/Qwen-Image", kind="image")))
        == "115.6 GB · too large · to download"
    )
    assert backend.outlook(OWNER, ModelChoice(catalogue.LLADA.name, quantization="int8")).fits
    monkeypatch.undo()
    for name, kind in [(str(ORACLE / "dream"), "text"), (str(pipelines.folder("sd")), "image")]:
        before = backend.outlook(OWNER, ModelChoice(name, kind=kind))
        backend.load(OWNER, ModelChoice(name, kind=kind)).wait()
        assert before.cached
        assert before.bytes_needed == pytest.approx(
            backend.outlook(OWNER, ModelChoice(name, kind=kind)).bytes_needed, rel=0.1
        )
    assert hub.requests == []
    with pytest.raises(PlaygroundError, match="is not served here"):
        backend.outlook(VISITOR, ModelChoice(str(ORACLE / "dream")))


@pytest.mark.slow
def test_a_pipeline_is_cached_only_once_all_its_networks_are(hub):
    def listed():
        rows = json.loads(run_cli("models", "--json", "--device", "cpu").stdout)
        return next((row["cached"], row["fits"]) for row in rows if row["name"] == name)

    name = catalogue.SMALL_IMAGES.name
    hub.folders[name] = pipelines.folder("sd")
    repository = Repository.named(name)
    repository.download(sorted(repository.listing - {"text_encoder/model.safetensors"}))
    assert listed() == (False, True)
    repository.download(repository.listing)
    assert listed() == (True, True)
