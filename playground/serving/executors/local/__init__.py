"""Runs in this process: a pool holds the models, and one thread steps them."""
