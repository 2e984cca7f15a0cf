"""The `gpu` tests and the CUDA benchmarks, as one report to send in: python -m benchmarks.card_report

It runs offline, on random weights, and needs neither Gradio nor a browser.
"""

import argparse
import os
import platform
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import monotonic

import torch

ROOT = Path(__file__).parent.parent
LIBRARIES = ("torch", "triton", "transformers", "diffusers")
BENCHMARKS = {  # each with the flag that makes it small
    "Masked models": ("benchmarks.cuda", "--shape=tiny"),
    "DiffusionGemma": ("benchmarks.gemma", "--narrow"),
    "Pictures": ("benchmarks.pictures", "--narrow"),
}
_MEMORY_A_WORKER = 2e9  # each has a CUDA context of its own


def output_of(*arguments: str | Path, **variables: str) -> tuple[bool, str]:
    """Whether Python succeeded with these arguments, and what it printed, which is also shown."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"} | variables
    command, lines = [sys.executable, *arguments], []
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) as child:
        for line in child.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    return child.returncode == 0, "".join(lines).strip()


def machine() -> str:
    cards = [torch.cuda.get_device_properties(card) for card in range(torch.cuda.device_count())]
    lines = [
        f"{c.name}, {c.total_memory / 1e9:.0f} GB, compute capability {c.major}.{c.minor}" for c in cards
    ]
    lines.append(f"{platform.system()} on {os.cpu_count()} cores, Python {platform.python_version()}")
    for library in LIBRARIES:
        try:
            lines.append(f"{library} {version(library)}")
        except PackageNotFoundError:
            lines.append(f"no {library}")
    return "\n".join(f"- {line}" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("card-report.md"))
    parser.add_argument("--rehearse", action="store_true", help="on tiny models, and with no need of a card")
    arguments, has_card = parser.parse_args(), torch.cuda.is_available()
    report, rehearses, began = arguments.out, arguments.rehearse, monotonic()
    if not (has_card or rehearses):
        sys.exit("torch finds no CUDA card. Run: python app.py doctor")
    report.write_text(text := f"# Card report\n\n{machine()}\n", encoding="utf-8")

    room = int(torch.cuda.get_device_properties(0).total_memory // _MEMORY_A_WORKER) if has_card else 1
    workers = max(1, min(os.cpu_count() or 1, room, 14))
    # Named one by one, since the other files cannot even be collected without Gradio.
    files = sorted(
        p.relative_to(ROOT) for p in ROOT.glob("tests/**/test_*.py") if b"mark.gpu" in p.read_bytes()
    )
    plugins = "-p xdist -p hypothesispytest"
    options = f"{plugins} -m gpu -q -rfs --tb=short --disable-warnings -n{workers} --dist=worksteal".split()
    ones = ("OMP_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    passed, tests = output_of("-m", "pytest", *options, *files, **dict.fromkeys(ones, "1"))
    report.write_text(text := f"{text}\n## Tests\n\n```\n{tests}\n```\n", encoding="utf-8")

    for title, (module, small) in BENCHMARKS.items():
        measured, figures = output_of("-m", module, *[small] * rehearses)
        report.write_text(text := f"{text}\n## {title}\n\n{figures}\n", encoding="utf-8")
        passed &= measured
    ending = f"{'All ran' if passed else 'Something failed'}, in {monotonic() - began:.0f} seconds."
    report.write_text(f"{text}\n{ending}\n", encoding="utf-8")
    print(f"\n{ending} The report is in {report}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
