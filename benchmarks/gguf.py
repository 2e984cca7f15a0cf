"""The engine beside llama-diffusion-cli, on the same file and work: python -m benchmarks.gguf

It first checks that the two write the same text. With --quality, what each GGUF type costs
on trained weights instead.
"""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch
from safetensors.torch import save_file

import playground
from benchmarks.peer import PEER, peer_log
from benchmarks.quantization import PROSE, masked_samples, share_equal, timed_picks
from playground.engines.gguf.checkpoint_reader import CheckpointReader
from playground.engines.gguf.convert import convert
from playground.models.catalogue import FALLBACK
from playground.models.repository import Repository
from playground.sampling.denoiser import Query
from playground.settings.loading import GGUF_TYPES
from playground.status import format_bytes

TINY_LLADA = Path(__file__).parent.parent / "tests" / "data" / "oracle" / "llada"
PROMPT = "Write a haiku about rain."
TOKENS = 128  # prompt and canvas together, which is how the peer counts
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "seed": 1}  # the peer's defaults
WIDTH, INNER, LAYERS, HEADS, VOCABULARY = 576, 1536, 30, 9, 49152


def random_llada(folder: Path, kind: str) -> Path:
    """A LLaDA file of 176M parameters, written by the project's converter."""
    checkpoint = Path(shutil.copytree(TINY_LLADA, folder / "llada"))
    config = json.loads((checkpoint / "config.json").read_text())
    config |= {"d_model": WIDTH, "mlp_hidden_size": INNER, "n_layers": LAYERS, "n_heads": HEADS}
    config |= {"n_kv_heads": HEADS, "vocab_size": VOCABULARY, "embedding_size": VOCABULARY}
    (checkpoint / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    source = CheckpointReader(Repository.named(str(checkpoint)), None)
    tensors = {
        slot.stock_name: torch.randn(slot.shape) * 0.02 if slot.shape[1:] else torch.ones(slot.shape)
        for slot in source.slots
    }
    save_file(tensors, checkpoint / "model.safetensors")
    convert(source, kind, folder / "llada.gguf")
    return folder / "llada.gguf"


def check_same_text(program: str) -> None:
    """Ends the benchmark unless the peer writes what the engine does, from a file converted here."""
    prompt, length = "the cat sat in the rain", 24
    with TemporaryDirectory() as folder:
        file = Path(folder, "tiny.gguf")
        convert(CheckpointReader(Repository.named(str(TINY_LLADA)), None), "f32", file)
        with playground.load(file, device="cpu") as engine:
            trace = engine.generate(prompt, length=length, steps=1, early_stop=False)
            ours = b"".join(map(engine._vocabulary.token_bytes, trace.frames[-1].token_ids))
        total = trace.usage.prompt_tokens + length
        # Its temperature 0 still samples, so top-k 1 stands in. In one step, the order of positions is moot.
        options = (
            f"-c {total} -b {total} -ub {total} -t 1 -fa off --top-k 1 "
            "--diffusion-steps 1 --diffusion-eps 0.001"
        )
        log = peer_log([program, "-m", file, "-p", prompt, *options.split()], timeout=120)
    if b"\n" + ours + b"\n" not in log:
        sys.exit(f"The texts differ. The engine wrote {ours!r}, and the peer's log ends:\n{log[-300:]!r}")
    print("Both write the same text from a tiny file that was converted here.")


def peer_step(program: str, file: Path, steps: int, threads: int) -> float:
    """By its own clock, which leaves out its start and its load."""
    options = (
        f"-c {TOKENS} -b {TOKENS} -ub {TOKENS} -t {threads} -ngl 0 -fa on --diffusion-steps {steps} "
        "--diffusion-eps 0.001 --temp {temperature} --top-k {top_k} --top-p {top_p} --seed {seed}"
    ).format(**SAMPLING)
    log = peer_log([program, "-m", file, "-p", PROMPT, *options.split()])
    return float(re.findall(rb"time per step: ([\d.]+)ms", log)[0]) / 1000


def our_step(engine: Any, length: int, steps: int) -> float:
    began = perf_counter()
    trace = engine.generate(
        PROMPT, length=length, block_length=length, steps=steps, early_stop=False, **SAMPLING
    )
    assert trace.usage.forward_passes == steps
    return (perf_counter() - began) / steps


def bare_pass(engine: Any) -> float:
    """What the peer's pass would cost in this build of llama.cpp: every row, and no sampling."""
    positions = list(range(TOKENS))
    began = perf_counter()
    for _ in range(4):
        engine._denoiser.predict([Query(positions, positions, range(TOKENS))])
    return (perf_counter() - began) / 4


def quality() -> None:
    engines = {k: playground.load(FALLBACK.name, device="cpu", quantization=k) for k in ("none", *GGUF_TYPES)}
    samples = masked_samples(engines["none"], PROSE.read_text().split("\n\n"), draws=8)
    picked, seconds = timed_picks(engines, samples)
    print(f"{len(picked['none'])} masked positions")
    print("| Type | Held | Same token as torch float32 | Speed |\n|---|---|---|---|")
    for kind, engine in engines.items():
        held, same = format_bytes(engine.info.bytes_held), share_equal(picked[kind], picked["none"])
        print(f"| {kind} | {held} | {same:.1%} | {seconds['none'] / seconds[kind]:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", default=PEER)
    parser.add_argument("--file", type=Path, help="a LLaDA file; by default, one with random weights")
    parser.add_argument("--type", choices=GGUF_TYPES, default="q8_0", help="of the random file")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quality", action="store_true")
    arguments = parser.parse_args()
    if arguments.quality:
        quality()
        return
    if not arguments.peer:
        parser.error("llama-diffusion-cli is not on the PATH. Give --peer; conda-forge's llama.cpp has it.")
    check_same_text(arguments.peer)

    with TemporaryDirectory() as folder:
        file = arguments.file or random_llada(Path(folder), arguments.type)
        engine = playground.load(file, device="cpu", flash_attention=True)
        length = TOKENS - engine.generate(PROMPT, length=1).usage.prompt_tokens
        print(f"{engine.info.dtype}, {TOKENS} tokens of which {length} masked, {arguments.steps} steps")
        for threads in arguments.threads:
            torch.set_num_threads(threads)
            rounds = [
                {
                    "llama-diffusion-cli": peer_step(arguments.peer, file, arguments.steps, threads),
                    "playground": our_step(engine, length, arguments.steps),
                    "bare pass, all rows": bare_pass(engine),
                }
                for _ in range(arguments.rounds)
            ]
            print(f"threads: {threads}")
            for side in rounds[0]:
                ratios = [times[side] / times["llama-diffusion-cli"] for times in rounds]
                spread = f"{median(ratios):.2f} of the peer's time ({min(ratios):.2f} to {max(ratios):.2f})"
                print(
                    f"  {side:20} {median(times[side] for times in rounds) * 1000:5.0f} ms a step, {spread}"
                )


if __name__ == "__main__":
    main()
