"""The classes that the pickles of release 0.1.0 name."""

from newir.tensor import Parameter, Tensor

__all__ = ["Parameter", "Tensor"]
