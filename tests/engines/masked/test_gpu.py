"""The text step on a card."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import playground
from playground import quantization
from playground.devices import hardware, triton_support
from playground.engines.base import Request
from playground.engines.masked import step_paths
from playground.engines.masked.static.trunk import Trunk
from playground.errors import OutOfMemoryError
from tests.support.batches import REQUESTS, check_batch_equals_alone
from tests.support.oracle import FOLDERS, ORACLE, cases, error_of, expected, settings_of, tiny

pytestmark = pytest.mark.gpu

PATHS = {"eager": {"cuda_graphs": False}, "graphs": {"compile": False}, "fused graphs": {}}
WITH_EXPERTS = ("llada-moe", "llada2-moe")


def on_card(folder, path="graphs", **options):
    no_triton = triton_support.why_no_triton(torch.device("cuda", 0))
    if no_triton and (path == "fused graphs" or (path == "graphs" and folder in WITH_EXPERTS)):
        pytest.skip(no_triton)
    engine = playground.load(ORACLE / folder, device="cuda:0", **PATHS[path], **options)
    assert engine.info.step_path == path, engine.info.notice
    return engine


def check_the_cpus_tokens(engine, folder):
    for case in cases(folder):
        ours, theirs = (e.generate(case["prompt_ids"], **settings_of(case)) for e in (engine, tiny(folder)))
        assert [frame.token_ids for frame in ours.frames] == [frame.token_ids for frame in theirs.frames]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("folder", FOLDERS)
def test_float32_gives_the_cpus_tokens_alone_and_in_a_batch(folder, path):
    engine = on_card(folder, path, dtype="float32")
    check_the_cpus_tokens(engine, folder)
    check_batch_equals_alone(engine, REQUESTS)
    seeded = {"length": 16, "temperature": 1, "top_p": 0.9, "seed": 3, "frequency_penalty": 1}
    assert engine.generate("Hi", **seeded).text == tiny(folder).generate("Hi", **seeded).text


@pytest.mark.parametrize("scheme", ["none", "int8", "fp8", "int4"])
@pytest.mark.parametrize(
    ("folder", "path", "dtype"),
    [("llada", "graphs", "float16"), ("llada-moe", "fused graphs", "auto"), ("dream", "eager", "auto")],
)
def test_each_scheme_stays_near_the_authors_logits(folder, path, dtype, scheme):
    if scheme not in quantization.offered(torch.device("cuda", 0)):
        pytest.skip(f"the card has no {scheme}")
    engine = on_card(folder, path, dtype=dtype, quantization=scheme)
    assert engine.info.dtype in ("bfloat16", "float16")
    assert error_of(engine, folder) < {"none": 0.15, "int8": 0.15, "fp8": 0.4, "int4": 0.7}[scheme]


@pytest.mark.parametrize("path", ["eager", "graphs"])
def test_a_step_makes_one_copy_each_way(path):
    engine = on_card("llada", path)
    settings = {"temperature": 1, "top_p": 0.9, "cache": "dual", "frequency_penalty": 1, "eos_penalty": 1}
    runs = [engine.start(Request("Hi", settings | {"early_stop": False})) for _ in range(3)]
    engine.step(runs)
    with torch.profiler.profile() as profile:
        engine.step(runs)
        torch.cuda.synchronize()
    names = [event.name for event in profile.events()]
    assert [sum(f"Memcpy {way}" in name for name in names) for way in ("HtoD", "DtoH")] == [1, 1]
    assert names.count("cudaGraphLaunch") == (path == "graphs")
    assert not any("cudnn" in name for name in names)


@pytest.mark.parametrize("folder", ["llada", "sdar", "modernbert"])
def test_without_triton_graphs_still_run_and_say_so(folder, monkeypatch):
    for module in (triton_support, step_paths):
        monkeypatch.setattr(module, "why_no_triton", lambda card: "Triton is not installed")
    engine = playground.load(ORACLE / folder, device="cuda:0", dtype="float32")
    assert (engine.info.step_path, engine.info.notice[:23]) == ("graphs", "Triton is not installed")
    check_the_cpus_tokens(engine, folder)


def test_a_graph_that_cannot_be_recorded_leaves_the_card_working(monkeypatch):
    run = Trunk.run
    with monkeypatch.context() as patch:
        patch.setattr(Trunk, "run", lambda trunk, *sizes: run(trunk, *sizes) or trunk.hidden.sum().item())
        engine = playground.load(ORACLE / "llada", device="cuda:0", dtype="float32", compile=False)
    assert engine.info.step_path == "eager"
    assert "since graphs failed" in engine.info.notice
    check_the_cpus_tokens(engine, "llada")
    assert torch.rand(2, device="cuda:0").isfinite().all()
    check_the_cpus_tokens(on_card("llada", dtype="float32"), "llada")


def test_models_load_and_leave_while_another_runs():
    running = on_card("llada", dtype="float32")
    with ThreadPoolExecutor(2) as threads:
        loads = [threads.submit(lambda: [on_card(f).close() for f in ("dream", "sdar")]) for _ in range(2)]
        while not all(load.done() for load in loads):
            check_the_cpus_tokens(running, "llada")
            hardware.return_freed_memory()
        assert [load.result() for load in loads] == [[None, None]] * 2


@pytest.mark.parametrize("path", ["graphs", "fused graphs"])
def test_closing_gives_the_memory_back(path):
    on_card("llada", path).close()  # the libraries keep their working memory
    before = torch.cuda.memory_allocated()
    for _ in range(2):
        engine = on_card("llada", path)
        assert torch.cuda.memory_allocated() - before >= engine.info.bytes_held * 0.9
        engine.generate("Hi", length=8)
        engine.close()
        assert torch.cuda.memory_allocated() - before < 100_000


def test_running_out_of_memory_leaves_the_engine_working(monkeypatch):
    engine = on_card("llada")
    with monkeypatch.context() as patch, pytest.raises(OutOfMemoryError):
        patch.setattr(engine._denoiser, "predict", lambda queries: torch.empty(2**42, device="cuda"))
        engine.generate("Hi")
    assert engine.generate("Hi", length=4).finish_reason


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two cards")
def test_a_model_too_large_for_one_card_spreads(monkeypatch):
    monkeypatch.setattr(hardware, "room_on", lambda card: tiny("llada").info.bytes_held * 3 // 4)
    engine = playground.load(ORACLE / "llada", dtype="float32")
    assert len(set(engine._denoiser._model.hf_device_map.values())) > 1
    assert engine.info.step_path == "eager"
    assert error_of(engine, "llada") < 1e-3
    assert (
        expected("llada")["token_ids"]["mask"]
        not in engine.generate("Hi", steps=4, early_stop=False).frames[-1].token_ids
    )
