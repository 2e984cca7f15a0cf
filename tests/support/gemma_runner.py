"""A scripted stand-in for llama-diffusion-gemma-visual-server. It runs no model.

The last message is the script: JSON with the `blocks` to write, and perhaps a `fault`. Any other text is
echoed as one block. A file beside the model, named `start`, scripts the start; `log` records what happened.
"""

import json
import os
import sys
import time
from pathlib import Path

CANVAS = 8  # in characters, each of which is a token in the tests' vocabulary
FOLDER = Path(sys.argv[1]).parent


def say(line):
    sys.stdout.buffer.write(line.encode() + b"\n")
    sys.stdout.flush()


def quoted(text):
    return json.dumps(text, ensure_ascii=False)


def note(**facts):
    with (FOLDER / "log").open("a") as log:
        print(json.dumps(facts), file=log)


def answer(path, early):
    if not path.is_file():
        return say("ERR badreq")
    request = json.loads(path.read_text(encoding="utf-8"))
    note(request=request, path=str(path))
    content = request["messages"][-1]["content"]
    script = json.loads(content) if content.startswith("{") else {"blocks": [content]}
    fault, whole, blocks = script.get("fault"), "", script.get("blocks", [])[: request["n_blocks"]]
    for block, text in enumerate(blocks):
        for step, draft in enumerate([text[::-1], text]):
            print("a pass " * 20_000, file=sys.stderr)  # more than a pipe holds
            say(f"F {block} {step} 48 {quoted(draft)}")
        whole += text
        say("chatter from a backend")
        say(f"C {block} {quoted(whole)}")
    if fault == "crash":
        sys.stdout.write('F 1 0 48 "half a rec')
        sys.exit("CUDA error: out of memory")
    if fault == "hang":
        time.sleep(600)
    if fault:
        say(fault)
        if not fault.startswith(("ERR toolong", "ERR gen")):
            return None
    if blocks and not early:
        tokens = script.get("tokens", len(whole))
        say(f"STATS prompt_n=21 predicted_n={tokens} wall_ms=1.5 blocks={len(blocks)} canvas={CANVAS} new=x")
    return say("DONE")


def main():
    note(pid=os.getpid(), **{name: os.environ.get(name) for name in ("NGL", "FA", "MAXTOK")})
    start = (FOLDER / "start").read_text() if (FOLDER / "start").exists() else ""
    if start == "fail":
        sys.exit("failed to load model")
    if start == "hang":
        time.sleep(600)
    say("READY 300" if start == "early" else f"READY 300 {min(int(os.environ['MAXTOK']) or 512, 512)}")
    for line in sys.stdin:
        answer(Path(line.rstrip("\n")), early=start == "early")


main()
