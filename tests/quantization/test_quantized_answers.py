"""Quantized, a trained model still picks the tokens that it picks in float32."""

import random

import pytest
import torch
from torch.nn.functional import linear

import playground
from playground.quantization import cpu_kernels, weight_only
from playground.sampling.denoiser import Query
from tests.support.servers import MODERNBERT, ROOT

pytestmark = pytest.mark.slow

PARAGRAPHS = (ROOT / "tests" / "data" / "prose.txt").read_text(encoding="utf-8").split("\n\n")


@pytest.fixture(scope="module")
def queries(modernbert):
    """Each paragraph four times, with 30% of its tokens masked."""
    vocabulary, generator, queries = modernbert._vocabulary, random.Random(0), []
    for paragraph in PARAGRAPHS * 4:
        tokens = [*vocabulary.opening, *vocabulary.encode(paragraph.strip()), *vocabulary.closing]
        rows = sorted(generator.sample(range(1, len(tokens) - 1), round(0.3 * len(tokens))))
        masked = [modernbert._ids.mask if row in rows else token for row, token in enumerate(tokens)]
        queries.append(Query(masked, rows, range(len(tokens))))
    return queries


@pytest.fixture(scope="module")
def float32_picks(modernbert, queries):
    return picks(modernbert, queries)


@torch.inference_mode()
def picks(engine, queries):
    logits = torch.cat([engine._denoiser.predict([query])[0] for query in queries])
    assert logits.isfinite().all()
    return logits.argmax(-1)


@pytest.mark.parametrize(
    ("scheme", "dtype", "agreement", "size"),
    [("int8", "float32", 0.96, 0.45), ("int8", "float16", 0.96, 0.35), ("int4", "float32", 0.88, 0.38)],
)
def test_on_a_cpu(modernbert, queries, float32_picks, scheme, dtype, agreement, size):
    with playground.load(MODERNBERT, device="cpu", quantization=scheme, dtype=dtype) as engine:
        assert (picks(engine, queries) == float32_picks).float().mean() > agreement
        assert engine.info.bytes_held < size * modernbert.info.bytes_held


def linear_as_on_a_card(inputs, weight, bias=None):
    """Adds up in float32 and rounds the result. A CPU's own float16 product is several times slower."""
    return linear(inputs.float(), weight.float(), bias if bias is None else bias.float()).to(inputs.dtype)


@pytest.mark.parametrize(
    ("scheme", "dtype", "agreement"), [("int8", "float16", 0.96), ("int4", "float32", 0.88)]
)
def test_held_as_on_a_card(queries, float32_picks, monkeypatch, scheme, dtype, agreement):
    monkeypatch.setattr(torch.nn.functional, "linear", linear_as_on_a_card)
    for probe in ("weights_kernel", "rows_kernel"):
        monkeypatch.setattr(cpu_kernels, probe, lambda: None)
    with playground.load(MODERNBERT, device="cpu", quantization=scheme, dtype=dtype) as engine:
        assert (picks(engine, queries) == float32_picks).float().mean() > agreement


def test_with_inputs_rounded_as_in_a_long_pass_on_a_card(queries, float32_picks, monkeypatch):
    """Triton's interpreter would take hours, and another test holds the kernels to this rounding."""

    def in_eight_bits(inputs, codes, scales, _):
        steps = inputs.abs().amax(1, keepdim=True) / 127
        return linear((inputs / steps).round(), codes.float()) * steps * scales

    monkeypatch.setattr(weight_only, "_in_torch", in_eight_bits)
    monkeypatch.setattr(cpu_kernels, "weights_kernel", lambda: None)
    with playground.load(MODERNBERT, device="cpu", quantization="int8") as engine:
        assert (picks(engine, queries) == float32_picks).float().mean() > 0.96
