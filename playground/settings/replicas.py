"""Whether the engines run on Ray Serve, described once for the server and for sweeps."""

import re
from importlib import import_module
from typing import Self

from pydantic import model_validator

from playground.errors import PlaygroundError
from playground.settings.description import Settings, describe


class ReplicaOptions(Settings):
    replicas: int | None = describe(
        None, "Replicas", "Run the models in this many processes on Ray Serve, one a card.", ge=1, le=1024
    )
    ray_address: str | None = describe(
        None, "Ray address", "Put the replicas on a running Ray cluster: its head's HOST:PORT, or auto."
    )

    @property
    def uses_ray(self) -> bool:
        return bool(self.replicas or self.ray_address)

    @model_validator(mode="after")
    def _check_ray_address(self) -> Self:
        if self.ray_address is not None and not re.fullmatch(r"auto|[^/\s]+:\d{1,5}", self.ray_address):
            accepted = "the HOST:PORT of a Ray cluster's head, as in 10.0.0.5:6379, or auto"
            message = f"ray_address must be {accepted}; got {self.ray_address!r:.80}."
            raise PlaygroundError(message, "ray_address")
        return self

    @model_validator(mode="after")
    def _check_ray_is_installed(self) -> Self:
        try:
            if self.uses_ray:
                import_module("ray.serve")
        except ImportError:
            name = "ray_address" if self.ray_address else "replicas"
            cure = 'In the project\'s folder, run: make ray (or: pip install ".[ray]")'
            raise PlaygroundError(f"{name} needs Ray Serve, which is not installed. {cure}.", name) from None
        return self
