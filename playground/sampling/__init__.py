"""The denoising step: tensors in, tensors out, and no model names."""
