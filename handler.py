"""For hosts that load a handler class. Inference Endpoints itself needs the Dockerfile: see the docs."""

from playground.api.handler import EndpointHandler

__all__ = ["EndpointHandler"]
