"""The doctor command."""

import subprocess
import sys

import pytest
import typer

from playground.cli.doctor import doctor
from tests.support.cards import CPU_ONLY, Card, list_in_nvidia_smi, show_to_torch
from tests.support.cli import run_cli
from tests.support.oracle import ORACLE

DOCTOR = """
import sys
sys.modules |= dict.fromkeys(["gradio", "fastapi", "diffusers", "tests"])
from playground.cli import main
main()
"""


@pytest.mark.slow
def test_doctor_passes_offline_without_the_servers_libraries(hub, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    output = subprocess.check_output([sys.executable, "-c", DOCTOR, "doctor", "--device", "cpu"], text=True)
    assert "Self-test  Passed. It ran on cpu in float32, with quantization none.\nStep path  eager" in output
    assert hub.requests == []


def test_doctor_exits_with_one_and_the_cure_beside_a_card_that_it_cannot_use(monkeypatch, tmp_path, capsys):
    list_in_nvidia_smi(monkeypatch, tmp_path, [Card()], "581.15")
    show_to_torch(monkeypatch, [], CPU_ONLY)
    with pytest.raises(typer.Exit) as ending:
        doctor()
    assert ending.value.exit_code == 1
    output = capsys.readouterr().out
    assert "Card       RTX 3080, 10.7 GB, compute capability 8.6, driver 581.15" in output
    assert "Problem    torch 2.13.0+cpu was built without CUDA" in output
    assert "--torch-backend cu130 torch==2.13.0" in output and "Passed." in output


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["answerdotai/ModernBERT-base", "FacebookAI/roberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_doctor_passes_trained_weights(name):
    result = run_cli("doctor", "--model", name, "--device", "cpu")
    assert (result.returncode, "Weights    Passed." in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (ORACLE / "llada", "hidden tokens came back from the text after them"),
        (ORACLE / "sdar", "Weights    Failed."),
        ("sudoku", "cannot be given a sentence"),
        (ORACLE / "absent", "Model      Failed."),
    ],
)
def test_doctor_fails_random_weights_and_what_it_cannot_test(model, words):
    result = run_cli("doctor", "--model", model, "--device", "cpu")
    assert (result.returncode, words in result.stdout) == (1, True)
