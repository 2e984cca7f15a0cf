"""Starts the playground as a Space, from a wheel and from a git URL, in a clean environment, and uses it.

The environment is made from requirements.txt, as a Space's is. Pass a folder to keep it for the next time.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.error import HTTPError
from urllib.request import Request, urlopen

ROOT = Path(__file__).resolve().parent.parent
MODEL = ROOT / "tests" / "data" / "oracle" / "llada"
PROJECT = "diffusion-playground"


def run(*command: str | Path, cwd: Path = ROOT) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def copy_checkout(copy: Path) -> None:
    """The files that git does not ignore, as they are now, in a repository of their own."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for command in ("init", "add .", "-c user.name=ci -c user.email= commit --no-gpg-sign -m Copy"):
        run("git", *command.split(), cwd=copy)


def ask(url: str, **body: object) -> tuple[int, str]:
    request = Request(url, json.dumps(body).encode() if body else None, {"Content-Type": "application/json"})
    try:
        with urlopen(request, timeout=120) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


@contextmanager
def serving(command: list[str | Path], cwd: Path, port_variable: str, **variables: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= {port_variable: str(port), "PLAYGROUND_MODEL": str(MODEL)}
    url, deadline = f"http://127.0.0.1:{port}/", time.monotonic() + 180
    with subprocess.Popen(command, cwd=cwd, env=inherited | variables) as app:
        try:
            while True:
                assert app.poll() is None and time.monotonic() < deadline, "the server never became ready"
                with suppress(OSError):
                    if (health := json.loads(ask(url + "health")[1]))["status"] != "loading":
                        break
                time.sleep(0.2)
            assert health["ok"], health
            yield url
        finally:
            app.terminate()
    assert app.returncode == 0, f"the server ended with {app.returncode}"


def check_page_and_generation(url: str) -> None:
    status, page = ask(url)
    assert status == 200 and "class Player" in page, "the page lacks the player"
    status, reply = ask(url + "generate", prompt="Hi", length=8, steps=4, early_stop=False)
    assert status == 200 and json.loads(reply)["nfe"] == 4, reply


def check_space(programs: Path, source: Path) -> None:
    variables = {"SYSTEM": "spaces", "SPACE_ID": "test/playground", "GRADIO_SSR_MODE": "true"}
    with serving([programs / "python", "app.py"], source, "GRADIO_SERVER_PORT", **variables) as url:
        check_page_and_generation(url)
        assert "at most 256 on this server" in ask(url + "generate", prompt="Hi", steps=257)[1]
        assert ask(url + "generate", prompt="Hi", model=str(MODEL.with_name("dream")))[0] == 404


def check_install(programs: Path, what: str | Path, source: Path, elsewhere: Path) -> None:
    run(programs / "pip", "install", what)
    try:
        listing = run(programs / "pip", "show", "--files", PROJECT).split()
        wanted = run("git", "ls-files", "playground", "assets", cwd=source).split()
        missing = {re.sub("^assets/", "playground/assets/", name) for name in wanted} - set(listing)
        assert not missing, f"the package lacks {sorted(missing)}"
        assert "Passed." in run(programs / PROJECT, "doctor", "--device", "cpu", cwd=elsewhere)
        with serving([programs / PROJECT], elsewhere, "PLAYGROUND_PORT") as url:
            check_page_and_generation(url)
    finally:
        run(programs / "pip", "uninstall", "--yes", PROJECT)


def main(scratch: Path, environment: Path) -> None:
    source, wheels, programs = scratch / "source", scratch / "wheels", environment / "bin"
    copy_checkout(source)
    [version] = re.findall(r"^sdk_version: (\S+)$", (source / "README.md").read_text(), re.MULTILINE)
    run(sys.executable, "-m", "venv", environment)
    # The Space's builder adds this Gradio to the same command.
    run(programs / "pip", "install", "-r", source / "requirements.txt", f"gradio[oauth,mcp]=={version}")
    check_space(programs, source)
    print("The Space works.", flush=True)
    run(programs / "pip", "wheel", "--no-deps", "--wheel-dir", wheels, source)
    check_install(programs, next(wheels.glob("*.whl")), source, wheels)
    print("The wheel works.", flush=True)
    check_install(programs, f"git+{source.as_uri()}", source, wheels)
    print("The git URL works.", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder), Path(sys.argv[1]).resolve() if sys.argv[1:] else Path(folder) / "environment")
