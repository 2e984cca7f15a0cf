"""The names under which models are served, and who may choose others."""

import pytest

from playground import PlaygroundError
from playground.serving.options import ServeOptions
from playground.serving.registry import OWNER, VISITOR, ModelChoice, Registry, caller_of


def registry(**options):
    return Registry(ServeOptions(_env_file=None, **options))


def test_public_ids_are_distinct_and_are_never_paths():
    models = ["/a/final", "/b/final/", "~/c/x.gguf", "owner/repo:y.gguf", "owner/name", "/d/other"]
    served = registry(model=models, image_model="/e/final")
    ids = ["final", "final-2", "x.gguf", "owner/repo:y.gguf", "owner/name", "other"]
    assert (list(served.served("text")), list(served.served("image"))) == (ids, ["final-3"])
    assert [served.spec(VISITOR, ModelChoice(name)).name for name in models] == ids
    assert [served.spec(OWNER, ModelChoice(name)).name for name in ids] == models
    assert list(registry(model=models[:2], served_model_name="mine").served("text")) == ["mine", "final"]
    with pytest.raises(PlaygroundError, match="one name for each model"):
        registry(model=["a/b"], served_model_name=["x", "y"])


def test_looking_a_model_up_leaves_each_kind_its_own_models():
    served = registry(model=["a/text"], image_model="a/picture")
    assert [served.public_id(name) for name in ("a/text", "a/picture")] == ["a/text", "a/picture"]
    assert (list(served.served("text")), list(served.served("image"))) == (["a/text"], ["a/picture"])


def test_nobody_is_the_owner_by_default_and_only_the_flag_frees_a_visitors_choice():
    other = ModelChoice("c/d")
    assert caller_of({}) == VISITOR
    assert registry(model=["a/b"]).spec(OWNER, other).name == "c/d"
    assert registry(model=["a/b"], allow_any_model=True).spec(VISITOR, other).name == "c/d"
    with pytest.raises(PlaygroundError, match="is not served here"):
        registry(model=["a/b"]).spec(VISITOR, other)
