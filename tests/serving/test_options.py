"""Where the server's options come from."""

import pytest

from playground import PlaygroundError
from playground.serving.options import ServeOptions
from playground.settings.description import validate


def test_flags_beat_the_environment_which_beats_the_env_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        '\ufeffPLAYGROUND_MODEL="a/b, c/d"',
        "PLAYGROUND_MAX_QUEUE='5'",
        "PLAYGROUND_DTYPE=float16",
        "OTHER=1",
    ]
    (tmp_path / ".env").write_bytes("\r\n".join(lines).encode())
    monkeypatch.setenv("PLAYGROUND_DTYPE", "bfloat16")
    monkeypatch.setenv("PORT", "8001")
    options = validate(ServeOptions, {"host": None})
    assert (options.model, options.max_queue, options.dtype) == (["a/b", "c/d"], 5, "bfloat16")
    assert (options.host, options.port) == ("127.0.0.1", 8001)
    monkeypatch.setenv("PLAYGROUND_PORT", "8002")
    assert validate(ServeOptions, {}).port == 8002
    assert validate(ServeOptions, {"port": "8003"}).port == 8003
    monkeypatch.setenv("PLAYGROUND_PORT", "many")
    with pytest.raises(PlaygroundError, match="port must be"):
        validate(ServeOptions, {})
