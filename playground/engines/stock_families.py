"""Text models without a mask token: DiffusionGemma, and autoregressive models to race against."""

from playground.engines.base import Loader
from playground.engines.loading.repository import Repository
from playground.settings.loading import LoadOptions

GEMMA, AUTOREGRESSIVE = FAMILIES = ("diffusion-gemma", "autoregressive")


def stock_loader(repository: Repository, options: LoadOptions) -> Loader | None:
    """None for a model of a masked family."""
    from playground.engines.stock_loader import StockLoader, detect

    family = options.family or detect(repository.read_json("config.json"))
    return StockLoader(repository, options, family) if family in FAMILIES else None
