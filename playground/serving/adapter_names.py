"""The adapters that a server knows, and their short names."""

from collections.abc import Iterable
from itertools import count

from playground.engines.base import KINDS, Kind
from playground.engines.loading.names import LocalPath, decide
from playground.settings.adapters import Adapter


class AdapterNames:
    """An adapter at a path has the path's last part as its id, which visitors and saved pictures get."""

    def __init__(self, offered: Iterable[str]) -> None:
        self.ids: dict[str, str] = {}  # by location
        self.used: dict[Kind, dict[str, None]] = {kind: {} for kind in KINDS}  # locations, in order
        self.learn(offered)

    def learn(self, adapters: Iterable[str], kind: Kind | None = None) -> None:
        """With `kind`, they have loaded on such a model."""
        for adapter in map(Adapter.parse, adapters):
            if adapter.name not in self.ids and isinstance(decide(adapter.name), LocalPath):
                stem, taken = adapter.stem.strip(".") or "adapter", set(self.ids.values())
                names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
                self.ids = self.ids | {adapter.name: next(name for name in names if name not in taken)}
            if kind:
                self.used[kind] = self.used[kind] | {adapter.name: None}

    def located(self, adapters: Iterable[str]) -> tuple[str, ...]:
        return _renamed(adapters, {public: location for location, public in self.ids.items()})

    def public(self, adapters: Iterable[str]) -> tuple[str, ...]:
        return _renamed(adapters, self.ids)


def _renamed(adapters: Iterable[str], names: dict[str, str]) -> tuple[str, ...]:
    return tuple(
        str(one._replace(name=names.get(one.name, one.name))) for one in map(Adapter.parse, adapters)
    )
