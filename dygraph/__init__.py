"""The core of eager mode: tensors, the dispatch of declared ops, and the tape."""

from newir.dygraph.assertions import expect_shape
from newir.dygraph.dispatch import apply, ops
from newir.dygraph.fused import run_fused
from newir.dygraph.modes import enable_grad, is_grad_enabled, is_tracing, no_grad, set_grad_enabled
from newir.dygraph.tape import after_backward, backward, grad, record
from newir.dygraph.tensor import Number, Parameter, Tensor
from newir.dygraph.writes import rebind, view

__all__ = [
    "Number",
    "Parameter",
    "Tensor",
    "after_backward",
    "apply",
    "backward",
    "enable_grad",
    "expect_shape",
    "grad",
    "is_grad_enabled",
    "is_tracing",
    "no_grad",
    "ops",
    "rebind",
    "record",
    "run_fused",
    "set_grad_enabled",
    "view",
]
