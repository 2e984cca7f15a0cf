"""The user's rules, on their way to the replicas."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ray import cloudpickle

from playground.errors import PlaygroundError
from playground.sampling import plugins, registry, shipped_rules


@dataclass
class Rules:
    """A replica runs each plugin itself. A rule from elsewhere, such as a notebook, is pickled."""

    files: list[Path] = field(default_factory=list)
    pickled: list[bytes] = field(default_factory=list)
    unsent: dict[str, str] = field(default_factory=dict)  # by name, with the cause

    @classmethod
    def of_this_process(cls) -> Self:
        rules = cls()
        for name, rule in registry.registered().items():
            if file := plugins.file_of(rule):
                rules.files.append(file)
            elif rule.function.__module__ != shipped_rules.__name__:
                try:
                    rules.pickled.append(cloudpickle.dumps(rule))
                except Exception as error:
                    rules.unsent[name] = f"{error!s:.200}"
        return rules

    def register(self) -> None:
        plugins.load_plugins(self.files)
        for rule in map(cloudpickle.loads, self.pickled):
            registry.rule(rule.name, options=rule.options, remasks=rule.remasks)(rule.function)

    def check_sent(self, name: str) -> None:
        if name in self.unsent:
            cure = "Put it in a file, and name that with --plugin"
            message = f"The rule {name} cannot be sent to the replicas: {self.unsent[name]}. {cure}."
            raise PlaygroundError(message, "rule")
