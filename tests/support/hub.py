"""A small hub on loopback that serves folders to the real huggingface_hub client."""

import hashlib
import json
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest
from huggingface_hub import constants

from playground.models import repository

COMMIT = "c" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folders, self.gated, self.requests, self.downloads = {}, set(), [], []
        self.weights_may_flow = Event()
        self.weights_may_flow.set()
        self.faults = []  # the next statuses; None drops the connection, and 200 is no fault
        self.stops_after = 0  # the bytes that are sent before waiting for `weights_may_flow`
        self.url = f"http://127.0.0.1:{self.server_port}"

    def at(self, name, revision):
        """The folder and the commit. `folders` holds other revisions than main as name@revision."""
        if revision in ("", "main", COMMIT):
            return self.folders[name], COMMIT
        commits = {key: hashlib.sha1(key.encode()).hexdigest() for key in self.folders}
        keys = (key for key in commits if key == f"{name}@{revision}" or commits[key] == revision)
        return next(((self.folders[key], commits[key]) for key in keys), (None, None))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, self.path.partition("?")[0].strip("/").split("/")
        hub.requests.append(self.path)
        if (fault := hub.faults.pop(0) if hub.faults else 200) != 200:
            return fault and self.reply(fault, b"", {})
        is_listing = parts[0] == "api"
        name = "/".join(parts[2:4] if is_listing else parts[:2])
        if name not in hub.folders:
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        revision = "".join(parts[5:6] if is_listing else parts[3:4])
        folder, commit = hub.at(name, revision)
        if folder is None:
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if is_listing:
            files = [
                {"rfilename": p.relative_to(folder).as_posix()} for p in folder.rglob("*") if p.is_file()
            ]
            return self.reply(200, json.dumps({"id": name, "sha": commit, "siblings": files}).encode(), {})
        if name in hub.gated:
            return self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        filename = "/".join(parts[4:])
        content = (folder / filename).read_bytes()
        headers = {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": commit}
        if self.command == "GET":
            hub.downloads.append(filename)
            if filename.endswith(".safetensors"):
                return self.send_weights(content, headers)
        return self.reply(200, content, headers)

    def send_weights(self, content, headers):
        hub, start = self.server, int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        first, rest = content[start : hub.stops_after], content[max(start, hub.stops_after) :]
        self.reply(206 if start else 200, first, headers | {"Content-Length": len(content) - start})
        hub.weights_may_flow.wait(120)
        with suppress(ConnectionError):
            self.wfile.write(rest)

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            with suppress(ConnectionError):  # the client was interrupted
                self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def local_hub(cache):
    """Points the client at the hub, with an empty cache."""
    with Hub() as hub, pytest.MonkeyPatch.context() as patch:
        Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(repository, "_RETRY_SECONDS", (0.01,) * 4)
        yield hub
        hub.weights_may_flow.set()
        hub.shutdown()
