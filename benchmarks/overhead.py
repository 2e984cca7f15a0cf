"""The time and memory spent outside the model: python -m benchmarks.overhead"""

import shutil
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from time import perf_counter
from typing import Any

from playwright.sync_api import Page, expect, sync_playwright

import playground
from benchmarks.serving import free_port
from benchmarks.workload import PROMPT, WORK, random_checkpoint
from playground import launch
from playground.api.guards.owner import OwnerToken
from playground.serving.backend import Backend
from playground.serving.options import ServeOptions
from playground.serving.service import Service

ROUNDS = 3


@contextmanager
def model_time(engine: Any) -> Iterator[list[float]]:
    """Collects the duration of every call to the model."""
    durations, predict = [], engine._denoiser.predict

    def timed(queries: Any) -> Any:
        began = perf_counter()
        logits = predict(queries)
        durations.append(perf_counter() - began)
        return logits

    engine._denoiser.predict = timed
    yield durations
    del engine._denoiser.predict


@contextmanager
def served(model: str) -> Iterator[tuple[Service, str]]:
    """In this process, where the calls to the model can be timed."""
    options = ServeOptions(_env_file=None, port=free_port(), device="cpu", model=[model], quantization="int8")
    backend = Backend.of(options)
    with launch.running(backend, OwnerToken()) as url:
        backend.start().wait()
        yield backend.service, url


def ask_for_every_step(page: Page) -> None:
    expect(page.locator(".examples button:not(.recorded)").first).to_be_visible(timeout=60_000)
    page.get_by_label("number input for Steps", exact=True).filter(visible=True).fill(str(WORK["steps"]))
    page.get_by_text("More settings").first.click()
    page.get_by_label("Early stop").uncheck()
    page.get_by_role("textbox", name="Threshold").first.fill("")


def streaming_to_a_browser() -> None:
    """With the dual cache and int8, where the model is quickest and the rest weighs most."""
    with (
        random_checkpoint("qwen3-0.6b") as (folder, _),
        served(str(folder)) as (service, url),
        sync_playwright() as playwright,
    ):
        [loaded] = service.executor.pool.loaded().values()
        engine, finished = loaded.engine, []
        service.on_finish.append(finished.append)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        ask_for_every_step(page)
        prompt = next(
            p for n in range(64) if engine.generate(p := "x" * (n + 40), length=1).usage.prompt_tokens == 64
        )
        shares, slowdowns = [], []
        for _ in range(ROUNDS):
            finished.clear()
            with model_time(engine) as durations:
                page.get_by_role("textbox", name="Prompt", exact=True).fill("" if shares else prompt)
                page.get_by_role("button", name="Generate", exact=True).click()
                while not finished:
                    page.wait_for_timeout(500)
            expect(page.locator(".player .status").filter(visible=True)).to_contain_text("Finished")
            watched = finished[0].trace
            assert (watched.settings.cache, watched.usage.forward_passes) == ("dual", WORK["steps"])
            shares.append(1 - sum(durations) / watched.frames[-1].elapsed)
            unwatched = engine.generate(watched.prompt, **watched.settings)
            slowdowns.append(watched.frames[-1].elapsed / unwatched.frames[-1].elapsed)
    print(f"Share of a run outside the model, while it streams to Chromium: {median(shares):.1%}")
    print(f"That run's time against one without server or browser on the same cores: {median(slowdowns):.2f}")


def ten_times_the_length() -> None:
    with random_checkpoint("thin") as (folder, _):
        engine = playground.load(folder, device="cpu")
    seconds: dict[int, list[float]] = {1: [], 10: []}
    memory = {}
    for factor in [1, 10] * ROUNDS:
        work = WORK | {"cache": "dual", "length": 128 * factor, "steps": 64 * factor}
        with model_time(engine) as durations:
            seconds[factor].append(engine.generate(PROMPT, **work).frames[-1].elapsed - sum(durations))
        if factor not in memory:
            tracemalloc.start()
            engine.generate(PROMPT, **work)
            memory[factor] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    short, long = median(seconds[1]), median(seconds[10])
    print(f"Ten times the length, time outside the model: {short:.2f} s to {long:.2f} s: {long / short:.1f}")
    print(f"Peak Python memory: {memory[1]:,} to {memory[10]:,} bytes: {memory[10] / memory[1]:.1f}")


if __name__ == "__main__":
    streaming_to_a_browser()
    ten_times_the_length()
