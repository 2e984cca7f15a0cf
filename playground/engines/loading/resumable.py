"""Downloads that can be stopped and taken up again.

The hub client throws a partial file away, and its Xet transfers cannot be stopped one by one. So this
fetches a file over HTTP to where the client keeps it, and the client then finds it there.
"""

import hashlib
import re
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import http_get, repo_folder_name
from huggingface_hub.utils import WeakFileLock, build_hf_headers

_SUFFIX = ".resumable"
_SHA256 = re.compile(r"[0-9a-f]{64}")
_CHUNK = 2**20  # a download can stop only between chunks, and the client's own are ten times this


def was_begun(name: str) -> bool:
    return any((Path(constants.HF_HUB_CACHE) / _folder_of(name) / "blobs").glob(f"*{_SUFFIX}"))


def fetch(name: str, filename: str, revision: str | None, bar: Any) -> Path | None:
    """The file in the cache, or None if it is left to the client. `bar` may raise, to stop the download."""
    remote = get_hf_file_metadata(hf_hub_url(name, filename, revision=revision))
    etag, size = remote.etag or "", remote.size or 0
    if not etag.isalnum() or not 0 < size <= constants.MAX_HTTP_DOWNLOAD_SIZE:
        return None
    cache, url = Path(constants.HF_HUB_CACHE), hf_hub_url(name, filename, revision=remote.commit_hash)
    blob, lock = (
        cache / _folder_of(name) / "blobs" / etag,
        cache / ".locks" / _folder_of(name) / f"{etag}.lock",
    )
    for folder in (blob.parent, lock.parent):
        folder.mkdir(parents=True, exist_ok=True)
    constants.DOWNLOAD_CHUNK_SIZE = _CHUNK
    partial = blob.with_suffix(_SUFFIX)
    with WeakFileLock(lock):
        while not blob.exists():
            with partial.open("ab") as file:
                if (had := file.tell()) < size:
                    http_get(
                        url,
                        file,
                        resume_size=had,
                        headers=build_hf_headers(),
                        expected_size=size,
                        tqdm_class=bar,
                    )
            if not had or _is_whole(partial, etag, size):
                partial.replace(blob)
            partial.unlink(missing_ok=True)
    return blob


def _is_whole(path: Path, etag: str, size: int) -> bool:
    """What an earlier process wrote may have been damaged since. The etag of weights is their checksum."""
    with path.open("rb") as file:
        matches = not _SHA256.fullmatch(etag) or hashlib.file_digest(file, "sha256").hexdigest() == etag
    return matches and path.stat().st_size == size


def _folder_of(name: str) -> str:
    return repo_folder_name(repo_id=name, repo_type="model")
