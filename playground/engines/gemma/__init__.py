"""DiffusionGemma, on transformers or on its GGUF runner."""
