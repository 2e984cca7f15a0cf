"""What `doctor` finds."""

import subprocess
import sys

import pytest
import torch
import typer

from playground.cli.doctor import doctor
from playground.engines import checkup
from playground.engines.self_test import self_test
from playground.settings.loading import LoadOptions
from tests.support.cards import CPU_ONLY, Card, list_in_nvidia_smi, show_to_torch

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


@pytest.mark.parametrize(
    "options", [{"dtype": "bfloat16"}, {"quantization": "int8"}, {"quantization": "int4"}]
)
def test_rounding_passes_the_self_test(options):
    result = self_test(LoadOptions(device="cpu", **options))
    assert result.faults == ()
    assert all(getattr(result.info, name) == value for name, value in options.items())


def faults(**options):
    return [finding.text for finding in checkup.examine(LoadOptions(**options)) if finding.is_a_fault]


def test_wrong_arithmetic_fails_the_self_test(monkeypatch):
    def write_other_weights(tensors, path, save=sys.modules[self_test.__module__].save_file):
        save(tensors | {"lm_head.weight": tensors["lm_head.weight"].roll(1, 0)}, path)

    monkeypatch.setattr("playground.engines.self_test.save_file", write_other_weights)
    [fault] = faults(device="cpu")
    assert "With cache none, the engine chose other" in fault and "With cache dual" in fault


def test_a_crash_and_a_missing_device_are_findings(monkeypatch):
    assert "device must be one of" in faults(device="tpu")[-1]
    monkeypatch.setattr(checkup, "self_test", lambda options: torch.ones(2) @ torch.ones(3))
    [fault] = faults(device="cpu")
    assert fault.startswith("Failed with RuntimeError")
