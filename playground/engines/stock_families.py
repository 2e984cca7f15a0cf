"""Text models without a mask token: DiffusionGemma, and autoregressive models to race against."""

from playground.engines.base import Plan
from playground.engines.loading.repository import Repository
from playground.settings.loading import LoadOptions

GEMMA, AUTOREGRESSIVE = FAMILIES = ("diffusion-gemma", "autoregressive")


def plan_unmasked(repository: Repository, options: LoadOptions) -> Plan | None:
    """None for a model of a masked family."""
    from playground.engines.stock_loader import UnmaskedPlan, detect

    family = options.family or detect(repository.read_json("config.json"))
    return UnmaskedPlan(repository, options, family) if family in FAMILIES else None
