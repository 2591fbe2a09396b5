"""Trade time for memory: keep only the inputs of a function, and run it again during the backward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from newir.autograd.nests import tensors_in, with_tensors_replaced, without_history
from newir.dygraph import backward, enable_grad, no_grad
from newir.dygraph.modes import modes
from newir.dygraph.tape import Gradients, Node, attach, edge_of
from newir.tensor import get_rng_state, set_rng_state


def recompute(
    function: Callable[..., Any], *args: Any, preserve_rng_state: bool = True, use_reentrant: bool = True, **kwargs: Any
) -> Any:
    """`function(*args, **kwargs)`, with the same gradients. `use_reentrant` changes no result.

    The parameters that the function reads get theirs from a backward pass of its own, which `grad` does not see.
    A converted function simply calls it.
    """
    if modes.trace is not None:
        return modes.trace.converted(function)(*args, **kwargs)
    if not modes.grad:
        return function(*args, **kwargs)

    edges = [edge_of(each) for each in tensors_in([args, kwargs])]
    kept = with_tensors_replaced([args, kwargs], without_history)
    first_state = get_rng_state()
    with no_grad():
        results = with_tensors_replaced(function(*args, **kwargs), without_history)

    def run_again(gradients: Gradients) -> Gradients:
        again_args, again_kwargs = with_tensors_replaced(kept, without_history)
        inputs = tensors_in([again_args, again_kwargs])
        for tensor, edge in zip(inputs, edges):
            tensor.stop_gradient = edge is None
        present_state = get_rng_state()
        if preserve_rng_state:
            set_rng_state(first_state)
        try:
            with enable_grad():
                outputs = tensors_in(function(*again_args, **again_kwargs))
        finally:
            if preserve_rng_state:
                set_rng_state(present_state)
        seeds = [
            (output, gradient) for output, gradient in zip(outputs, gradients, strict=True) if gradient is not None
        ]
        backward([output for output, _ in seeds], [gradient for _, gradient in seeds])
        return [each.grad for each in inputs]

    outputs = tensors_in(results)
    attach(outputs, Node(run_again, edges, len(outputs)))  # even if no input has a gradient, since parameters may
    return results
