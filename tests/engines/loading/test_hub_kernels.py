"""No library in the process gets code from the hub."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from playground.engines.loading.hub_kernels import REFUSAL

FETCH = """
try:
    print(kernels.get_kernel("kernels-community/relu"))
except ImportError as error:
    print(error)
"""


def printed(code, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "USE_HUB_KERNELS"}
    return subprocess.check_output([sys.executable, "-c", code], env=inherited | variables, text=True).strip()


@pytest.mark.parametrize(
    ("imports", "variables", "expected"),
    [
        ("playground.engines, kernels", {}, REFUSAL),
        ("kernels, playground.engines", {}, REFUSAL),
        ("playground.engines, kernels", {"USE_HUB_KERNELS": "YES"}, "fetched"),
    ],
)
def test_fetching_is_refused_whatever_is_imported_first(tmp_path, imports, variables, expected):
    (tmp_path / "kernels.py").write_text("get_kernel = get_locked_kernel = lambda name: 'fetched'")
    assert printed(f"import {imports}{FETCH}", PYTHONPATH=str(tmp_path), **variables) == expected


def test_a_missing_package_is_still_missing():
    code = """
import sys, importlib.util, playground.engines
sys.path.clear()
print(importlib.util.find_spec("kernels"))
"""
    assert printed(code) == "None"


@pytest.mark.slow
@pytest.mark.skipif(not (find_spec("kernels") and find_spec("bitsandbytes")), reason="they are not installed")
def test_the_real_libraries_ask_the_hub_for_nothing(hub, tmp_path):
    """bitsandbytes would, as diffusers imports it on a CPU with AVX512-BF16, and at first use on macOS."""
    code = f"""
import playground.engines.images.loader, bitsandbytes, kernels
{FETCH}
try:
    kernels.LayerRepository("kernels-community/relu", layer_name="ReLU", version=1).load()
except ImportError as error:
    print(error)
"""
    assert printed(code, HF_ENDPOINT=hub.url, HF_HOME=str(tmp_path)).splitlines() == [REFUSAL] * 2
    assert hub.requests == []
