"""Where Hugging Face Inference Endpoints looks for its handler."""

from playground.api.handler import EndpointHandler

__all__ = ["EndpointHandler"]
