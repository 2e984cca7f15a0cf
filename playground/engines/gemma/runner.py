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

from playground.engines.base import GEMMA, Engine, ModelInfo, Request
from playground.engines.gemma.runner_canvas import RunnerCanvas, Splitter
from playground.engines.gemma.runner_process import Commit, Done, Draft, Exchange, Runner, RunnerMessage
from playground.engines.gguf.header import read_header
from playground.engines.gguf.location import local_file
from playground.engines.loader import Loader
from playground.engines.text.answer import Answer
from playground.engines.text.engine import nothing_to_generate_from
from playground.engines.text.messages import checked_messages, says_something, with_tools_as_text
from playground.engines.text.resolver import TextResolver
from playground.engines.text.run import TextRun
from playground.errors import PlaygroundError
from playground.frames import Frame
from playground.settings.loading import LoadOptions
from playground.settings.text import MAX_LENGTH, TextSettings
from playground.traces.trace import Trace

PROGRAM = "llama-diffusion-gemma-visual-server"
_ALL_LAYERS = 9999
_MAX_SEED = 2**31 - 1
_EARLIEST_CONTEXT = 8192  # of the runners that do not report theirs
# The child computes on its own, so a step waits only this long before the other models get their turn.
_PATIENCE_SECONDS = 0.1


class RunnerRun(TextRun[RunnerCanvas]):
    def __init__(
        self, trace: Trace, settings: TextSettings, messages: list[dict[str, str]], splitter: Splitter
    ) -> None:
        length, block_length = settings.length, settings.block_length
        super().__init__(
            trace, settings, RunnerCanvas(length, block_length, splitter, Answer(settings.stop, (), ""))
        )
        self._blocks = ceil(length / block_length)
        self.request = {"messages": messages, "seed": settings.seed, "n_blocks": self._blocks}
        self.exchange: Exchange | None = None
        self.trace.append(self.delta(block=0))

    def record(self, record: RunnerMessage) -> Frame:
        canvas = self.transcript
        if isinstance(record, Done):
            canvas.finish(self._ended_at_a_stop(record))
            return self.trace.append(self.delta(canvas.block, complete=True))
        if not 0 <= record.block < self._blocks:
            raise PlaygroundError(
                f"The runner sent block {record.block + 1} of a request for {self._blocks}."
            )
        if isinstance(record, Draft):
            self.forward_passes += 1
            canvas.draft(record.block, record.text)
        elif isinstance(record, Commit):
            canvas.commit(record.block, record.text)
        # After the last block only the statistics are to come, and they are worth the wait.
        if canvas.met_stop_string and canvas.blocks_committed < self._blocks:
            canvas.finish(stopped=True)
        return self.trace.append(self.delta(canvas.block))

    def _ended_at_a_stop(self, done: Done) -> bool:
        """This also takes the runner's counts, which come last. It alone can tokenize the prompt."""
        canvas, settings = self.transcript, self.settings
        self.trace.prompt_tokens = int(done.statistics.get("prompt_n", 0))
        if canvas.met_stop_string:
            return True
        written, blocks = (
            int(done.statistics.get("predicted_n", canvas.completion_tokens)),
            canvas.blocks_committed,
        )
        whole_blocks = done.statistics and written == blocks * settings.block_length
        if whole_blocks and blocks < self._blocks and not done.ran_out_of_context:
            message = f"The DiffusionGemma runner gave up after block {blocks} of {self._blocks}."
            raise PlaygroundError(f"{message} If memory is short, lower max_context or gpu_layers.")
        canvas.completion_tokens = min(written, settings.length)
        return not (canvas.overflowed or written >= settings.length or done.ran_out_of_context)


class RunnerEngine(Engine[RunnerRun]):
    resolver: TextResolver

    def __init__(self, info: ModelInfo, runner: Runner, metadata: Mapping[str, Any]) -> None:
        self.info, self._runner = info, runner
        self._splitter = Splitter(
            metadata.get("tokenizer.ggml.tokens", ()), metadata.get("tokenizer.ggml.token_type", ())
        )
        # The runner reads its sampler's settings from the file, with these defaults.
        defaults = {
            "length": metadata["diffusion.canvas_length"],
            "block_length": metadata["diffusion.canvas_length"],
            "temperature": round(metadata.get("diffusion.eb_t_max", 0.8), 6),
            "entropy_bound": round(metadata.get("diffusion.eb_entropy_bound", 0.1), 6),
        }
        steps = metadata.get("diffusion.eb_max_steps", 48)
        self.resolver = TextResolver(frozenset({"length", "seed", "stop"}), defaults, steps_per_block=steps)
        weakref.finalize(self, runner.close)  # which also runs at exit

    def start(self, request: Request) -> RunnerRun:
        # The runner alone can count the prompt, and it ends an answer where the context does.
        most = request.ceiling and request.caps.top(
            "length", min(request.ceiling, self.info.context, MAX_LENGTH)
        )
        given = {"length": most, **request.settings} if most else request.settings
        settings = self.resolver.resolve(self.info.name, given, request.caps)
        messages = self._messages(request)
        if settings.seed > _MAX_SEED:
            message = f"seed must be from 0 to {_MAX_SEED:,} for this model; got {settings.seed}."
            raise PlaygroundError(message, "seed")
        prompt = request.prompt if isinstance(request.prompt, str) else messages
        trace = Trace(self.info.name, prompt, settings.model_dump(), 0, ())
        return RunnerRun(trace, settings, messages, self._splitter)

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
        messages = checked_messages(prompt)
        if not any(map(says_something, messages)):
            raise nothing_to_generate_from(fills_holes=False)
        if messages[-1].get("prefix"):
            raise PlaygroundError(f"{self.info.name} cannot continue the last of the messages.", "messages")
        return with_tools_as_text(messages)


class RunnerLoader(Loader):
    def __init__(self, name: str, path: Path, options: LoadOptions, download: Callable[[], object]) -> None:
        """`download` makes the file at `path` exist."""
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
        from playground.devices import hardware

        name = "cpu" if self._environment["NGL"] == "0" else self._options.device
        device, host = hardware.pick_device(name, for_torch=False), hardware.pick_device("cpu")
        together = hardware.memory_budget(device) + hardware.budget_beside(device)
        return max(together, hardware.memory_budget(host))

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
            gives_confidence=False,
        )
        engine = RunnerEngine(info, runner, metadata)
        if_interrupted.detach()
        return engine


def _program(name: str, given: str | None) -> str:
    how = "docs/models.md says how to build it."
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
        from playground.devices.hardware import pick_device

        if (card := pick_device(options.device, for_torch=False).index) is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[card] if visible else str(card)
    return environment
