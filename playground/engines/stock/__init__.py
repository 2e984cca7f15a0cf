"""What DiffusionGemma and the autoregressive baseline share: a transformers model, run as it is."""
