"""Engines turn requests into frames. Importing this package loads no torch."""

from playground.engines.base import Plan
from playground.settings import LoadOptions
from playground.status import Progress, ignore_progress


def plan(name: str, options: LoadOptions, progress: Progress = ignore_progress) -> Plan:
    """Pick the engine for a model from its small files, before any weights are fetched."""
    from playground.engines.repository import Repository

    repository = Repository(name, progress)
    repository.require("config.json")

    from playground.engines.checkpoint import CheckpointPlan

    return CheckpointPlan(repository, options)
