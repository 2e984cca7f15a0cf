"""A model's spec and loader from its name, as `playground.load` makes them."""

from playground.engines.recognition import find_loader, ready_loader
from playground.models.spec import ModelSpec
from playground.status import ignore_progress


def loader_for(name, options, progress=ignore_progress):
    return find_loader(ModelSpec.parse(name, options), progress)


def ready_loader_for(name, options):
    return ready_loader(ModelSpec.parse(name, options))
