"""GGUF files, on llama.cpp or on torch."""
