"""A loaded model does not depend on its files."""

import shutil
import sys
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

import playground
from playground.models.unmapping import unmap
from tests.support.oracle import ORACLE
from tests.support.pipelines import folder

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def as_pickle(model):
    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()


@linux_only
@pytest.mark.parametrize(
    ("name", "quantization", "change"),
    [
        ("llada", "none", None),
        ("llada", "int8", None),
        ("llada-moe", "none", None),
        ("modernbert", "none", as_pickle),
        ("sd", "none", None),
    ],
)
def test_overwriting_the_files_changes_nothing(tmp_path, name, quantization, change):
    model = shutil.copytree(folder(name) if name == "sd" else ORACLE / name, tmp_path / name)
    if change:
        change(model)
    with playground.load(model, device="cpu", dtype="float32", quantization=quantization) as engine:

        def result():
            last = engine.generate("a cat", steps=2, seed=1, **{} if name == "sd" else {"length": 8}).frames[
                -1
            ]
            return last.cells, last.delta.pictures

        before = result()
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()
        for file in [*model.rglob("*.safetensors"), *model.rglob("*.bin")]:
            file.write_bytes(bytes(file.stat().st_size))
        assert result() == before


@linux_only
def test_a_copy_replaces_the_pages_of_its_file_and_keeps_ties(tmp_path):
    path, weight = tmp_path / "model.safetensors", torch.rand(2048, 2048)
    save_file({"weight": weight}, path)
    mapped = load_file(path)["weight"]
    model = torch.nn.ParameterList([torch.nn.Parameter(mapped), torch.nn.Parameter(mapped)])
    assert torch.equal(mapped, weight)  # which brings every page in
    unmap(model)
    [resident] = [area.rss for area in psutil.Process().memory_maps() if area.path == str(path)]
    assert resident < weight.nbytes / 4
    assert model[0].data_ptr() == model[1].data_ptr() != mapped.data_ptr()
    assert torch.equal(model[0], weight)
