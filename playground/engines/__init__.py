"""Engines turn requests into frames. Importing this package loads no torch."""
