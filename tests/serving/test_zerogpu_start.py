"""What ZeroGPU cannot honour stops the start."""

import pytest

from playground.errors import PlaygroundError
from playground.serving.executors.zerogpu import ZeroGpuService
from playground.serving.executors.zerogpu.pool import PreloadedPool
from playground.serving.options import ServeOptions
from playground.settings.loading import LoadOptions
from tests.support.oracle import ORACLE


@pytest.mark.parametrize("name", ["allow_any_model", "cooldown"])
def test_an_option_without_effect_is_refused(name):
    with pytest.raises(PlaygroundError, match=f"{name} can have no effect"):
        ZeroGpuService(ServeOptions(_env_file=None, **{name: "1"}))


@pytest.mark.parametrize(("model", "scheme"), [("model.gguf", "none"), (str(ORACLE / "llada"), "q8_0")])
def test_gguf_is_refused(model, scheme):
    with pytest.raises(PlaygroundError, match="cannot run as GGUF here"):
        PreloadedPool().preload(model, LoadOptions(quantization=scheme))


def test_the_models_must_fit_together():
    pool, options = PreloadedPool(600_000), LoadOptions(device="cpu")
    pool.preload(str(ORACLE / "llada"), options)
    with pytest.raises(PlaygroundError, match=r"dream needs \d+ kB, and there is room for"):
        pool.preload(str(ORACLE / "dream"), options)
