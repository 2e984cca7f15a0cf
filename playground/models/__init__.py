"""From what a user calls a model to its files, and from those to its tensors."""
