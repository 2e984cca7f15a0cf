"""What a save keeps of the file that it replaces, and what it clears away."""

import os
import stat
import subprocess
import sys

import pytest

from playground.atomic import write_atomically

KILLED = """import os, sys
from playground.atomic import write_atomically
os.fsync = lambda descriptor: os._exit(9)
write_atomically(sys.argv[1], b"lost")
"""


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_save_keeps_the_mode_and_follows_a_link(tmp_path, mode):
    path, link = tmp_path / "run.json", tmp_path / "latest.json"
    path.write_bytes(b"old")
    path.chmod(mode)
    link.symlink_to(path)
    write_atomically(link, b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode), link.is_symlink()) == (b"new", mode, True)


def test_a_save_clears_what_killed_saves_left_and_nothing_else(tmp_path, monkeypatch):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "a.json"]).returncode == 9
    assert len(list(tmp_path.iterdir())) == 1
    old, recent, foreign = (
        f".{'a' * 32}.{'0' * 8}-1.partial",
        f".{'b' * 32}.{'0' * 8}-1.partial",
        "notes.partial",
    )
    for name in (old, recent, foreign):
        (tmp_path / name).touch()
    for name in (old, foreign):
        os.utime(tmp_path / name, (0, 0))

    def save_another_meanwhile(descriptor):
        monkeypatch.undo()
        write_atomically(tmp_path / "b.json", b"b")

    monkeypatch.setattr(os, "fsync", save_another_meanwhile)
    write_atomically(tmp_path / "a.json", b"a")
    assert {path.name for path in tmp_path.iterdir()} == {"a.json", "b.json", recent, foreign}
