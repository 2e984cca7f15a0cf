"""ZeroGPU without the GPU: its scheduler on loopback, and, run as a module, the app under the real client.

The client's emulation of CUDA during loading is real, and so is its fork. In the forked process the CPU
stands in for the card, so the weights are not packed.
"""

import json
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

SPENT = "spent"  # the token of a visitor without quota


class FakeScheduler(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self._calls = f"http://127.0.0.1:{self.server_port}", []
        self.idle = True  # whether the last worker may be used again
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def calls(self, path):
        return [query for called, query in self._calls if called == path]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server._calls.append((url.path, query))
        granted = {"idle": self.server.idle, "nvidiaIndex": 0, "nvidiaUUID": "GPU-0", "allowToken": "allowed"}
        status, reply = (429, {"left": 3, "wait": 3600}) if query.get("token") == SPENT else (200, granted)
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _run_app():
    import torch

    # The client needs these on import, and a CPU build has none of them.
    torch.cuda._is_in_bad_fork = bool
    version, torch.version.cuda = torch.version.cuda, "12.8"
    torch._C._cuda_init = getattr(torch._C, "_cuda_init", None)
    from spaces.zero import torch as card
    from spaces.zero.torch import patching

    torch.version.cuda = version
    sys.modules["bitsandbytes"] = None  # seeing CUDA, it would look for more of it in this build
    card.pack = card.init = lambda *_: 0

    def on_cpu(value):
        is_card = isinstance(value, str | torch.device) and str(value).startswith("cuda")
        return torch.device("cpu") if is_card else value

    class CpuForCuda(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function(*map(on_cpu, args), **{name: on_cpu(v) for name, v in (kwargs or {}).items()})

    def run_thread(thread, run=threading.Thread.run):
        with CpuForCuda():
            run(thread)

    def move(callback):
        for stand_in, weight in patching.cuda_aliases.items():
            stand_in.data = weight
        threading.Thread.run = run_thread

    card.move = move
    runpy.run_path("app.py", run_name="__main__")


if __name__ == "__main__":
    _run_app()
