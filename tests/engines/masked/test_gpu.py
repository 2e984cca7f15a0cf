"""The CUDA path."""

import warnings

import pytest
import torch

import playground
from playground.engines.base import Request
from playground.engines.loading import hardware, quantization
from playground.errors import OutOfMemoryError
from tests.support.oracle import FOLDERS, ORACLE, cases, error_of, expected, settings_of, tiny


@pytest.mark.gpu
@pytest.mark.parametrize("folder", FOLDERS)
def test_float32_on_a_card_gives_the_cpus_tokens(folder):
    engine = playground.load(ORACLE / folder, device="cuda", dtype="float32")
    for case in cases(folder):
        on_card, on_cpu = (
            e.generate(case["prompt_ids"], **settings_of(case)) for e in (engine, tiny(folder))
        )
        assert on_card.frames[-1].token_ids == on_cpu.frames[-1].token_ids


@pytest.mark.gpu
@pytest.mark.parametrize("folder", ["llada", "llada-moe"])
def test_every_offered_quantization_runs(folder):
    for scheme in quantization.offered(torch.device("cuda")):
        engine = playground.load(ORACLE / folder, quantization=scheme)
        assert engine.info.dtype in ("bfloat16", "float16")
        assert error_of(engine, folder) < 0.7


@pytest.mark.gpu
def test_a_step_makes_one_transfer_to_the_host():
    engine = playground.load(ORACLE / "llada")
    settings = {"temperature": 1, "top_p": 0.9, "cache": "dual", "frequency_penalty": 1, "early_stop": False}
    runs = [engine.start(Request("Hi", settings)) for _ in range(3)]
    engine.step(runs)
    with warnings.catch_warnings(), torch.profiler.profile() as profile:
        engine.step(runs)
        torch.cuda.synchronize()
    assert sum("Memcpy DtoH" in event.name for event in profile.events()) == 1


@pytest.mark.gpu
def test_running_out_of_memory_leaves_the_engine_working(monkeypatch):
    engine = playground.load(ORACLE / "llada")
    with monkeypatch.context() as patch, pytest.raises(OutOfMemoryError):
        patch.setattr(engine._denoiser, "predict", lambda queries: torch.empty(2**42, device="cuda"))
        engine.generate("Hi")
    assert engine.generate("Hi", length=4).finish_reason


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two cards")
def test_a_model_too_large_for_one_card_spreads(monkeypatch):
    monkeypatch.setattr(hardware, "room_on", lambda card: tiny("llada").info.bytes_held * 3 // 4)
    engine = playground.load(ORACLE / "llada", dtype="float32")
    assert len(set(engine._denoiser._model.hf_device_map.values())) > 1
    assert error_of(engine, "llada") < 1e-3
    assert (
        expected("llada")["token_ids"]["mask"]
        not in engine.generate("Hi", steps=4, early_stop=False).frames[-1].token_ids
    )
