"""Rules that are registered for one test."""

from unittest.mock import patch

from playground.sampling import registry


def temporary_rules():
    """Within this context, whatever is registered is forgotten at the end."""
    return patch.dict(registry._rules)
