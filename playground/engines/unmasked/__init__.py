"""Text models without a mask token."""

from playground.engines.base import Plan
from playground.engines.repository import Repository
from playground.settings import LoadOptions


def plan_unmasked(repository: Repository, options: LoadOptions) -> Plan | None:
    """None for a model of a masked family."""
    return None
