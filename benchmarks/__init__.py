"""Benchmarks import playground before torch, as the server does, so that its thread settings hold."""

import playground  # noqa: F401
