import pytest

import playground
from tests.support.gemma import write_tiny_gemma


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tiny_gemma(tmp_path_factory.mktemp("gemma"), full=True)


@pytest.fixture(scope="module")
def gemma(folder):
    return playground.load(folder, device="cpu")
