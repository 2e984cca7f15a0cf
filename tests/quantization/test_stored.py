"""Weights that came quantized: their blocks against the gguf package, and their kernel against torch."""

import gguf
import numpy as np
import pytest
import torch

from playground.quantization import stored
from playground.quantization.ggml import BLOCK_TYPES
from playground.quantization.stored import BITS, Planes, pack, widen
from tests.support.gemma_gguf import blocks_of


@pytest.mark.parametrize("name", BLOCK_TYPES)
@pytest.mark.parametrize("shape", [(1, 256), (5, 768)])
def test_blocks_mean_what_the_gguf_package_reads(name, shape):
    random, kind, block_type = np.random.default_rng(0), gguf.GGMLQuantizationType[name], BLOCK_TYPES[name]
    blocks = blocks_of(random.normal(0, 0.02, shape).astype(np.float32), kind, random)
    planes, theirs = (
        block_type.planes(torch.from_numpy(blocks)),
        torch.from_numpy(gguf.dequantize(blocks, kind)),
    )
    rounding = 0 if name.endswith("_0") else 1e-3 * float(theirs.abs().max())
    torch.testing.assert_close(widen(planes, block_type.kind, torch.float32), theirs, rtol=0, atol=rounding)
    assert sum(plane.nbytes for plane in planes if plane is not None) == block_type.bytes_held(theirs.numel())


def test_every_code_of_eight_bit_floats_is_torchs():
    codes = torch.tensor([[code for code in range(256) if code & 127 != 127]], dtype=torch.uint8)
    ours = widen(Planes(codes, None, torch.ones(1, 1), None, None), "fp8", torch.float32)
    assert torch.equal(ours, codes.view(torch.float8_e4m3fn).float())


def random_planes(kind, shape, group):
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(2 ** BITS[kind], shape, generator=generator, dtype=torch.uint8)
    scales, offsets = (torch.rand(2, *shape[:-1], shape[-1] // group, generator=generator) / 64).half()
    if kind == "fp4":
        scales = (scales * 4000).to(torch.float8_e4m3fn).view(torch.uint8)
        return Planes(*pack(codes, kind), scales, None, torch.rand(*shape[:-1], 1, generator=generator) / 100)
    return Planes(*pack(codes, kind), scales, offsets if kind in ("int4", "int5") else None, None)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("kind", "width", "group"),
    [
        ("int4", 96, 32), ("int4", 256, 128), ("int5", 160, 32), ("int6", 128, 16), ("int8", 96, 32),
        ("fp4", 80, 16), ("fp8", 72, 72),
    ],
)  # fmt: skip
def test_the_kernel_multiplies_as_torch_does(device, kind, width, group):
    """On a CPU, in Triton's interpreter."""
    pytest.importorskip("triton")
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("the card runs it")
    inputs = torch.randn(40, width, generator=torch.Generator().manual_seed(1)).to(device)
    for experts, ends in [((), None), ((4,), torch.tensor([3, 3, 37, 40], dtype=torch.int32, device=device))]:
        planes = random_planes(kind, (*experts, 70, width), group).map(lambda plane: plane.to(device))
        ours, exact = (how(inputs, planes, kind, ends) for how in (stored._on_triton, stored._in_torch))
        assert (ours - exact).norm() < 1e-5 * exact.norm()
    assert not stored._kernel_failure.__wrapped__(torch.device(device), torch.float16, kind)
