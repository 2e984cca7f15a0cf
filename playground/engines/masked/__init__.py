"""Masked diffusion: the main engine, its families and its denoisers."""
