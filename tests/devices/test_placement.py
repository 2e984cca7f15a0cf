"""What is admitted finds a place on the cards, and nowhere else."""

import json
from collections import Counter

import pytest
import torch
from accelerate.utils import check_device_map

from playground import PlaygroundError, loading
from playground.devices import hardware
from playground.engines.transformers_loader import TransformersLoader
from playground.models import catalogue
from playground.models.spec import ModelSpec
from playground.serving.executors.local.pool import Pool
from playground.settings.loading import LoadOptions
from playground.status import ignore_progress
from tests.support.cards import GIB, Card, show_to_torch
from tests.support.loaders import loader_for
from tests.support.oracle import FOLDERS, ORACLE

LLADA_8B = {"d_model": 4096, "n_heads": 32, "n_kv_heads": 32, "n_layers": 32, "mlp_hidden_size": 12288}
LLADA_8B |= {"vocab_size": 126464, "embedding_size": 126464, "weight_tying": False}


@pytest.fixture
def llada_on(monkeypatch, tmp_path):
    """The loader of a model of LLaDA-8B's shape, which needs no weights to plan."""
    config = json.loads((ORACLE / "llada" / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | LLADA_8B))

    def recognise(*cards, **options):
        if cards:
            show_to_torch(monkeypatch, cards)
        return loader_for(str(tmp_path), LoadOptions(**options))

    return recognise


def bytes_by_card(loader):
    places = loader._device_map()
    check_device_map(loader._skeleton, places)
    sizes = Counter()
    for name, weight in loader._skeleton.named_parameters():
        [card] = (card for path, card in places.items() if not path or f"{name}.".startswith(f"{path}."))
        sizes[card] += weight.numel() * 2
    return sizes


def test_llada_on_ten_and_eight_gigabytes_is_refused_and_is_not_the_default(llada_on):
    loader = llada_on(Card(total=10 * GIB), Card(total=8 * GIB))
    with pytest.raises(PlaygroundError, match=r"needs 16\.0 GB, and there is room for 15\.4 GB.*int8"):
        loader.check_fits(loader.memory_budget)
    assert catalogue.LLADA not in loading.preferred_models(LoadOptions())


def test_whatever_is_admitted_is_placed_within_each_cards_room(llada_on):
    refused = []
    for sizes in [
        (12, 12),
        (11, 8),
        (8, 11),
        (10, 9),
        (10, 8),
        (8, 8, 8),
        (6, 8, 7),
        (16, 1, 3),
        (6, 6, 6, 6),
    ]:
        loader = llada_on(*(Card(total=size * GIB, others=GIB // 3) for size in sizes))
        if loader.bytes_needed <= loader.memory_budget:
            assert loader.has_room()
            assert all(size <= hardware.room_on(card) for card, size in bytes_by_card(loader).items())
        else:
            refused.append(sizes)
            assert catalogue.LLADA not in loading.preferred_models(LoadOptions())
    assert refused == [(10, 8)]


def test_a_model_takes_the_emptiest_card_or_spreads_evenly(llada_on):
    loader = llada_on(Card(total=24 * GIB, ours=2 * GIB), Card(total=24 * GIB))
    assert loader._device_map() == {"": torch.device("cuda", 1)}
    sizes = bytes_by_card(llada_on(Card(total=16 * GIB), Card(total=16 * GIB)))
    assert sorted(sizes) == [0, 1] and max(sizes.values()) < 9.1e9


def test_other_programs_count_against_admission_and_our_own_models_do_not(llada_on):
    loader = llada_on(Card(total=24 * GIB, others=8 * GIB))
    assert loader.memory_budget == int(13.6 * GIB) < loader.bytes_needed
    loader = llada_on(card := Card(total=24 * GIB, ours=8 * GIB))
    assert loader.memory_budget == int(20.4 * GIB) and not loader.has_room()
    card.ours, card.others = 0, 8 * GIB  # as llama.cpp holds a model
    assert llada_on().memory_budget == int(20.4 * GIB) and not loader.has_room()
    card.others = 0
    assert loader.has_room()


def test_room_that_is_gone_by_the_load_is_an_error(llada_on):
    loader = llada_on(first := Card(total=12 * GIB), Card(total=12 * GIB))
    first.others = 10 * GIB
    with pytest.raises(PlaygroundError, match=r"only 2\.1 GB on cuda:0 and 12\.9 GB on cuda:1 is free"):
        loader._device_map()


def test_a_larger_budget_may_use_what_is_kept_free(llada_on):
    loader = llada_on(Card(total=16 * GIB))
    assert loader.bytes_needed > loader.memory_budget
    assert loader._device_map() == {"": torch.device("cuda", 0)}


@pytest.mark.parametrize("scheme", ["none", "int4"])
@pytest.mark.parametrize("folder", FOLDERS)
def test_every_family_spreads_with_its_tied_weights_together(monkeypatch, folder, scheme):
    show_to_torch(monkeypatch, cards := [Card(), Card()])
    loader = loader_for(str(ORACLE / folder), LoadOptions(quantization=scheme))
    for card in cards:
        card.total = loader.bytes_needed
    places = loader._device_map()
    check_device_map(loader._skeleton, places)
    assert set(places.values()) == {0, 1}
    homes = {}
    for name, weight in loader._skeleton.named_parameters(remove_duplicate=False):
        [card] = (card for path, card in places.items() if f"{name}.".startswith(f"{path}."))
        assert homes.setdefault(id(weight), card) == card


@pytest.mark.parametrize(("budget", "kept"), [(None, ["dream"]), (10**9, ["llada", "dream"])])
def test_the_pool_unloads_until_the_device_really_has_room(monkeypatch, budget, kept):
    monkeypatch.setattr(TransformersLoader, "has_room", lambda loader: False)
    pool = Pool(budget)
    for name in ("llada", "dream"):
        with pool.lease(ModelSpec.parse(str(ORACLE / name), LoadOptions(device="cpu")), ignore_progress):
            pass
    assert [spec.name for spec in pool.loaded()] == [str(ORACLE / name) for name in kept]
