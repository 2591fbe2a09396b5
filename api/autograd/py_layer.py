"""A function whose gradient the user writes."""

from __future__ import annotations

from typing import Any

from newir.autograd.nests import tensors_in, with_tensors_replaced, without_history
from newir.dygraph import Tensor, no_grad, record
from newir.dygraph.devices import filled_like
from newir.dygraph.modes import modes
from newir.dygraph.tape import Gradients
from newir.ir.types import Array
from newir.support.errors import OpError, require


class PyLayerContext:
    """What `forward` hands on to `backward`. It takes attributes of any name."""

    def __init__(self) -> None:
        self.materialize_grads = True
        self._saved: list[tuple[Any, Array | None]] = []
        self._non_differentiable: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self._saved = [(each, each._data if isinstance(each, Tensor) else None) for each in tensors]

    def saved_tensor(self) -> tuple[Any, ...]:
        """As they were when they were saved, even if they have been changed in place since."""
        return tuple(
            each if array is None or each._data is array else Tensor.wrap(array) for each, array in self._saved
        )

    def mark_non_differentiable(self, *args: Tensor) -> None:
        self._non_differentiable = args

    def mark_not_inplace(self, *args: Tensor) -> None:
        """A result is always a new tensor, even where `forward` returns its argument."""

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros, or None, for a result that was not used."""
        self.materialize_grads = value


class PyLayer:
    """Give a subclass the static methods `forward` and `backward`, and call its `apply`."""

    @staticmethod
    def forward(ctx: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer needs a forward method")

    @staticmethod
    def backward(ctx: PyLayerContext, *args: Any) -> Any:
        """From a gradient for each tensor that `forward` returned, one for each that it took."""
        raise NotImplementedError("a PyLayer needs a backward method")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        inputs = tensors_in([args, kwargs])
        needs_gradient = modes.grad and not all(each.stop_gradient for each in inputs)
        if modes.trace is not None and needs_gradient:
            problem = f"the gradient of the PyLayer {cls.__name__} cannot be converted"
            modes.trace.refuse(problem, "call it under no_grad(), or outside the converted function")
        context = PyLayerContext()
        forward = cls.forward if modes.trace is None else modes.trace.converted(cls.forward)
        with no_grad():
            returned = forward(context, *args, **kwargs)
        if not needs_gradient:
            return returned

        results = with_tensors_replaced(returned, without_history)
        step = _Step(cls, context, inputs, returned)
        record(tensors_in(results), inputs, step.backward)
        constants = {id(each) for each in context._non_differentiable}
        for original, result in zip(tensors_in(returned), tensors_in(results)):
            if id(original) in constants:
                result.detach_()
        return results


class _Step:
    """One call of a PyLayer, on the tape."""

    def __init__(self, layer: type[PyLayer], context: PyLayerContext, inputs: list[Tensor], returned: Any) -> None:
        self._layer = layer
        self._context = context
        self._input_types = [None if each.stop_gradient else each._type for each in inputs]
        results = returned if isinstance(returned, (list, tuple)) else [returned]
        self._results = [each for each in results if tensors_in(each)]

    def backward(self, gradients: Gradients) -> Gradients:
        remaining = iter(gradients)

        def gradient_of(result: Tensor) -> Any:
            gradient = next(remaining)
            if gradient is None and self._context.materialize_grads:
                return Tensor.wrap(filled_like(result._array, 0))
            return gradient

        found = _flattened(self._layer.backward(self._context, *with_tensors_replaced(self._results, gradient_of)))
        name = f"{self._layer.__name__}.backward"
        count = len(self._input_types)
        require(len(found) == count, f"{name} must return a gradient or None for {count} tensors, got {len(found)}")
        for position, (gradient, type_) in enumerate(zip(found, self._input_types)):
            if gradient is not None and type_ is not None and getattr(gradient, "_type", None) != type_:
                raise OpError(f"gradient {position} of {name} must be a {type_}, got {gradient!r}")
        return found


def _flattened(nest: Any) -> list[Any]:
    return [leaf for each in nest for leaf in _flattened(each)] if isinstance(nest, (list, tuple)) else [nest]
