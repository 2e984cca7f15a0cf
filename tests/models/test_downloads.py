"""Fetching, and the cache."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

import playground
from playground import PlaygroundError
from playground.errors import HubBusyError
from playground.models import repository, transfer
from playground.settings.loading import LoadOptions
from tests.support.loaders import loader_for
from tests.support.oracle import ORACLE
from tests.support.servers import ROOT, until

CPU = LoadOptions(device="cpu")


def test_only_the_needed_files_are_fetched_with_progress_and_then_none(hub, copy_of):
    folder = hub.folders["test/llada"] = copy_of("llada")
    for surplus in ("pytorch_model.bin", "modeling_llada.py", "model.onnx"):
        (folder / surplus).write_text("not needed")
    reports = []
    loader_for("test/llada", CPU, reports.append).download()
    assert sorted(hub.downloads) == sorted(
        p.name for p in (ORACLE / "llada").iterdir() if p.name != "expected.json"
    )
    assert (reports[-1].stage, reports[-1].fraction) == ("downloading", 1)

    hub.requests.clear()
    assert playground.load("test/llada").generate("Hi", length=2).finish_reason
    assert hub.requests == []


_DOWNLOAD_AS_THE_SERVER_DOES = """
import time
from playground.models.repository import Repository
from playground.serving.background import BackgroundWork
BackgroundWork("Fetch", lambda tell: Repository.named("test/llada", tell).download(["model.safetensors"]))
time.sleep(120)
"""


@contextmanager
def stalled_download(hub, cache):
    """Another process, which has begun a file and is waiting for the rest."""
    hub.folders["test/llada"] = ORACLE / "llada"
    hub.weights_may_flow.clear()
    env = os.environ | {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(cache)}
    command = [sys.executable, "-c", _DOWNLOAD_AS_THE_SERVER_DOES]
    with subprocess.Popen(command, env=env, cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: "model.safetensors" in hub.downloads)
            yield process
        finally:
            process.kill()
    hub.weights_may_flow.set()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_download_starts_again_and_leaves_nothing(hub, tmp_path, ending):
    cache = tmp_path / "cache"
    with stalled_download(hub, cache) as process:
        repository.Repository.named("test/llada").download(["config.json"])
        assert len(list(cache.rglob("*.incomplete"))) == 1
        process.send_signal(ending)
        process.wait()
        until(lambda: not list(cache.rglob("*.incomplete")))
    assert playground.load("test/llada").generate("Hi", length=2).finish_reason
    assert list(cache.rglob("*.incomplete")) == []


def test_xet_downloads_report_progress_too():
    reports = []
    bar = transfer.reporting_bar(lambda *amounts: reports.append(amounts))
    with XetDownloadProgressReporter(
        reconstruction_desc="file", total=400, log_level=30, tqdm_class=bar
    ) as xet:
        done = {"total_bytes_completed": 100, "total_transfer_bytes_completed": 80, "total_bytes": 400}
        rates = {"total_bytes_completion_rate": 1.0, "total_transfer_bytes_completion_rate": 1.0}
        xet.update_progress(SimpleNamespace(**done, **rates))
    assert reports == [(0, 400), (100, 400)]


def test_missing_gated_and_unreachable_models_are_told_apart(hub):
    hub.folders["test/gated"] = ORACLE / "llada"
    hub.gated.add("test/gated")
    for name, message in [
        ("test/absent", "was not found"),
        ("test/gated", "is gated.*HF_TOKEN"),
        ("/no/such/folder", "neither a folder nor a hub id"),
        ("", "neither a folder nor a hub id"),
    ]:
        with pytest.raises(PlaygroundError, match=message):
            playground.load(name)
    hub.shutdown()
    hub.server_close()
    with pytest.raises(PlaygroundError, match="the hub could not be reached"):
        playground.load("test/absent")


@pytest.mark.parametrize(("status", "cause"), [(429, "limiting requests"), (500, "fault"), (503, "fault")])
def test_a_busy_hub_is_not_blamed_on_the_name(hub, status, cause):
    hub.faults += [status] * 100
    with pytest.raises(HubBusyError, match=f"{cause}.*{status}.*Try again") as refusal:
        repository.Repository.named("test/llada").require("config.json")
    assert "name" not in str(refusal.value)
