"""The Triton kernels against float64: on a card, or else in Triton's interpreter on the CPU."""

from functools import cache, partial

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import playground
from playground import quantization
from playground.devices import triton_support
from playground.engines.masked.static import attention
from playground.models.catalogue import FALLBACK
from playground.quantization import schemes, weight_only
from playground.quantization.weight_only import WeightOnlyMatrix, WholeExperts
from tests.support.oracle import ORACLE

pytest.importorskip("triton")

CPU = torch.device("cpu")
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


@pytest.fixture(params=["interpreter", pytest.param("card", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "card":
        if reason := triton_support.why_no_triton(card := torch.device("cuda", 0)):
            pytest.skip(reason)
        return card
    if torch.cuda.is_available():
        pytest.skip("the card runs them")
    return CPU


@pytest.fixture
def kernel(device, monkeypatch):
    """Calls a function so that it takes the Triton kernel."""

    def call(function, *arguments):
        with monkeypatch.context() as patch:
            for module in (weight_only, attention):
                patch.setattr(module, "triton_works", lambda device: True)
            for trial in ("_kernel_failure", "_long_pass_failure"):  # so that nothing falls back
                patch.setattr(weight_only, trial, lambda *_: None)
            return function(*(a.to(device) if torch.is_tensor(a) else a for a in arguments)).cpu()

    return call


def dtypes(device):
    return [dtype for dtype in TOLERANCES if device != CPU or dtype != torch.bfloat16]  # numpy has none


def error(result, exact):
    return float((result.double() - exact).norm() / exact.norm())


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def offered(scheme, device):
    if device != CPU and scheme not in quantization.offered(device):
        pytest.skip(f"the card has no {scheme}")


@pytest.mark.parametrize("scheme", ["int8", "fp8", "int4"])
@pytest.mark.parametrize(
    ("rows", "outputs", "inputs"), [(1, 70, 200), (33, 64, 1280), (200, 130, 48), (1030, 40, 300)]
)
def test_a_product_equals_that_of_the_widened_weights(device, kernel, scheme, rows, outputs, inputs):
    offered(scheme, device)
    matrix, values = WeightOnlyMatrix(normal(outputs, inputs), scheme, CPU), normal(rows, inputs)
    exact = matrix(values.double())
    for dtype in dtypes(device):
        assert error(kernel(matrix.to(device), values.to(dtype)), exact) < TOLERANCES[dtype]


@pytest.mark.parametrize("device", [pytest.param("card", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("scheme", ["int8", "fp8", "int4"])
def test_every_tile_is_right_at_a_real_models_width(device, scheme):
    offered(scheme, device)
    weight, values = normal(4096, 8192).to(device), normal(1100, 8192).to(device, torch.bfloat16)
    matrix = WeightOnlyMatrix(weight, scheme, device)
    stored = weight_only._typed(matrix.codes, matrix.scale_bits, scheme)
    exact = weight_only._in_torch(values.float(), *stored, None).double()
    for rows in (32, 96, 192, 520, 1100):
        product = weight_only._on_triton(values[:rows], *stored, None)
        assert error(product, exact[:rows]) < TOLERANCES[torch.bfloat16]
    whole = values.double() @ weight.double().T
    assert error(matrix(values), whole) < {"int8": 0.02, "fp8": 0.05, "int4": 0.1}[scheme]
    assert not matrix.kernel_failure(torch.bfloat16)


@pytest.mark.parametrize(("scheme", "tolerance"), [("int8", 0.012), ("fp8", 0.05)])
def test_a_long_pass_rounds_each_row_to_eight_bits_alone(device, kernel, scheme, tolerance):
    offered(scheme, device)
    if (scheme, device) == ("fp8", CPU):
        pytest.skip("Triton's interpreter loses a carry as it rounds to fp8: 31.5 becomes 16")
    matrix, values = WeightOnlyMatrix(normal(64, 2080), scheme, CPU), normal(129, 2080)
    values[3], values[5] = 0, values[5] * 100
    exact, others = matrix(values.double()), slice(6, None)
    for dtype in dtypes(device):
        product = kernel(matrix.to(device), values.to(dtype))
        assert product.dtype == dtype and not product[3].any()
        assert 0.004 < error(product[others], exact[others]) < tolerance
        assert error(product[5], exact[5]) < 1.5 * tolerance


def test_a_long_pass_is_trusted_only_if_it_agrees_with_torch(device, monkeypatch):
    failure = partial(weight_only._long_pass_failure.__wrapped__, device, dtypes(device)[-1], "int8")
    assert failure() is None
    monkeypatch.setattr(
        weight_only, "_in_eight_bits", lambda *given: -weight_only._in_torch(*given[:3], None)
    )
    assert "The kernel for long passes in int8 failed" in failure()


@pytest.mark.parametrize("scheme", ["none", "int8", "fp8", "int4"])
def test_a_kernel_is_trusted_only_if_it_agrees_with_torch(device, scheme, monkeypatch):
    if scheme != "none":
        offered(scheme, device)
    failure = partial(weight_only._kernel_failure.__wrapped__, device, dtypes(device)[-1], scheme)
    assert failure() is None
    for wrong in (lambda *stored: weight_only._in_torch(*stored).roll(1, 1), lambda *_: 1 / 0):
        monkeypatch.setattr(weight_only, "_on_triton", wrong)
        assert f"The kernel for quantization {scheme} failed" in failure()
    assert failure().endswith("division by zero.")


def test_a_failed_kernel_is_named_in_the_models_notice(monkeypatch):
    monkeypatch.setattr(schemes, "_rotates", lambda *_: False)  # so that the CPU holds a card's form
    monkeypatch.setattr(weight_only, "triton_works", lambda _: True)
    monkeypatch.setattr(weight_only, "_on_triton", lambda *_: 1 / 0)
    monkeypatch.setattr(weight_only, "_kernel_failure", weight_only._kernel_failure.__wrapped__)
    engine = playground.load(ORACLE / "llada", device="cpu", quantization="int8")
    assert engine.info.notice.count("The kernel for quantization int8 failed") == 1
    assert engine.generate("Hi", length=2).finish_reason


@pytest.mark.parametrize("scheme", ["none", "int8", "int4"])
def test_each_row_meets_its_own_expert(device, kernel, scheme):
    weight, values, ends = normal(6, 40, 96), normal(90, 96), torch.tensor([0, 3, 3, 73, 90, 90]).int()
    experts = (
        WholeExperts(torch.nn.Parameter(weight, requires_grad=False))
        if scheme == "none"
        else WeightOnlyMatrix(weight, scheme, CPU)
    )
    owners = torch.searchsorted(ends, torch.arange(90), right=True)
    unquantized = torch.einsum("ri,roi->ro", values.double(), weight[owners].double())
    plain = experts(values, ends).double()
    assert error(plain, unquantized) < {"none": 1e-5, "int8": 0.01, "int4": 0.1}[scheme]
    assert error(kernel(experts.to(device), values, ends), plain) < 1e-5


@pytest.mark.parametrize(("repeats", "heads", "key_heads", "size"), [(1, 4, 2, 24), (7, 1, 1, 128)])
def test_each_token_attends_to_its_own_stretch(device, kernel, repeats, heads, key_heads, size):
    stretches = [(300, 400)] * 5 + [(300, 470)] * 5 + [(1, 90)] * 20 + [(p, p + 9) for p in range(100, 107)]
    first, end = torch.tensor(stretches * repeats + [(0, 0)] * 3).T.contiguous()
    query, (keys, values) = normal(len(first), heads, size), normal(2, 480, key_heads, size)
    seen = (first[:, None] <= torch.arange(480)) & (torch.arange(480) < end[:, None])
    wide_keys, wide_values = (
        part.double().repeat_interleave(heads // key_heads, 1) for part in (keys, values)
    )
    scores = torch.einsum("thc,shc->hts", query.double(), wide_keys).masked_fill(~seen, -torch.inf) * 0.2
    exact = torch.einsum("hts,shc->thc", scores.softmax(-1), wide_values)[:-3]
    keys[~seen.any(0)] = values[~seen.any(0)] = torch.nan  # as an earlier run may have left them
    attend = torch.ops.playground.attend_to_slots
    assert error(attend(query, keys, values, first, end, 0.2, 480)[:-3], exact) < 1e-5
    for dtype in dtypes(device):
        attended = kernel(attend, query.to(dtype), keys.to(dtype), values.to(dtype), first, end, 0.2, 480)
        assert error(attended[:-3], exact) < TOLERANCES[dtype]
        assert attended[-3:].eq(0).all()


@pytest.mark.parametrize("device", ["interpreter"], indirect=True)
@pytest.mark.parametrize(("scheme", "tolerance"), [("int8", 0.02), ("fp8", 0.04), ("int4", 0.12)])
def test_trained_weights_and_their_largest_activations_stay_finite_in_float16(kernel, scheme, tolerance):
    weight, inputs = harshest_layer()
    product = kernel(WeightOnlyMatrix(weight.half(), scheme, CPU), inputs.half())
    assert error(product, inputs.double() @ weight.double().T) < tolerance
    assert error(WeightOnlyMatrix(weight.half(), scheme, CPU)(inputs.half()), product.double()) < 0.005


@cache
def harshest_layer():
    """The layer of ModernBERT-base that meets the largest input, with that input."""
    model, met = AutoModel.from_pretrained(FALLBACK.name), []
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda layer, inputs: met.append((layer.weight, inputs[0][0])))
    with torch.no_grad():
        model(
            **AutoTokenizer.from_pretrained(FALLBACK.name)(
                "The capital of France is [MASK].", return_tensors="pt"
            )
        )
    weight, inputs = max(met, key=lambda pair: pair[1].abs().max())
    assert inputs.abs().max() > 1000
    return weight.detach(), inputs
