"""Fetching, the cache, and the choice of the default."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

import playground
from playground import PlaygroundError, catalog, engines
from playground.engines.loading import hardware, repository
from playground.settings.loading import LoadOptions
from tests.support.oracle import ORACLE
from tests.support.servers import ROOT, until

CPU = LoadOptions(device="cpu")


def test_only_the_needed_files_are_fetched_with_progress_and_then_none(hub, copy_of):
    folder = hub.folders["test/llada"] = copy_of("llada")
    for surplus in ("pytorch_model.bin", "modeling_llada.py", "model.onnx"):
        (folder / surplus).write_text("not needed")
    reports = []
    engines.recognise("test/llada", CPU, reports.append).download()
    assert sorted(hub.downloads) == sorted(
        p.name for p in (ORACLE / "llada").iterdir() if p.name != "expected.json"
    )
    assert (reports[-1].stage, reports[-1].fraction) == ("downloading", 1)

    hub.requests.clear()
    assert playground.load("test/llada").generate("Hi", length=2).finish_reason
    assert hub.requests == []


_DOWNLOAD_AS_THE_SERVER_DOES = """
import time
from playground.engines.loading.repository import Repository
from playground.serving.background import BackgroundWork
BackgroundWork("Downloading", lambda _: Repository("test/llada").download(["model.safetensors"]))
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


@pytest.mark.parametrize(("ending", "left"), [(signal.SIGINT, 0), (signal.SIGKILL, 1)])
def test_an_interrupted_download_starts_again_and_leaves_nothing(hub, tmp_path, ending, left):
    cache = tmp_path / "cache"
    with stalled_download(hub, cache) as process:
        repository.Repository("test/llada").download(["config.json"])
        assert len(list(cache.rglob("*.incomplete"))) == 1, "a download in progress was removed"
        process.send_signal(ending)
        process.wait()
    assert len(list(cache.rglob("*.incomplete"))) == left
    assert playground.load("test/llada").generate("Hi", length=2).finish_reason
    assert list(cache.rglob("*.incomplete")) == []


def test_xet_downloads_report_progress_too():
    reports = []
    bar = repository._reporting_bar("Downloading", reports.append)
    with XetDownloadProgressReporter(
        reconstruction_desc="file", total=400, log_level=30, tqdm_class=bar
    ) as xet:
        done = {"total_bytes_completed": 100, "total_transfer_bytes_completed": 80, "total_bytes": 400}
        rates = {"total_bytes_completion_rate": 1.0, "total_transfer_bytes_completion_rate": 1.0}
        xet.update_progress(SimpleNamespace(**done, **rates))
    assert [report.fraction for report in reports] == [0.25]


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


def test_the_default_is_the_first_choice_where_it_can_be_fetched(hub):
    hub.folders[catalog.SMALL_CHAT.name] = ORACLE / "a2d-qwen3-mdlm"
    assert catalog.fetch_default(CPU) == catalog.Default(catalog.SMALL_CHAT.name)


def test_the_default_falls_back_and_says_so_but_a_named_model_never_does(hub):
    with pytest.raises(PlaygroundError, match="No default model could be fetched"):
        catalog.fetch_default(CPU)
    hub.folders[catalog.FALLBACK.name] = ORACLE / "modernbert"
    default = catalog.fetch_default(CPU)
    assert default.name == catalog.FALLBACK.name
    assert default.notice.startswith(f"{catalog.SMALL_CHAT.name} could not be fetched")
    with pytest.raises(PlaygroundError, match="was not found"):
        playground.load(catalog.SMALL_CHAT.name)


@pytest.mark.parametrize(("gigabytes", "first"), [(20, catalog.LLADA), (13, catalog.SMALL_CHAT)])
def test_llada_is_the_default_on_a_card_that_holds_it(monkeypatch, gigabytes, first):
    monkeypatch.setattr(hardware, "pick_device", lambda name: torch.device("cuda"))
    monkeypatch.setattr(hardware, "memory_budget", lambda device: gigabytes * 10**9)
    assert catalog.preferred_models(LoadOptions(dtype="bfloat16"))[0] == first
