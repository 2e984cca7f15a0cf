"""Compiles the Triton kernels for a card that need not be there, and prints the most shared memory used.

It is run as a program, with a compute capability such as 89, since the tests' own Triton only interprets.
"""

import sys
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from playground.engines.masked.static import triton_attention
from playground.quantization import triton_eight_bits, triton_products, triton_stored
from playground.sampling import triton_tempering

shared_bytes = []
SAMPLER = ("_sum_tiles", "_join_tiles", "_normalise")


class Compiler:
    """Stands in for a kernel, and compiles it where it would be launched."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments, **options):
        given = list(zip(self.kernel.params, arguments, strict=True))
        constants = {p.name: value for p, value in given if p.is_constexpr or value is None}
        types = {p.name: "constexpr" if p.name in constants else mangle_type(value) for p, value in given}
        aligned = {(p.num,): [["tt.divisibility", 16]] for p, value in given if torch.is_tensor(value)}
        source = ASTSource(self.kernel, types, constants, aligned)
        shared_bytes.append(
            triton.compile(source, GPUTarget("cuda", int(sys.argv[1]), 32), options).metadata.shared
        )


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def launch_the_largest_tiles():
    eight_bits = empty(4096, 8192, dtype=torch.int8), empty(4096, dtype=torch.float32)
    four_bits = empty(4096, 4096, dtype=torch.uint8), empty(4096, 256, dtype=torch.int32)
    for stored in (eight_bits, four_bits):
        triton_products.widen(*stored, torch.bfloat16)
        for rows in (32, 128, 256, 512):
            triton_products.multiply(empty(rows, 8192), *stored)
    for dtype, largest in ((torch.int8, 127), (torch.float8_e4m3fn, 448)):
        triton_eight_bits.multiply(empty(192, 8192), eight_bits[0].view(dtype), eight_bits[1], largest)
    triton_products.multiply(empty(8192, 2048), empty(64, 2048, 2048), None, empty(64, dtype=torch.int32))
    bounds, pool = empty(512, dtype=torch.long), empty(4096, 8, 128)
    triton_attention.attend(empty(512, 32, 128), pool, pool, bounds, bounds, 0.1)
    for heads, size in ((8, 256), (2, 512)):  # DiffusionGemma's
        pool = empty(4096, heads, size)
        triton_attention.attend(empty(512, 16, size), pool, pool, bounds, bounds, 1.0)
    triton_tempering.temper(empty(256, 262_144), 30.0, 0.8, empty(256, dtype=torch.float32))
    launch_stored_experts()


def launch_stored_experts():
    def plane(columns, dtype=torch.uint8):
        return empty(128, 1408, columns, dtype=dtype)

    halves = plane(88, torch.float16)
    for planes, bits, is_float in [
        ((plane(1408), plane(352), halves, halves, None), 5, False),
        ((plane(1408), None, plane(176), None, plane(1, torch.float32)), 4, True),
        ((plane(2816), None, plane(1, torch.bfloat16), None, None), 8, True),
    ]:
        triton_stored.multiply(empty(8192, 2816), planes, bits, is_float, empty(128, dtype=torch.int32))


if __name__ == "__main__":
    with (
        patch.object(triton_products, "_product", Compiler(triton_products._product)),
        patch.object(triton_products, "_widen_all", Compiler(triton_products._widen_all)),
        patch.object(triton_products, "_add_up", Compiler(triton_products._add_up)),
        patch.object(triton_eight_bits, "_round_rows", Compiler(triton_eight_bits._round_rows)),
        patch.object(triton_eight_bits, "_scale_sums", Compiler(triton_eight_bits._scale_sums)),
        patch.object(triton_attention, "_attend", Compiler(triton_attention._attend)),
        patch.object(triton_stored, "_product", Compiler(triton_stored._product)),
        patch.multiple(
            triton_tempering, **{name: Compiler(getattr(triton_tempering, name)) for name in SAMPLER}
        ),
    ):
        launch_the_largest_tiles()
    print(max(shared_bytes))
