import json
import os
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from tests.support.cli import run_cli
from tests.support.oracle import ORACLE, tiny
from tests.support.servers import ROOT, free_port, until

LLADA = ORACLE / "llada"


def test_text_prints_plain_text_into_a_pipe():
    result = run_cli(
        "text", "Name a boat.", "--model", LLADA, "--length", 12, "--block-length", 4, "--no-early-stop"
    )
    expected = tiny("llada").generate("Name a boat.", length=12, block_length=4).text
    assert result.stdout == expected + "\n"


def test_text_prints_json():
    result = json.loads(
        run_cli("text", "--model", LLADA, "--canvas", "a [MASK*3] b", "--seed", 5, "--json").stdout
    )
    assert (result["usage"]["forward_passes"], result["settings"]["seed"]) == (3, 5)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_text_animates_in_a_terminal():
    spawn = "import pty, sys; pty.spawn([sys.executable, *sys.argv[1:]])"
    command = [
        sys.executable,
        "-c",
        spawn,
        ROOT / "app.py",
        "text",
        "Hi",
        "--model",
        LLADA,
        "--canvas",
        "[MASK*4].",
    ]
    shown = subprocess.check_output(
        command, stdin=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}
    ).decode()
    assert shown.count("░░░") >= 4 + 3 + 2 + 1
    assert "4 passes" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["text", "Hi", "--steps", "0"], "steps must be a whole number from 1 to"),
        (["text", "Hi", "--stepz", "4"], "--steps"),
        (["text", "Hi", "--model", "/no/such/folder"], "neither a folder nor a hub id"),
        (["--port", "99999"], "port must be a whole number from 1 to 65,535"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(arguments, message):
    result = run_cli(*arguments)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_models_lists_the_known_models():
    assert "GSAI-ML/LLaDA-8B-Instruct" in run_cli("models").stdout


def test_a_port_that_is_taken_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in run_cli("--port", taken.getsockname()[1]).stderr


@pytest.mark.slow
def test_the_app_serves_without_a_command_and_ends_cleanly():
    port = free_port()

    def healthy():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health").json()["ok"]
        except httpx.TransportError:
            return False

    command = [sys.executable, "-m", "playground", "--model", LLADA, "--port", str(port)]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as app:
        try:
            until(healthy, 120)
            assert httpx.get(f"http://127.0.0.1:{port}/config").json()["analytics_enabled"] is False
        finally:
            app.send_signal(signal.SIGTERM)
        assert f"The playground is at http://127.0.0.1:{port}" in app.communicate(timeout=60)[1]
    assert app.returncode == 0


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, playground.cli; print({'torch', 'gradio', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
