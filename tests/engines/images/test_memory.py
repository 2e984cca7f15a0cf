"""A quantized pipeline is never held at full size on the way."""

import weakref

import pytest

import playground
from playground.models.weights import Pending
from playground.quantization import layers
from tests.support.adapters import image_adapter
from tests.support.pipelines import folder, plain
from tests.support.single_files import as_one_file, beside_its_configs


@pytest.mark.parametrize("form", ["folder", "adapted", "single file"])
def test_each_matrix_is_let_go_before_the_next_is_read(monkeypatch, tmp_path, form):
    read, alive = [], []
    stock_read, stock_convert = Pending.__getitem__, layers.make_matrix

    def noting(pending, index):
        tensor = stock_read(pending, index)
        if tensor.ndim == 2 and not tensor.is_meta:
            read.append(weakref.ref(tensor.untyped_storage()))
        return tensor

    def counting(*arguments):
        alive.append(len({storage().data_ptr() for storage in read if storage() is not None}))
        return stock_convert(*arguments)

    monkeypatch.setattr(Pending, "__getitem__", noting)
    monkeypatch.setattr(layers, "make_matrix", counting)
    model = (
        beside_its_configs(tmp_path, "flux", as_one_file("flux")) if form == "single file" else folder("flux")
    )
    adapter = [image_adapter(tmp_path / "ink.safetensors", plain("flux"))] if form == "adapted" else []
    playground.load(model, device="cpu", quantization="int4", adapter=adapter)
    embeddings = 4  # which are not quantized
    assert len(alive) > 40 and 1 <= max(alive) <= embeddings + 2
