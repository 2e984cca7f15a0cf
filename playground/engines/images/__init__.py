"""Image diffusion, on diffusers."""

from playground.engines.base import Plan
from playground.engines.repository import Repository
from playground.errors import PlaygroundError
from playground.settings import LoadOptions


def plan_images(repository: Repository, options: LoadOptions) -> Plan:
    raise PlaygroundError(f"{repository.name} is an image model. Name a text model.", "model")
