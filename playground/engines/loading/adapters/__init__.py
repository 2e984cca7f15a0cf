"""LoRA adapters: finding their files, and merging them into a model's weights."""
