"""Stands in for `paddle.autograd`."""

from newir.absent import missing_from
from newir.autograd.py_layer import PyLayer, PyLayerContext
from newir.autograd.recomputation import recompute
from newir.dygraph import backward
from newir.tensor import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled

__all__ = [
    "PyLayer", "PyLayerContext", "backward", "enable_grad", "grad", "is_grad_enabled", "no_grad", "recompute",
    "set_grad_enabled",
]  # fmt: skip
__getattr__ = missing_from(__name__)
