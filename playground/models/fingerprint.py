"""A checksum of every file that can change a model's answers. A copy elsewhere has the same one."""

import hashlib
import json
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from time import time

from playground.atomic import write_atomically
from playground.errors import PlaygroundError

# A trainer's state, a README and a sweep's results may lie in the same folder, and change no answer.
_READ_BY_LOADERS = re.compile(
    r"(config|(generation|tokenizer|adapter|scheduler|(pre)?processor)_config|model_index"
    r"|special_tokens_map|added_tokens|tokenizer|vocab|chat_template)\.json"
    r"|.*\.(jinja|model)|(vocab|merges)\.txt|bpe\.codes"
    r"|(adapter_model|(diffusion_)?(pytorch_)?model)([.-].*)?\.(safetensors|bin|json)"
)
_INDEX = re.compile(r".*\.index(\.\w+)?\.json")
# The hub gives only the form that a loader prefers, and a clone of the repository has both.
_SUPERSEDED_BY_TOKENIZER_JSON = re.compile(r"vocab\..*|merges\.txt|bpe\.codes|.*\.model")
_SHA256 = re.compile(r"[0-9a-f]{64}")
_SMALLEST_NOTED_ON_DISK = 64 * 2**20
_CLOCK_TICK = 2.0  # seconds, on the coarsest file systems


def files_in(folder: Path) -> list[Path]:
    """Those of one checkpoint, tokenizer or scheduler."""
    names = {
        path.name for path in folder.glob("*") if _READ_BY_LOADERS.fullmatch(path.name) and path.is_file()
    }
    for index in [name for name in names if _INDEX.fullmatch(name)]:
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # the loader explains a bad index
            shards = json.loads((folder / index).read_bytes())["weight_map"].values()
            names |= {shard for shard in set(shards) if (folder / shard).is_file()}
    if "tokenizer.json" in names:
        names = {name for name in names if not _SUPERSEDED_BY_TOKENIZER_JSON.fullmatch(name)}
    if any(name.endswith(".safetensors") for name in names):
        names = {name for name in names if ".bin" not in name}
    return [folder / name for name in sorted(names)]


def checksums(paths: Iterable[Path]) -> list[str]:
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(_checksum, paths))


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _checksum(path: Path) -> str:
    path = path.resolve()
    if path.parent.name == "blobs" and _SHA256.fullmatch(path.name):
        return path.name  # the hub's cache names a large file by its checksum
    status = path.stat()
    # A copy can keep the time of modification, but not the time of change.
    version = digest(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    could_change_unseen = status.st_size < _SMALLEST_NOTED_ON_DISK and time() - status.st_ctime < _CLOCK_TICK
    return _read_checksum(path) if could_change_unseen else _noted_checksum(path, version)


@lru_cache(maxsize=4096)
def _noted_checksum(path: Path, version: str) -> str:
    """Reading all of a checkpoint takes about a second a gigabyte, so each version is read once."""
    if path.stat().st_size < _SMALLEST_NOTED_ON_DISK:
        return _read_checksum(path)
    from huggingface_hub import constants

    note = Path(constants.HF_ASSETS_CACHE, "diffusion-playground", "checksums", digest(str(path)))
    with suppress(OSError, ValueError):
        noted_version, checksum = note.read_text().split()
        if noted_version == version:
            return checksum
    checksum = _read_checksum(path)
    with suppress(OSError, PlaygroundError):  # without the note, the next start reads the file again
        note.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(note, f"{version} {checksum}".encode())
    return checksum


def _read_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
