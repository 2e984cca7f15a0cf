"""Many callers on a few models: the service, its jobs, and the executors that carry them out."""
