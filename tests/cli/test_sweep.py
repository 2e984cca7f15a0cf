"""The sweep command."""

import csv
import signal
import subprocess
import sys

import pytest

from tests.support.cli import run_cli
from tests.support.oracle import ORACLE
from tests.support.servers import ROOT

LLADA = ORACLE / "llada"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_the_command_shows_progress_and_saves_what_is_finished_on_ctrl_c(tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(f"Boat {number}" for number in range(300)))
    flags = ["--prompts", "prompts.txt", "--vary", "block-length=4,8", "--model", LLADA, "--length", "16"]
    command = [sys.executable, ROOT / "app.py", "sweep", *flags, "--no-early-stop"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert any(line.startswith("Run 5 of 900") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        table, log = process.communicate()
    assert process.returncode == 130
    assert "Agreement with the exact run" in table
    assert "Saved sweep.csv, sweep.html" in log
    with (tmp_path / "sweep.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert 2 <= len(rows) < 600
    assert [(row["block_length"], row["forward_passes"]) for row in rows[:2]] == [("4", "16"), ("8", "16")]


@pytest.mark.slow
def test_the_same_command_resumes_a_sweep_that_was_killed(tmp_path):
    (tmp_path / "sums.csv").write_text("Sum,Total\n" + "".join(f"{n}+1,{n + 1}\n" for n in range(900)))
    (tmp_path / "ask.txt").write_text("Q: {Sum}\nA:\n")
    flags = ["--prompts", "sums.csv", "--columns", "expected=Total", "--template-file", "ask.txt"]
    flags += ["--limit", "200", "--model", LLADA, "--length", "8", "--out", "out.csv"]
    command = [sys.executable, ROOT / "app.py", "sweep", *flags]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Run 21 of 200") for line in process.stderr)
        process.kill()
    again = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Resumed: " in again.stderr
    assert "Run 20 of" not in again.stderr
    assert "95% interval" in again.stdout
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["prompt"] for row in csv.DictReader(file)] == [f"Q: {n}+1\nA:" for n in range(200)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ask.txt", "out.csv", "sums.csv"]


def test_both_commands_take_constraints_whose_values_hold_commas(tmp_path):
    model, out = ["--model", LLADA, "--length", "12"], tmp_path / "out.csv"
    assert run_cli("text", "Hi", *model, "--choices", "a, b", "--choices", "c, d").stdout in (
        "a, b\n",
        "c, d\n",
    )
    run_cli("sweep", "Hi", *model, "--vary", "regex=a{2,2},[,]b", "--out", out)
    with out.open(encoding="utf-8-sig", newline="") as file:
        assert [(row["text"], row["quality"]) for row in csv.DictReader(file)] == [
            ("aa", "1.0"),
            (",b", "1.0"),
        ]


def test_finished_runs_are_kept_while_others_fail(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for _ in range(2):
        result = run_cli("sweep", "A boat", "--expected", "x", "--vary", "length=2,8192", "--model", LLADA)
    assert "Resumed: 1 runs came from sweep-" in result.stderr


def test_each_variant_is_held_against_the_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (tmp_path / "a.txt").write_text("A boat\nA train\n")
    flags = [
        "--prompts",
        "a.txt",
        "--vary",
        "seed=1..2",
        "--model",
        LLADA,
        "--length",
        "4",
        "--no-early-stop",
    ]
    result = run_cli("sweep", *flags, "--variant", "baseline", "--variant", "my way: steps=2, order=random")
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["variant", "baseline", "my"]
    assert "on 2 prompts with 2 seeds. my way minus baseline is" in result.stderr
    assert "in 2 passes against 4." in result.stderr
