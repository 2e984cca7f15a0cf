"""A loaded model as the page, the API and the lab see it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from playground.engines.base import SETTINGS, ModelInfo, Resolver
from playground.sampling import registry
from playground.settings.caps import NO_CAPS, Caps
from playground.settings.description import checked


@dataclass(frozen=True)
class ModelDescription:
    """It holds no weights and can be pickled, so the engine may be in another process."""

    info: ModelInfo
    resolver: Resolver
    sizes: Mapping[str, int]  # in bytes, for each quantization that it can be loaded with here

    @property
    def controls(self) -> frozenset[str]:
        return self.resolver.controls

    @property
    def rules(self) -> dict[str, str]:
        """The names that the setting `rule` takes here, beside "off", each with a line of help."""
        known = registry.registered() if "rule" in self.controls else {}
        return {name: rule.help for name, rule in known.items()}

    def resolve(self, settings: Mapping[str, Any], caps: Caps = NO_CAPS) -> dict[str, Any]:
        """The settings that a run would have."""
        return dict(self.resolver.resolve(self.info.name, checked(SETTINGS[self.info.kind], settings), caps))
