"""Image diffusion, on diffusers."""

from playground.engines.base import Plan
from playground.engines.loading.repository import Repository
from playground.settings.loading import LoadOptions


def plan_images(repository: Repository, options: LoadOptions) -> Plan:
    from playground.engines.images.loader import PipelinePlan

    return PipelinePlan(repository, options)
