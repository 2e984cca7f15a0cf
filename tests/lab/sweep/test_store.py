"""A store gives a run back only if making it again would give the same."""

import json
import shutil
import sqlite3
import stat
import sys
from contextlib import closing

import pytest
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

import playground
from playground.lab.sweep import sweep
from playground.lab.sweep.store import RunStore
from tests.support.adapters import text_adapter
from tests.support.oracle import ORACLE
from tests.support.rules import temporary_rules
from tests.support.servers import ROOT

# Release 0.1.0 made it, by the sweep in `run` on tiny/llada, on a folder ./local, and raw on tiny/dream.
RELEASED = ROOT / "tests/data/sweep-v1.runs"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "sweep.runs"


@pytest.fixture
def run(store):
    fixed = {"expected": "x", "vary": {"steps": [2, 4]}, "length": 4, "temperature": 1, "device": "cpu"}
    return lambda model, **more: sweep("A boat", model=model, **{"store": store} | fixed | more)


def rows_of(store):
    with closing(sqlite3.connect(store)) as database:
        return set(database.execute("SELECT * FROM runs"))


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def train_further(folder):
    tensors = load_file(folder / "model.safetensors")
    save_file({name: tensor * 1.5 for name, tensor in tensors.items()}, folder / "model.safetensors")


def update(hub, name, folder):
    """Main gets a new commit, and the user fetches it as `hf download` does."""
    hub.folders[f"{name}@next"], at = folder, hub.at
    hub.at = lambda name, revision: at(name, "next" if revision in ("", "main") else revision)
    for file in folder.iterdir():
        hf_hub_download(name, file.name)


CHANGES = {
    "config": lambda folder: edit(folder / "config.json", rms_norm_eps=0.1),
    "template": lambda folder: edit(
        folder / "tokenizer_config.json", chat_template="{{ messages[0].content }}"
    ),
    "template file": lambda folder: (folder / "chat_template.jinja").write_text("{{ messages[0].content }}"),
    "weights": train_further,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_checkpoint_is_run_again(run, copy_of, change):
    folder = copy_of("dream")
    run(folder)
    (folder / "README.md").write_text("Notes change no answer.")
    assert run(folder).resumed == 2
    CHANGES[change](folder)
    again = run(folder)
    assert (again.resumed, again.status) == (0, "Finished 2 of 2 runs")
    assert [c.text for c in again.cells] == [c.text for c in run(folder, store=None, seed=again.seed).cells]


def test_a_path_with_a_tilde_is_watched_too(run, copy_of, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    folder = copy_of("dream")
    assert [run("~/dream", store="~/runs").resumed for _ in range(2)] == [0, 2]
    train_further(folder)
    assert run("~/dream", store=tmp_path / "runs").resumed == 0


@pytest.mark.parametrize("as_the_model", [False, True])
def test_an_adapter_with_another_alpha_is_run_again(run, tmp_path, as_the_model):
    adapter = text_adapter(tmp_path / "lora")
    named = {"model": adapter} if as_the_model else {"model": ORACLE / "dream", "adapter": str(adapter)}
    assert [run(**named).resumed for _ in range(2)] == [0, 2]
    edit(adapter / "adapter_config.json", lora_alpha=64)
    again = run(**named)
    assert (again.resumed, again.status) == (0, "Finished 2 of 2 runs")


def test_a_new_commit_on_the_hub_is_run_again(run, hub, copy_of):
    hub.folders["tiny/dream"] = ORACLE / "dream"
    assert [run("tiny/dream").resumed for _ in range(2)] == [0, 2]
    train_further(newer := copy_of("dream"))
    update(hub, "tiny/dream", newer)
    again = run("tiny/dream")
    assert (again.resumed, again.status) == (0, "Finished 2 of 2 runs")


def test_a_rule_whose_code_has_changed_is_run_again(run):
    def resumed_with(helper):
        names = {"Choice": playground.Choice}
        exec(f"def pick(masks): return {helper}\ndef mine(step): return Choice(pick(step.masks))", names)
        with temporary_rules():
            playground.rule("mine")(names["mine"])
            result = run(ORACLE / "llada", rule="mine", vary={"seed": [1, 2]})
        assert result.status == "Finished 2 of 2 runs"
        return result.resumed

    assert list(map(resumed_with, ["masks[:1]", "masks[:1]", "masks[-1:]", "masks[:1]"])) == [0, 2, 0, 2]


def test_a_released_store_keeps_its_runs_and_gives_those_of_the_same_commit(run, store, hub, loads):
    shutil.copy(RELEASED, store)
    hub.folders["tiny/llada"] = ORACLE / "llada"
    kept = run("tiny/llada")
    assert (kept.resumed, loads) == (2, [])
    fresh = run("tiny/llada", store=None, seed=kept.seed)
    assert [cell.trace.text for cell in kept.cells] == [cell.text for cell in fresh.cells]
    update(hub, "tiny/llada", ORACLE / "llada")
    assert run("tiny/llada").resumed == 0
    assert rows_of(RELEASED) < rows_of(store)
    assert [RunStore(store).get(key)[0].prompt for key, *_ in rows_of(RELEASED)] == ["A boat"] * 6


def test_released_runs_that_cannot_be_proven_the_same_are_made_again(run, store, hub, copy_of, monkeypatch):
    shutil.copy(RELEASED, store)
    hub.folders["tiny/dream"] = ORACLE / "dream"
    monkeypatch.chdir(copy_of("llada", "local").parent)
    for again in (run("./local"), run("tiny/dream", raw=True)):
        assert (again.resumed, again.status) == (0, "Finished 2 of 2 runs")


@pytest.mark.skipif(sys.platform == "win32", reason="has no such rights")
@pytest.mark.parametrize("is_old", [False, True])
def test_only_its_owner_can_read_a_store(store, is_old):
    if is_old:
        shutil.copy(RELEASED, store).chmod(0o644)
    RunStore(store).seed()
    assert stat.S_IMODE(store.stat().st_mode) == 0o600
