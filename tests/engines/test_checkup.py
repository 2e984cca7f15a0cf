"""What `doctor` finds."""

import sys

import pytest
import torch

from playground.engines import checkup
from playground.engines.self_test import self_test
from playground.settings.loading import LoadOptions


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
