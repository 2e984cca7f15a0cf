"""What the playground changes in the process, and when."""

import os
import platform
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from playground.process import REFUSAL

PREPARE = "import playground.process; playground.process.prepare_for_models()"
SET_BY_US = ("USE_HUB_KERNELS", "MALLOC_ARENA_MAX", "GOMP_SPINCOUNT", "OMP_WAIT_POLICY")
FETCH = """
try:
    print(kernels.get_kernel("kernels-community/relu"))
except ImportError as error:
    print(error)
"""


def python(code, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in SET_BY_US} | variables
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True
    )


def printed(code, **variables):
    return python(code, **variables).stdout.strip()


def test_importing_sets_no_variable_and_installs_no_hook():
    code = """
import os, sys
before = dict(os.environ), list(sys.meta_path)
from playground import *
import playground.engines
print(before[0] == os.environ, [hook for hook in sys.meta_path if "playground" in type(hook).__module__])
"""
    assert printed(code) == "True []"


@pytest.mark.parametrize(
    ("start", "variables", "expected"),
    [
        (f"{PREPARE}; import kernels", {}, REFUSAL),
        (f"import kernels; {PREPARE}", {}, REFUSAL),
        (f"{PREPARE}; import kernels", {"USE_HUB_KERNELS": "YES"}, "fetched"),
        ("import playground, kernels", {}, "fetched"),
    ],
)
def test_fetching_is_refused_whatever_is_imported_first(tmp_path, start, variables, expected):
    (tmp_path / "kernels.py").write_text("get_kernel = get_locked_kernel = lambda name: 'fetched'")
    assert printed(start + FETCH, PYTHONPATH=f"{tmp_path}{os.pathsep}.", **variables) == expected


def test_a_missing_package_is_still_missing():
    code = f"""
import sys, importlib.util
{PREPARE}
sys.path.clear()
print(importlib.util.find_spec("kernels"))
"""
    assert printed(code) == "None"


@pytest.mark.slow
@pytest.mark.skipif(not (find_spec("kernels") and find_spec("bitsandbytes")), reason="they are not installed")
def test_the_real_libraries_ask_the_hub_for_nothing(hub, tmp_path):
    """bitsandbytes would, as diffusers imports it on a CPU with AVX512-BF16, and at first use on macOS."""
    code = f"""
{PREPARE}
import playground.engines.images.loader, bitsandbytes, kernels
{FETCH}
try:
    kernels.LayerRepository("kernels-community/relu", layer_name="ReLU", version=1).load()
except ImportError as error:
    print(error)
"""
    assert printed(code, HF_ENDPOINT=hub.url, HF_HOME=str(tmp_path)).splitlines() == [REFUSAL] * 2
    assert hub.requests == []


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc gives threads these heaps.")
def test_threads_share_one_heap_unless_the_user_says_otherwise():
    code = """
import ctypes, threading
from playground.serving.options import ServeOptions
from playground.serving.service import Service

service = Service(ServeOptions())
thread = threading.Thread(target=bytearray, args=(100_000,))
thread.start()
thread.join()
ctypes.CDLL(None).malloc_stats()
service.close()
"""
    assert python(code).stderr.count("Arena ") == 1
    assert python(code, MALLOC_ARENA_MAX="2").stderr.count("Arena ") == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere torch does not use libgomp.")
@pytest.mark.parametrize(
    ("variables", "spins"),
    [({}, "2000"), ({"GOMP_SPINCOUNT": "77"}, "77"), ({"OMP_WAIT_POLICY": "PASSIVE"}, "0")],
)
def test_after_a_load_threads_spin_briefly_unless_the_user_says_otherwise(variables, spins):
    report = python("import playground; playground.load('sudoku')", OMP_DISPLAY_ENV="VERBOSE", **variables)
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", report.stderr)) == {spins}
