"""What a model's name means, and what is said when the hub has trouble."""

import pickle

import pytest

from playground.engines.loading.names import HubId, LocalPath, decide
from playground.engines.loading.repository import Repository
from playground.errors import HubBusyError, ModelUnavailableError
from tests.support.hub import Handler


def test_a_name_keeps_the_meaning_that_it_was_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    on_the_hub = decide("m/x")
    (tmp_path / "m/x").mkdir(parents=True)
    here = pickle.loads(pickle.dumps(decide("m/x")))
    assert (type(on_the_hub), type(here)) == (HubId, LocalPath)
    assert (Repository(on_the_hub).is_local, Repository(here).is_local) == (False, True)
    (tmp_path / "m/x").rmdir()
    with pytest.raises(ModelUnavailableError, match="The folder m/x is not there"):
        Repository(here)


@pytest.mark.parametrize(("status", "cause"), [(429, "limiting requests"), (500, "fault"), (503, "fault")])
def test_a_busy_hub_is_not_blamed_on_the_name(hub, monkeypatch, status, cause):
    monkeypatch.setattr(Handler, "do_GET", lambda handler: handler.reply(status, b"", {}))
    with pytest.raises(HubBusyError, match=f"{cause}.*{status}.*Try again") as refusal:
        Repository("test/llada").require("config.json")
    assert "name" not in str(refusal.value)
