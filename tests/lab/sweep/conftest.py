import pytest

from playground.engines.masked.loader import MaskedLoader


@pytest.fixture
def loads(monkeypatch):
    """Each real load and close, in order."""
    events, load = [], MaskedLoader.load

    def watched(loader):
        spec = loader.files.spec
        events.append((spec.source.place, spec.options.quantization))
        engine = load(loader)
        close = engine.close
        engine.close = lambda: (events.append("closed"), close())
        return engine

    monkeypatch.setattr(MaskedLoader, "load", watched)
    return events
