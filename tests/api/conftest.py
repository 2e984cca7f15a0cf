import shutil

import pytest

from tests.support.oracle import ORACLE
from tests.support.scripted import scripted
from tests.support.servers import engine_of, served
from tests.support.tool_use import TOOL_TEMPLATE


@pytest.fixture(scope="package")
def tool_server(tmp_path_factory):
    """Its template has tools and thinking, and it has defaults of its own."""
    folder = shutil.copytree(ORACLE / "a2d-qwen3-mdlm", tmp_path_factory.mktemp("tools") / "mdlm")
    (folder / "chat_template.jinja").write_text(TOOL_TEMPLATE)
    with served(
        model=[str(folder)], default=["preset=fast", "cache=none", "length=48", "edit_steps=3"]
    ) as server:
        yield server


@pytest.fixture
def script(tool_server, monkeypatch):
    """Makes the model write a text, and gives the max_tokens for it."""

    def write(text, length=0):
        stops = max(length - scripted(text)[1], 1)
        engine, length = scripted(text + "<|im_end|>" * stops)
        monkeypatch.setattr(engine_of(tool_server.backend), "_denoiser", engine._denoiser)
        return length

    return write
