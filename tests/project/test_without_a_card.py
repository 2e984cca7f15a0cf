"""What only a card can run is at least known to compile and to be found."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.servers import ROOT

pytestmark = pytest.mark.slow

_LEAST_SHARED_MEMORY = 99 * 1024  # of the cards that Triton is used on


def output_of(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_kernels_compile_for_a_consumer_card_and_fit_its_shared_memory():
    pytest.importorskip("triton")
    assert 0 < int(output_of("-m", "tests.support.compile_kernels", "89")) <= _LEAST_SHARED_MEMORY


def test_every_gpu_test_is_collected_without_gradio_or_a_browser():
    files = [path for path in ROOT.glob("tests/**/test_*.py") if re.search(rb"mark[.]gpu", path.read_bytes())]
    assert len(files) >= 6
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['gradio', 'fastapi', 'playwright', 'openai']));"
        "import pytest; sys.exit(pytest.main(sys.argv[1:]))"
    )
    assert "tests collected" in output_of("-c", code, "--collect-only", "-q", "-m", "gpu", *files)


def test_the_card_report_runs_from_end_to_end(tmp_path):
    output_of("-m", "benchmarks.card_report", "--rehearse", "--out", tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    for line in ("| int4 |", "| Ours, `none`", "| SDXL", "| FLUX.2 klein", "All ran"):
        assert line in report
