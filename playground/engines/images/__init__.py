"""Image diffusion, on diffusers."""

from playground.engines.base import Loader
from playground.engines.loading.repository import Repository
from playground.settings.loading import LoadOptions


def image_loader(repository: Repository, options: LoadOptions) -> Loader:
    from playground.engines.images.loader import PipelineLoader

    return PipelineLoader(repository, options)
