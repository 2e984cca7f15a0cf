"""The key under which a store keeps a run. It covers all that could change the run's result."""

from dataclasses import dataclass, field
from typing import Self

from playground.engines.base import ModelInfo
from playground.lab.sweep.plan import SweepPlan, Trial
from playground.models.files import ModelFiles
from playground.models.fingerprint import digest
from playground.models.spec import ModelSpec
from playground.sampling import registry
from playground.sampling.rule_source import source_of
from playground.settings.images import PICTURES


@dataclass
class Circumstances:
    """What decides a run beside its request."""

    shared: str
    _rules: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_files(cls, files: ModelFiles, plan: SweepPlan) -> Self:
        return cls._of(files.spec, files.fingerprint(), files.repository.revision, plan)

    @classmethod
    def of_loaded(cls, spec: ModelSpec, info: ModelInfo, plan: SweepPlan) -> Self:
        return cls._of(spec, info.fingerprint, info.revision, plan)

    @classmethod
    def _of(cls, spec: ModelSpec, fingerprint: str | None, commit: str | None, plan: SweepPlan) -> Self:
        pictures = filter(None, (plan.fixed.get(name) for name in PICTURES))
        pixels = [(one.size, one.mode, one.tobytes()) if hasattr(one, "tobytes") else one for one in pictures]
        # The place counts too, since a folder's name can decide its family and its defaults.
        place = spec.source.place, spec.source.filename
        return cls(digest(place, fingerprint, commit, spec.options.model_dump(), pixels))

    def key_of(self, trial: Trial) -> str:
        name = trial.request.settings.get("rule", "off")
        if name not in self._rules:
            rule = registry.find(name)
            self._rules[name] = digest(source_of(rule.function), rule.options, rule.remasks) if rule else ""
        return digest(trial.key, self.shared, self._rules[name])
