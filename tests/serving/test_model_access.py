"""The names under which models are served, and who may choose others."""

import pytest

from playground import PlaygroundError
from playground.serving.access import ModelAccess
from playground.serving.options import ServeOptions


def names(**options):
    return ModelAccess(ServeOptions(_env_file=None, **options), lambda kind: None)


def test_public_ids_are_distinct_and_are_never_paths():
    models = ["/a/final", "/b/final/", "~/c/x.gguf", "owner/repo:y.gguf", "owner/name", "/d/other"]
    served = names(model=models, image_model="/e/final")
    assert list(served.ids("text")) == [
        "final",
        "final-2",
        "x.gguf",
        "owner/repo:y.gguf",
        "owner/name",
        "other",
    ]
    assert served.ids("image") == {"final-3": "/e/final"}
    message = r"/a/final and owner/name failed: '/home/me/.cache/x.bin' (C:\Users\me\y.bin)"
    assert served.redact(message) == "final and owner/name failed: 'x.bin' (y.bin)"
    assert names(model=models[:2], served_model_name="mine").ids("text") == {
        "mine": "/a/final",
        "final": "/b/final/",
    }
    with pytest.raises(PlaygroundError, match="one name for each model"):
        names(model=["a/b"], served_model_name=["x", "y"])


def test_only_loopback_or_the_flag_frees_the_choice():
    hosts = {"127.0.0.1": True, "localhost": True, "[::1]": True, "0.0.0.0": False, "::": False, "box": False}
    assert {host: names(host=host).any_allowed for host in hosts} == hosts
    assert names(host="0.0.0.0", allow_any_model=True).any_allowed
