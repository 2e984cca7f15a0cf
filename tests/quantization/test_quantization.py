import pytest
import torch

import playground
from playground import PlaygroundError, quantization
from playground.quantization import cpu_kernels, layers, loading, schemes
from playground.quantization.weight_only import WeightOnlyMatrix
from playground.settings.loading import LoadOptions
from tests.support.loaders import loader_for
from tests.support.oracle import ORACLE, error_of, tiny

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "folder", ["llada", "dream", "llada-moe", "llada2-moe", "a2d-qwen3-mdlm", "modernbert"]
)
def test_fewer_bits_hold_fewer_bytes_as_predicted_and_cost_more(folder):
    sizes, errors = [], []
    for scheme in ("none", "int8", "int4"):
        loader = loader_for(str(ORACLE / folder), LoadOptions(device="cpu", quantization=scheme))
        engine = loader.load()
        assert engine.info.bytes_held == pytest.approx(loader.bytes_needed, rel=0.1)
        stock = [name for name, _, _ in layers.convertible(engine._denoiser._model) if ".matrix" not in name]
        assert [name for name in stock if not name.endswith(".linear")] == []
        sizes.append(engine.info.bytes_held)
        errors.append(error_of(engine, folder))
    assert sizes[0] > 1.8 * sizes[1] > 1.8 * sizes[2]
    assert errors[0] < 1e-4 < errors[1] < errors[2] < 0.7
    assert errors[1] < 0.15


def test_each_weight_is_quantized_before_the_next_is_read(monkeypatch):
    most_whole, convert = [], loading._Convert.convert

    def watched(self, tensors, **context):
        names = self._quantizer.shapes
        read = [p for name, p in context["model"].named_parameters() if name in names and not p.is_meta]
        most_whole.append(sum(p.untyped_storage().nbytes() for p in read) / max(len(read), 1))
        return convert(self, tensors, **context)

    monkeypatch.setattr(loading._Convert, "convert", watched)
    playground.load(ORACLE / "llada-moe", device="cpu", quantization="int8")
    assert len(most_whole) == 2 * 6
    assert max(most_whole) == 4


@pytest.mark.parametrize(("scheme", "tolerance"), [("int8", 0.02), ("fp8", 0.05), ("int4", 0.12)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_forms_that_a_card_uses_multiply_correctly(scheme, tolerance, dtype):
    generator = torch.Generator().manual_seed(0)
    weight, inputs = torch.randn(64, 192, generator=generator), torch.randn(1, 5, 192, generator=generator)
    matrix = WeightOnlyMatrix(weight.to(dtype), scheme, CPU)
    with torch.inference_mode():
        product = matrix(inputs.to(dtype))
    assert 0 < (product - inputs @ weight.T).norm() / (inputs @ weight.T).norm() < tolerance
    assert matrix.bytes_held == pytest.approx(weight.numel() * schemes.BYTES_PER_WEIGHT[scheme], rel=0.05)


@pytest.mark.parametrize(("scheme", "tolerance"), [("none", 1e-4), ("int8", 0.15), ("int4", 0.7)])
def test_a_cpu_without_the_kernels_falls_back(monkeypatch, scheme, tolerance):
    whole = tiny("llada").info.bytes_held
    for probe in ("packing_works", "weights_kernel", "rows_kernel"):
        monkeypatch.setattr(cpu_kernels, probe, lambda: None)
    engine = playground.load(ORACLE / "llada", device="cpu", quantization=scheme)
    assert error_of(engine, "llada") < tolerance
    assert (engine.info.bytes_held < whole / 2) == (scheme != "none")


def test_a_failure_to_quantize_is_an_error(monkeypatch):
    monkeypatch.setattr(layers, "make_matrix", lambda *_: 1 / 0)
    with pytest.raises(PlaygroundError, match="could not be held as int4"):
        playground.load(ORACLE / "llada", device="cpu", quantization="int4")


def test_only_what_the_device_can_run_is_offered(monkeypatch):
    with pytest.raises(PlaygroundError, match="one of none, int8, int4 on cpu; got 'fp8'"):
        playground.load(ORACLE / "llada", device="cpu", quantization="fp8")
    for capability, has_fp8 in [((8, 0), False), ((8, 9), True)]:
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device, known=capability: known)
        assert ("fp8" in quantization.offered(torch.device("cuda"))) == has_fp8


def test_a_model_that_cannot_fit_is_told_the_quantization_that_would():
    loader = loader_for(str(ORACLE / "llada-moe"), LoadOptions(device="cpu"))
    with pytest.raises(PlaygroundError, match=r"would fit with quantization int4 \("):
        loader.check_fits(loader.bytes_as("int4"))
