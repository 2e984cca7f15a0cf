"""A loaded model as the page, the API and the lab see it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from playground.engines.base import SETTINGS, ModelInfo, Resolver
from playground.engines.text.resolver import TextResolver
from playground.models.spec import ModelSpec
from playground.sampling import registry
from playground.settings.caps import NO_CAPS, Caps
from playground.settings.description import checked


@dataclass(frozen=True)
class ModelDescription:
    """It holds no weights and can be pickled, so the engine may be in another process."""

    info: ModelInfo
    resolver: Resolver
    sizes: Mapping[str, int]  # in bytes, for each quantization that it can be loaded with here
    max_batch: int = 1
    can_replay: bool = False

    @property
    def controls(self) -> frozenset[str]:
        return self.resolver.controls

    @property
    def rules(self) -> dict[str, str]:
        """The names that the setting `rule` takes here, beside "off", each with a line of help."""
        known = registry.registered() if "rule" in self.controls else {}
        return {name: rule.help for name, rule in known.items()}

    def named_as(self, spec: ModelSpec) -> "ModelDescription":
        return replace(self, info=replace(self.info, name=spec.name, adapter=spec.adapter_names))

    def serving(self, defaults: Mapping[str, Any]) -> "ModelDescription":
        """As a server with these text defaults runs it."""
        if defaults and isinstance(self.resolver, TextResolver):
            return replace(self, resolver=self.resolver.serving(defaults))
        return self

    def resolve(self, settings: Mapping[str, Any], caps: Caps = NO_CAPS) -> dict[str, Any]:
        """The settings that a run would have."""
        return dict(self.resolver.resolve(self.info.name, checked(SETTINGS[self.info.kind], settings), caps))
