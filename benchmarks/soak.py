"""32 callers at once and 20 changes of model or quantization, through the real server. Does anything grow?

The server has room for about one model, so the changes really load and unload. They go round five variants,
and the server is compared with itself each time that the first comes back. It fails if something has grown.
Half of the callers send awkward input. The server is killed if it passes a cap on its memory.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any, NamedTuple

import httpx
import psutil
from gradio_client import Client

from benchmarks import awkward, tiny_pipeline
from benchmarks.serving import started, wait_for
from playground.models.catalogue import BASELINE, FALLBACK, IMAGE_FALLBACK

CHANGES, CALLERS = 20, 32
VARIANTS = (
    (FALLBACK.name, "none"),
    (FALLBACK.name, "int8"),
    (BASELINE.name, "none"),
    (IMAGE_FALLBACK.name, "none"),
    ("FacebookAI/roberta-base", "none"),
)
ROOM_IN_GB, CAP_IN_GB = 0.8, 3.5
# The first round imports libraries and fills their caches, so growth counts from its end.
ALLOWED_GROWTH = {"megabytes": 50, "threads": 2, "open_files": 2, "temporary_files": 0}


class Reading(NamedTuple):
    megabytes: int
    threads: int
    open_files: int
    temporary_files: int


def read(app: psutil.Popen, temporary: Path) -> Reading:
    time.sleep(12)  # the web server keeps an idle connection for 5 seconds, and an idle thread for 10
    files = sum(path.is_file() for path in temporary.rglob("*"))
    return Reading(round(app.memory_info().rss / 1e6), app.num_threads(), app.num_fds(), files)


class Watch(Thread):
    """Holds the server to the cap, and notes the most memory and the slowest answer of /health."""

    def __init__(self, app: psutil.Popen, url: str) -> None:
        super().__init__(daemon=True)
        self._app, self._url = app, url
        self.peak, self.slowest = 0, 0.0

    def run(self) -> None:
        Thread(target=self._ask_for_health, daemon=True).start()
        with suppress(psutil.NoSuchProcess):
            while self.peak <= CAP_IN_GB * 1e9:
                self.peak = max(self.peak, self._app.memory_info().rss)
                time.sleep(0.02)
            print(f"The server passed the cap of {CAP_IN_GB} GB.", flush=True)
            self._app.kill()

    def _ask_for_health(self) -> None:
        with httpx.Client(timeout=600) as http, suppress(httpx.TransportError):
            while True:
                self.slowest = max(self.slowest, http.get(self._url + "health").elapsed.total_seconds())
                time.sleep(0.2)


class Caller:
    """Every way in which requests arrive and end: answered, streamed, abandoned, refused and forked."""

    def __init__(self, url: str) -> None:
        self._http, self._gradio = httpx.Client(base_url=url, timeout=600), Client(url, verbose=False)
        self._bad_traces = cycle([awkward.zero_frames(250_000), awkward.surplus_cells(20_000)])

    def call(self, number: int, model: str, quantization: str) -> None:
        body = {"prompt": f"Story {number} begins", "model": model, "quantization": quantization}
        ways: list[Callable[[dict[str, Any]], object]]
        if model == IMAGE_FALLBACK.name:
            ways = [self._picture, self._picture_frames]
        else:
            ways = [self._plain, self._streamed, self._abandoned, self._refused, self._frames, self._forked]
            body["length"] = 4
        if number % 2:
            ways = [
                self._long_text,
                self._bad_trace,
                self._huge_picture,
                self._from_another_site,
                self._unread,
            ]
        ways[number // 2 % len(ways)](body)

    def send_a_huge_picture_that_runs(self) -> None:
        assert self._edit(steps=2).status_code == 200

    def close(self) -> None:
        self._http.close()
        self._gradio.close()

    def _plain(self, body: dict[str, Any]) -> None:
        self._http.post("v1/completions", json=body).raise_for_status()

    def _streamed(self, body: dict[str, Any]) -> None:
        assert '"final"' in self._http.post("generate", json=body | {"stream": True}).text

    def _abandoned(self, body: dict[str, Any]) -> None:
        with self._http.stream("POST", "generate", json=body | {"stream": True, "length": 32}) as reply:
            next(reply.raise_for_status().iter_lines())

    def _refused(self, body: dict[str, Any]) -> None:
        assert self._http.post("generate", json=body | {"prompt": "word " * 9000}).status_code == 400

    def _frames(self, body: dict[str, Any]) -> Any:
        return self._gradio.predict(**body, with_trace=True, api_name="/generate")

    def _forked(self, body: dict[str, Any]) -> None:
        self._gradio.predict(self._frames(body)["trace"], 1, remask=[0], api_name="/fork")

    def _picture(self, body: dict[str, Any]) -> None:
        self._http.post("v1/images/generations", json=body | {"steps": 2}).raise_for_status()

    def _picture_frames(self, body: dict[str, Any]) -> None:
        self._gradio.predict(**body, steps=2, api_name="/image")

    def _long_text(self, body: dict[str, Any]) -> None:
        route = "v1/completions" if "length" in body else "v1/images/generations"
        assert (
            self._http.post(route, json=body | {"prompt": awkward.long_text(2_000_000), "n": 8}).status_code
            == 400
        )

    def _bad_trace(self, body: dict[str, Any]) -> None:
        trace = next(self._bad_traces)
        event = self._http.post("gradio_api/call/v2/fork", json={"trace": trace, "step": 0}).json()[
            "event_id"
        ]
        assert "malformed" in self._http.get(f"gradio_api/call/v2/fork/{event}").text

    def _huge_picture(self, body: dict[str, Any]) -> None:
        assert self._edit(size="33x32").status_code == 400

    def _from_another_site(self, body: dict[str, Any]) -> None:
        files, headers = {"files": ("a.png", awkward.blank_png(8000))}, {"Origin": "https://other.example"}
        assert self._http.post("gradio_api/upload", files=files, headers=headers).status_code == 403

    def _unread(self, body: dict[str, Any]) -> None:
        name, more = ("generate", {}) if "length" in body else ("image", {"steps": 2})
        self._http.post(f"gradio_api/call/v2/{name}", json=body | more).raise_for_status()

    def _edit(self, **fields: Any) -> httpx.Response:
        return self._http.post(
            "v1/images/edits", data=fields, files={"image": ("a.png", awkward.blank_png(8000))}
        )


def soak(app: psutil.Popen, url: str, temporary: Path) -> list[Reading]:
    readings, caller = [], Caller(url)
    print("changes requests", *Reading._fields)
    with ThreadPoolExecutor(CALLERS) as callers:
        for change in range(CHANGES + 1):
            first, end = CALLERS * change, CALLERS * (change + 1)
            variant = VARIANTS[change % len(VARIANTS)]
            huge = 3 if variant == VARIANTS[0] else 0
            calls = [callers.submit(caller.send_a_huge_picture_that_runs) for _ in range(huge)]
            calls += [callers.submit(caller.call, number, *variant) for number in range(first + huge, end)]
            for call in calls:
                call.result()
            if variant == VARIANTS[0]:
                readings.append(reading := read(app, temporary))
                values = (f"{value:{len(name)}}" for name, value in reading._asdict().items())
                print(f"{change:7} {end:8}", *values, flush=True)
    caller.close()
    return readings


def main() -> None:
    flags = (f"--model={FALLBACK.name}", "--device=cpu", "--allow-any-model", f"--max-memory={ROOM_IN_GB}")
    with (
        TemporaryDirectory() as folder,
        started(
            *flags,
            "--max-queue=128",
            f"--image-model={tiny_pipeline.save(Path(folder, 'sd'))}",
            TMPDIR=folder,
        ) as (app, url),
    ):
        wait_for(app, url + "health")
        (watch := Watch(app, url)).start()
        _, settled, *_, last = soak(app, url, Path(folder))
    growth = {name: getattr(last, name) - getattr(settled, name) for name in Reading._fields}
    print(f"At most {watch.peak / 1e6:.0f} MB. The slowest /health took {watch.slowest:.2f} s.")
    print("Growth after the first round:", growth)
    sys.exit(any(growth[name] > allowed for name, allowed in ALLOWED_GROWTH.items()))


if __name__ == "__main__":
    main()
