"""The manual's upload, by the real `hf`, to a stand-in that like the Hub refuses binary files in git."""

import base64
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from http.server import ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tests.support.hub import COMMIT, Handler
from tests.support.servers import ROOT

NEEDED = ("README.md", "LICENSE", "app.py", "requirements.txt", "assets", "docs", "playground")
PRIVATE = (
    ".env",
    ".venv/lib/app.py",
    ".mypy_cache/3.11/cache.db",
    "playground/__pycache__/a.pyc",
    "run.json",
)


class SpaceHandler(Handler):
    def do_POST(self):
        space, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if "/preupload/" in self.path:
            files = json.loads(body)["files"]
            space.sampled.update(file["path"] for file in files)
            modes = {f["path"]: "lfs" if b"\0" in base64.b64decode(f["sample"]) else "regular" for f in files}
            reply = {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}
        elif self.path.endswith("/objects/batch"):
            reply = {"objects": json.loads(body)["objects"]}  # as for files that its store has already
        elif "/commit/" in self.path:
            for line in map(json.loads, body.splitlines()[1:]):
                if b"\0" in base64.b64decode(line["value"].get("content", "")):
                    return self.reply(400, b"", {"X-Error-Message": "It contains binary files."})
                space.committed[line["value"]["path"]] = line["key"]
            reply = {"commitUrl": f"{space.url}/spaces/you/playground/commit/{COMMIT}", "commitOid": COMMIT}
        else:
            reply = {"url": f"{space.url}/spaces/you/playground"}
        return self.reply(200, json.dumps(reply).encode(), {"Content-Type": "application/json"})


@pytest.fixture
def space():
    with ThreadingHTTPServer(("127.0.0.1", 0), SpaceHandler) as space:
        space.url, space.sampled, space.committed = f"http://127.0.0.1:{space.server_port}", set(), {}
        Thread(target=space.serve_forever, args=(0.01,), daemon=True).start()
        yield space
        space.shutdown()


def tracked(*paths):
    return set(subprocess.check_output(["git", "ls-files", *paths], cwd=ROOT, text=True).splitlines())


def test_the_upload_sends_all_that_a_space_needs_and_nothing_private(space, tmp_path):
    checkout = tmp_path / "checkout"
    for name in (*tracked(), *PRIVATE):
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / ("LICENSE" if name in PRIVATE else name), checkout / name)
    manual = (ROOT / "docs" / "deploying.md").read_text().replace("\\\n", "")
    [(_, *arguments)] = map(shlex.split, re.findall(r"^hf upload .*", manual, re.MULTILINE))
    quiet = {f"HF_HUB_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE_CHECK", "XET")}
    variables = quiet | {"HF_ENDPOINT": space.url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "stand-in"}
    hf = Path(sys.executable).with_name("hf")
    subprocess.run([hf, *arguments], cwd=checkout, env=os.environ | variables, check=True)

    assert set(space.committed) == space.sampled == tracked(*NEEDED)
    assert space.committed["docs/page.gif"] == "lfsFile"
