"""A run gives the same tokens whatever shares its steps."""

import pytest

from playground.engines.base import Request
from playground.sampling.upload import Upload
from tests.support.batches import REQUESTS, check_batch_equals_alone
from tests.support.oracle import FOLDERS, tiny


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_request_gets_the_tokens_that_it_would_get_alone(folder):
    check_batch_equals_alone(tiny(folder), REQUESTS)


@pytest.mark.slow
def test_so_it_does_on_trained_weights(modernbert):
    check_batch_equals_alone(modernbert, [Request(r.prompt, {**r.settings, "steps": 6}) for r in REQUESTS])


@pytest.mark.parametrize("cache", ["prefix", "dual"])
@pytest.mark.parametrize("folder", ["llada", "modernbert"])
def test_a_cache_is_updated_in_place_and_is_exact_while_nothing_has_changed(folder, cache):
    engine = tiny(folder)
    run = engine.start(Request("Name a boat.", {"length": 48, "block_length": 8, "cache": cache}))
    [full] = run.sampler.queries(Upload())
    [first] = engine._denoiser.predict([full])
    addresses = [kept.data_ptr() for kept in full.cache.values()]
    run.sampler.advance({})
    [partial] = run.sampler.queries(Upload())
    [second] = engine._denoiser.predict([partial])
    assert len(partial.window) == (8 if cache == "dual" else 48)
    assert (first - second).abs().max() < 1e-4
    assert [kept.data_ptr() for kept in partial.cache.values()] == addresses
    engine.release(run)
    assert partial.cache == {}


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_fast_preset_changes_defaults_and_yields_to_settings(folder):
    exact, fast = (tiny(folder).resolve({"preset": preset, "seed": 0}) for preset in ("exact", "fast"))
    assert fast["threshold"] not in ("off", exact["threshold"])
    assert fast["cache"] != "none"
    assert tiny(folder).resolve({"preset": "fast", "threshold": "off"})["threshold"] == "off"
