"""Image diffusion, on diffusers."""

from playground.engines.base import Plan
from playground.engines.repository import Repository
from playground.settings import LoadOptions


def plan_images(repository: Repository, options: LoadOptions) -> Plan:
    from playground.engines.images.plan import PipelinePlan

    return PipelinePlan(repository, options)
