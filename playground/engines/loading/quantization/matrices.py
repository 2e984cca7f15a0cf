"""A weight matrix in some stored form, which can multiply its input."""

from torch import nn


class Matrix(nn.Module):
    """Called with (..., inputs), it gives (..., outputs)."""

    bytes_held: int
