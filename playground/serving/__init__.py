"""Many callers on a few models: the service, its queue, its pool and its limits."""
