"""The forms that a matrix takes on a CPU, and the choice of their kernels."""

import os
import subprocess
import sys

import pytest
import torch

from playground.quantization import cpu_kernels, cpu_matrices, schemes
from tests.support.servers import ROOT

pytestmark = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs x86"
)

CPU = torch.device("cpu")
HELD_TO_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
FORMS = [
    (cpu_matrices.RotatedInt8Matrix, cpu_kernels.onednn_weights, 0.02),
    (cpu_matrices.RotatedInt8Matrix, cpu_kernels.fbgemm_weights, 0.02),
    (cpu_matrices.RotatedInt4Matrix, cpu_kernels.onednn_rows, 0.08),
    (cpu_matrices.RotatedInt4Matrix, cpu_kernels.int_mm_rows, 0.08),
]


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def error(product, exact):
    return ((product.float() - exact).norm(dim=-1) / exact.norm(dim=-1)).max()


@pytest.mark.parametrize(("form", "kernel", "tolerance"), FORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_each_kernel_multiplies_correctly(form, kernel, tolerance, dtype, monkeypatch):
    monkeypatch.setattr(cpu_matrices, "_UNPACKED_AT_ONCE", 96 * 128)  # so that the last tile is short
    weight, inputs = randn(300, 96), randn(2, 5, 96)
    matrix = form(weight.to(dtype), kernel)
    product = matrix(inputs.to(dtype))
    assert product.dtype == dtype
    assert product.is_contiguous()
    assert 0 < error(product, inputs @ weight.T) < tolerance
    assert matrix(inputs[0, 0].to(dtype)).equal(product[0, 0])
    assert matrix(inputs[0, :0].to(dtype)).shape == (0, 300)


@pytest.mark.parametrize(("form", "kernel"), [entry[:2] for entry in FORMS])
@pytest.mark.parametrize("width", [32, 96, 1024])
def test_a_row_ignores_its_neighbours(form, kernel, width):
    matrix, inputs = form(randn(80, width), kernel), randn(70, width)
    inputs[5] *= 1e4
    together = matrix(inputs)
    for size in (1, 3, 32):
        assert torch.cat([matrix(rows) for rows in inputs.split(size)]).equal(together)


@pytest.mark.parametrize(("form", "kernel", "tolerance"), FORMS)
def test_zeros_and_lone_huge_values_are_held(form, kernel, tolerance):
    weight, inputs = randn(256, 64), randn(4, 64)
    weight[0], weight[1], weight[2, 7] = 0, 1, 50
    inputs[0], inputs[1, 7] = 0, 1e4
    product = form(weight, kernel)(inputs)
    assert not product[0].any()
    assert product[:, 0].abs().max() < 1e-6
    assert error(product[1:], inputs[1:] @ weight.T) < 2 * tolerance
    assert form(torch.zeros(8, 64), kernel)(inputs).abs().max() < 1e-6


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_the_bytes_are_as_predicted(scheme):
    weight = randn(48, 96)
    predicted = schemes.bytes_of(weight, scheme, CPU, torch.float32)
    assert schemes.make_matrix(weight, scheme, CPU).bytes_held == pytest.approx(predicted)


@pytest.mark.parametrize(
    "fault", [lambda *_: torch.ops.quantized.gone(), lambda *_: lambda rows: rows[:, :32]]
)
def test_a_kernel_that_is_missing_or_wrong_gives_way_to_the_next(monkeypatch, fault):
    pick = cpu_kernels.weights_kernel.__wrapped__
    first = pick()
    monkeypatch.setattr(cpu_kernels, first.__name__, fault)
    second = pick()
    assert {first.__name__, second.__name__} == {"onednn_weights", "fbgemm_weights"}
    monkeypatch.setattr(cpu_kernels, second.__name__, fault)
    assert pick() is None
    monkeypatch.setattr(cpu_kernels, "int_mm_rows", fault)
    assert cpu_kernels.rows_kernel.__wrapped__() is cpu_kernels.onednn_rows


@pytest.mark.slow
def test_a_cpu_without_vnni_gets_its_own_kernels_and_they_do_not_saturate():
    code = """
from tests.quantization.test_cpu_kernels import *
print(cpu_kernels.weights_kernel().__name__, cpu_kernels.rows_kernel().__name__)
for form, kernel, tolerance in FORMS[:3]:
    test_zeros_and_lone_huge_values_are_held(form, kernel, tolerance)
    test_a_row_ignores_its_neighbours(form, kernel, 1024)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | HELD_TO_AVX2, cwd=ROOT)
    assert printed.split() == [b"fbgemm_weights", b"onednn_rows"]
