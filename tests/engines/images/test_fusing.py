"""Compiled blocks, traced as on a card. Here the traced graphs run on torch's plain operators."""

from functools import partial

import pytest
import torch

import playground
from playground.engines.images import fusing
from tests.support.pipelines import engine, folder, pixels, same

pytestmark = pytest.mark.slow

QUICK = {"steps": 2, "seed": 0, "width": 32, "height": 48}


def fused(name, backend):
    model = playground.load(folder(name), device="cpu")
    model.resolver.defaults.update(width=80, height=112)  # FLUX's own size would take minutes
    fusing.fuse(model, partial(fusing._COMPILER, backend=backend, fullgraph=True))
    return model


@pytest.mark.parametrize(("name", "kinds_of_block"), [("sdxl", 1), ("flux", 2), ("klein", 2)])
def test_each_kind_of_block_is_one_graph_for_every_size(name, kinds_of_block):
    graphs = []
    model = fused(name, lambda graph, _: graphs.append(graph) or graph)
    assert (model.info.step_path, model.info.notice, len(graphs)) == ("fused blocks", None, kinds_of_block)
    trace = model.generate("a cat", **QUICK)
    assert abs(pixels(trace.images) - pixels(engine(name).generate("a cat", **QUICK).images)).max() <= 1
    assert same(model.fork(trace, 1).images, trace.images)
    assert len(graphs) == kinds_of_block


def scrambled(graph, _):
    return lambda *inputs: [part.flip(-1) if torch.is_tensor(part) else part for part in graph(*inputs)]


@pytest.mark.parametrize(
    ("backend", "cause"), [(scrambled, "prediction differs"), (lambda *_: 1 / 0, "raised")]
)
def test_a_wrong_or_failed_compilation_is_undone_and_named(backend, cause):
    model = fused("sdxl", backend)
    assert model.info.step_path == "eager"
    assert "fused blocks failed" in model.info.notice and cause in model.info.notice
    assert same(model.generate("a", **QUICK).images, engine("sdxl").generate("a", **QUICK).images)


def test_a_later_failure_does_not_cost_the_picture():
    works = [True]
    model = fused("klein", lambda graph, _: graph if works else 1 / 0)
    works.clear()
    pair = QUICK | {"n": 2}  # a batch of one is compiled apart
    assert same(model.generate("a", **pair).images, engine("klein").generate("a", **pair).images)
