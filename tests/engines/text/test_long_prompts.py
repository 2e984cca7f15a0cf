"""A long prompt takes memory in line with its length, and gives the tokens that one whole pass would."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import playground
from playground.engines import autoregressive
from playground.engines.masked import attention
from playground.engines.masked.static import attention as static_attention
from tests.support.causal import ARCHITECTURES, write_tiny_causal
from tests.support.gemma import write_tiny_gemma
from tests.support.oracle import FOLDERS, ORACLE, tiny
from tests.support.static import static_engine

PROMPT = [5 + n * n % 200 for n in range(146)]
SHORT = {"length": 12, "temperature": 0, "seed": 0, "early_stop": False}


def course(engine):
    cells = engine.generate(PROMPT, **SHORT).frames[-1].cells
    return [number for cell in cells for number in (cell.token_id, cell.confidence)]


@pytest.mark.parametrize("folder", ["llada", "sdar", "a2d-qwen3-bd3lm", "nemotron-diffusion", "modernbert"])
def test_attention_in_parts_gives_the_same_run(folder, monkeypatch):
    whole = course(tiny(folder))
    for module in (attention, static_attention):
        monkeypatch.setattr(module, "MOST_PAIRS", 1100)
    assert course(tiny(folder)) == pytest.approx(whole, abs=1e-3)
    assert course(static_engine(folder)) == pytest.approx(whole, abs=1e-3)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_the_baseline_reads_in_parts_with_the_same_result(kind, tmp_path, monkeypatch):
    write_tiny_causal(tmp_path, kind)
    engine = playground.load(tmp_path, device="cpu")
    whole = [*course(engine)[:4], engine.score(PROMPT[:140], PROMPT[140:])]
    monkeypatch.setattr(autoregressive, "_READ_AT_ONCE", 16)
    assert [*course(engine)[:4], engine.score(PROMPT[:140], PROMPT[140:])] == pytest.approx(whole, abs=1e-3)


def peak_megabytes(engine, tokens):
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from what is held now
    engine.generate([5 + n % 200 for n in range(tokens)], length=2)
    [line] = [line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line]
    return int(line.split()[1]) / 1000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    "kind", ["sdar", "nemotron-diffusion", "modernbert", "llada-moe", "mistral", "gemma"]
)
def test_ten_times_the_prompt_takes_at_most_300_mb_more(kind, tmp_path):
    folder = tmp_path / kind
    if kind in FOLDERS:
        shutil.copytree(ORACLE / kind, folder)
    elif kind == "gemma":
        write_tiny_gemma(folder)
    else:
        write_tiny_causal(folder, kind)
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config).update(max_position_embeddings=32_768, max_sequence_length=32_768)
    (folder / "config.json").write_text(json.dumps(config))
    with playground.load(folder, device="cpu") as engine:
        short, long = (peak_megabytes(engine, tokens) for tokens in (2000, 20_000))
    assert long - short <= 300
