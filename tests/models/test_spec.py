"""What a model's name means, and when two models are the same."""

import json
import pickle
import shutil

import pytest

import playground
from playground.errors import ModelUnavailableError
from playground.models.files import find_files
from playground.models.repository import Repository
from playground.models.spec import ModelSpec, Source
from playground.settings.loading import LoadOptions
from tests.support.adapters import text_adapter
from tests.support.oracle import ORACLE


def fingerprint(name, **options):
    return find_files(ModelSpec.parse(str(name), LoadOptions(**options))).fingerprint()


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def test_a_name_keeps_the_meaning_that_it_was_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    on_the_hub = Source.parse("m/x")
    (tmp_path / "m/x").mkdir(parents=True)
    here = pickle.loads(pickle.dumps(Source.parse("m/x")))
    assert (Repository(on_the_hub).is_local, Repository(here).is_local) == (False, True)
    (tmp_path / "m/x").rmdir()
    with pytest.raises(ModelUnavailableError, match="The folder x is not there"):
        Repository(here)


def test_spellings_of_one_folder_are_one_model_whose_label_is_no_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "private/x").mkdir(parents=True)
    sources = [
        Source.parse(name) for name in ("private/x", "./private/x/", "~/private/x", f"{tmp_path}/private/x")
    ]
    assert (len(set(sources)), {source.label for source in sources}) == (1, {"x"})


def test_the_fingerprint_follows_every_file_that_can_change_an_answer_and_no_other(copy_of, tmp_path):
    folder, adapter = copy_of("dream"), text_adapter(tmp_path / "lora")
    (folder / "README.md").write_text("Notes")
    (folder / "optimizer.pt").write_text("A trainer's state")
    assert fingerprint(folder) == fingerprint(ORACLE / "dream")

    seen = [fingerprint(folder), fingerprint(folder, adapter=f"{adapter}:0.5")]
    for edit in (
        lambda: None,
        lambda: change(folder / "config.json", rope_theta=7.0),
        lambda: (folder / "chat_template.jinja").write_text("{{ messages[0].content }}"),
        lambda: change(adapter / "adapter_config.json", lora_alpha=99),
        lambda: shutil.copyfile(ORACLE / "llada" / "model.safetensors", folder / "model.safetensors"),
    ):
        edit()
        seen.append(fingerprint(folder, adapter=adapter))
    assert len(set(seen)) == len(seen)


def test_a_download_has_the_fingerprint_of_its_folder(hub):
    hub.folders["test/llada"] = ORACLE / "llada"
    assert playground.load("test/llada").info.fingerprint == fingerprint(ORACLE / "llada")
