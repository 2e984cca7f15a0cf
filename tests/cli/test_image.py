"""The image command."""

import json

from PIL import Image

from tests.support.cli import run_cli
from tests.support.pipelines import engine, folder, photo, same


def test_the_command_writes_its_pictures_and_checks_the_name_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo().save("start.jpg")
    flags = ["--model", folder("sd"), "--steps", 2, "--seed", 1, "--image", "start.jpg", "--json"]
    result = run_cli("image", "a cat", *flags)
    assert (result.returncode, json.loads(result.stdout)["files"]) == (0, ["image-1.png"])
    expected = engine("sd").generate("a cat", steps=2, seed=1, image="start.jpg")
    assert same([Image.open("image-1.png")], expected.images)
    refused = run_cli("image", "a cat", "--model", "no/such", "--out", "absent/cat.png")
    assert (refused.returncode, "cannot be written" in refused.stderr) == (1, True)
