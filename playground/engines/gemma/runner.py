"""DiffusionGemma as GGUF, computed by a runner program from a branch of llama.cpp."""

import os
import shutil
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import ceil
from pathlib import Path
from queue import Empty
from typing import Any

from playground.engines.base import Loader, ModelInfo, Request, Run
from playground.engines.gemma.runner_canvas import RunnerCanvas, Splitter
from playground.engines.gemma.runner_process import Commit, Done, Draft, Exchange, Runner, RunnerMessage
from playground.engines.gguf.header import read_header
from playground.engines.gguf.location import local_file
from playground.engines.stock_families import GEMMA
from playground.engines.text.answer import Answer
from playground.engines.text.maskless import MasklessEngine, needs_a_prompt
from playground.engines.text.prompts import checked_message, checked_text
from playground.errors import PlaygroundError
from playground.frames import Delta, FinishReason, Frame, Trace
from playground.settings.loading import LoadOptions

PROGRAM = "llama-diffusion-gemma-visual-server"
_ALL_LAYERS = 9999
_MAX_SEED = 2**31 - 1
_EARLIEST_CONTEXT = 8192  # of the runners that do not report theirs
# The child computes on its own, so a step waits only this long before the other models get their turn.
_PATIENCE_SECONDS = 0.1


class RunnerRun(Run):
    def __init__(self, trace: Trace, request: Mapping[str, Any], canvas: RunnerCanvas) -> None:
        super().__init__(trace)
        self.request = request
        self.exchange: Exchange | None = None
        self._canvas = canvas
        self._passes = 0
        self._publish(elapsed=0.0)

    def record(self, record: RunnerMessage) -> Frame:
        canvas, blocks = self._canvas, self.request["n_blocks"]
        if isinstance(record, Done):
            return self._finish(record)
        if not 0 <= record.block < blocks:
            raise PlaygroundError(f"The runner sent block {record.block + 1} of a request for {blocks}.")
        if isinstance(record, Draft):
            self._passes += 1
            canvas.draft(record.block, record.text)
        elif isinstance(record, Commit):
            canvas.commit(record.block, record.text)
        # After the last block only the statistics are to come, and they are worth the wait.
        stops_early = canvas.stopped and canvas.blocks_committed < blocks
        return self._publish(self.elapsed(), "stop" if stops_early else None)

    def _finish(self, done: Done) -> Frame:
        canvas, settings = self._canvas, self.trace.settings
        # The runner alone can tokenize the prompt, and it tells the count last.
        self.trace.prompt_tokens = int(done.statistics.get("prompt_n", 0))
        written = int(done.statistics.get("predicted_n", canvas.tokens))
        filled = canvas.overflowed or written >= settings.length
        if canvas.stopped:
            return self._publish(self.elapsed(), "stop")
        blocks, wanted = canvas.blocks_committed, self.request["n_blocks"]
        whole_blocks = done.statistics and written == blocks * settings.block_length
        if whole_blocks and blocks < wanted and not done.ran_out_of_context:
            message = f"The DiffusionGemma runner gave up after block {blocks} of {wanted}."
            raise PlaygroundError(f"{message} If memory is short, lower max_context or gpu_layers.")
        reason: FinishReason = "length" if filled or done.ran_out_of_context else "stop"
        return self._publish(self.elapsed(), reason, min(written, settings.length))

    def _publish(
        self, elapsed: float, reason: FinishReason | None = None, tokens: int | None = None
    ) -> Frame:
        canvas = self._canvas
        cells, text, reasoning = canvas.take_changes(last=reason is not None)
        delta = Delta(
            step=len(self.trace.frames),
            block=canvas.block,
            elapsed=elapsed,
            cells=cells,
            text=text,
            reasoning=reasoning,
            span=(canvas.span.start, canvas.span.stop),
            end=canvas.reached if reason == "stop" else None,
            forward_passes=self._passes,
            completion_tokens=canvas.tokens if tokens is None else tokens,
            finish_reason=reason,
        )
        return self.trace.append(delta)


class RunnerEngine(MasklessEngine[RunnerRun]):
    controls = frozenset({"length", "seed", "stop"})

    def __init__(self, info: ModelInfo, runner: Runner, metadata: Mapping[str, Any]) -> None:
        self.info, self._runner = info, runner
        self._splitter = Splitter(
            metadata.get("tokenizer.ggml.tokens", ()), metadata.get("tokenizer.ggml.token_type", ())
        )
        # The runner reads its sampler's settings from the file, with these defaults.
        self.steps_per_block = metadata.get("diffusion.eb_max_steps", 48)
        self.defaults = {
            "length": metadata["diffusion.canvas_length"],
            "block_length": metadata["diffusion.canvas_length"],
            "temperature": round(metadata.get("diffusion.eb_t_max", 0.8), 6),
            "entropy_bound": round(metadata.get("diffusion.eb_entropy_bound", 0.1), 6),
        }
        weakref.finalize(self, runner.close)  # which also runs at exit

    def start(self, request: Request) -> RunnerRun:
        settings, messages = self.resolve(request.settings), self._messages(request)
        if settings["seed"] > _MAX_SEED:
            message = f"seed must be from 0 to {_MAX_SEED:,} for this model; got {settings['seed']}."
            raise PlaygroundError(message, "seed")
        length, block_length = settings["length"], settings["block_length"]
        source = request.prompt if isinstance(request.prompt, str) else messages
        return RunnerRun(
            Trace(self.info.name, source, settings, 0, ()),
            {"messages": messages, "seed": settings["seed"], "n_blocks": ceil(length / block_length)},
            RunnerCanvas(length, block_length, self._splitter, Answer(settings["stop"], (), "")),
        )

    def step(self, runs: Sequence[RunnerRun]) -> list[Frame]:
        """A run whose next record has not come yet gets no frame."""
        frames = []
        for run in runs:
            run.start_clock()
            run.exchange = run.exchange or self._runner.submit(run.request)
            try:
                record = run.exchange.records.get(timeout=_PATIENCE_SECONDS)
            except Empty:
                continue
            if isinstance(record, PlaygroundError):
                raise record
            frames.append(run.record(record))
        return frames

    def release(self, run: RunnerRun) -> None:
        if run.exchange:
            run.exchange.abandon()
        super().release(run)

    def close(self) -> None:
        self._runner.close()

    def _messages(self, request: Request) -> list[dict[str, str]]:
        prompt: Any = request.prompt or ""
        prompt = (
            [{"role": "user", "content": prompt}] if isinstance(prompt, str) and not request.raw else prompt
        )
        if not (isinstance(prompt, list | tuple) and isinstance(prompt[0], Mapping)):
            message = f"{self.info.name} always applies its chat template. Give text or messages, as a chat."
            raise PlaygroundError(message, "prompt")
        messages = [checked_message(message) for message in prompt]
        if not checked_text("".join(message["content"] for message in messages), "prompt").strip():
            raise needs_a_prompt()
        return messages


class _RunnerLoader(Loader):
    def __init__(self, name: str, path: Path, options: LoadOptions, download: Callable[[], object]) -> None:
        self.name, self._path, self._options, self._download = name, path, options, download
        self._program = _program(name, options.gemma_runner)
        allowed: dict[str, list[Any]] = {"dtype": ["auto"], "quantization": ["none"], "family": [None, GEMMA]}
        for option, values in allowed.items():
            if getattr(options, option) not in values:
                raise PlaygroundError(f"{name} runs as it is stored. Leave {option} out.", option)
        self._environment = _environment(options)
        self.bytes_needed = 0  # until the file is here

    @cached_property
    def memory_budget(self) -> int:  # type: ignore[override]
        """The layers that are not on the GPU stay in main memory."""
        from playground.engines.loading import hardware

        names = ["cpu"] if self._environment["NGL"] == "0" else ["cpu", self._options.device]
        devices = {hardware.pick_device(name) for name in names}
        shared = any(device.type == "mps" for device in devices)
        budgets = [hardware.memory_budget(device) for device in devices]
        return max(budgets) if shared else sum(budgets)

    def download(self) -> None:
        self._download()
        self.bytes_needed = local_file(self.name, self._path).size
        self.check_fits(self.memory_budget)

    def load(self) -> RunnerEngine:
        metadata = read_header(self.name, self._path).metadata
        if not metadata.get("diffusion.canvas_length"):
            message = f"{self.name} lacks diffusion.canvas_length. Convert it with the runner's branch."
            raise PlaygroundError(message, "model")
        runner = Runner([self._program, str(self._path.absolute())], self._environment)
        # The pool loads on a thread that exit does not wait for.
        if_interrupted = weakref.finalize(self, runner.close)
        runner.start()
        info = ModelInfo(
            name=self.name,
            family=GEMMA,
            device="cpu" if self._environment["NGL"] == "0" else "the runner",
            dtype="GGUF",
            quantization=self._options.quantization,
            bytes_held=local_file(self.name, self._path).size,
            context=runner.context or self._options.max_context or _EARLIEST_CONTEXT,
            chats=True,
        )
        engine = RunnerEngine(info, runner, metadata)
        if_interrupted.detach()
        return engine


def runner_loader(name: str, path: Path, options: LoadOptions, download: Callable[[], object]) -> Loader:
    """`download` makes the file at `path` exist."""
    return _RunnerLoader(name, Path(path), options, download)


def _program(name: str, given: str | None) -> str:
    how = "docs/gemma.md says how to build it."
    if not given:
        message = f"{name} is DiffusionGemma, which needs {PROGRAM}. Give its path with --gemma-runner; {how}"
        raise PlaygroundError(message, "gemma_runner")
    found = shutil.which(os.path.expanduser(given))  # noqa: PTH111 (a Path would drop a leading ./)
    if found is None:
        message = (
            f"gemma_runner {given!r:.200} is not a program that can be run. It should be {PROGRAM}; {how}"
        )
        raise PlaygroundError(message, "gemma_runner")
    return str(Path(found).absolute())


def _environment(options: LoadOptions) -> dict[str, str]:
    layers = _ALL_LAYERS if options.gpu_layers in (None, -1) else options.gpu_layers
    if options.device == "cpu":
        if options.gpu_layers:
            raise PlaygroundError("gpu_layers must be 0 or left out on the device cpu.", "gpu_layers")
        layers = 0
    environment = {
        "NGL": str(layers),
        "FA": "0" if options.flash_attention is False else "1",
        "MAXTOK": str(options.max_context or 0),  # 0 lets it pick the most that fits
    }
    if options.device not in ("auto", "cpu"):
        from playground.engines.loading.hardware import pick_device

        if (card := pick_device(options.device).index) is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[card] if visible else str(card)
    return environment
