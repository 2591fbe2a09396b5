"""Apply a declared op to tensors: at once, with its gradient rule on the tape, or into a trace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from newir.dygraph.devices import device_of, moved_like
from newir.dygraph.large import Compiled, is_large
from newir.dygraph.modes import modes
from newir.dygraph.tape import Edge, Gradients, Node, attach, edge_of
from newir.dygraph.tensor import Tensor
from newir.executor.backends.gpu.card import current, namespace
from newir.ir.autodiff.reverse import backpropagate, erase_dead
from newir.ir.autodiff.rules import Cotangent, is_constant
from newir.ir.builder import Builder
from newir.ir.core import Block, Operation, Value
from newir.ir.runtime.expansion import Steps
from newir.ir.runtime.transfer import HOST, SIZE_OPS, moved
from newir.ir.schema import OPS
from newir.ir.types import Array, ListType, TensorType, Type
from newir.support.errors import FAILURES, OpError

#: The array, or the list of arrays, that each value has. None stands for an operand that was left out, and has None.
_Arrays: TypeAlias = dict[Value | None, Array]
#: Arguments in a hashable form. Each is `(Tensor, dtype, shape)`, `(list, key)` or `(type, value, text of a zero)`.
_Key: TypeAlias = tuple[tuple[Any, ...], ...]


def apply(name: str, /, *operands: object, **keywords: object) -> Any:
    """Apply an op to tensors, as `Builder.call` does to values.

    It gives a tensor or a list of tensors, or a tuple of those if the op has several results.
    """
    if modes.trace is not None:
        return modes.trace.apply(name, operands, keywords)
    tensors: list[Tensor] = []
    try:
        operands_key = _key_of(operands, tensors)
        keywords_key = _key_of(keywords.values(), tensors)
        arrays = [tensor._data for tensor in tensors]
        are_all_literal = tensors and type(tensors[0]) is _Literal and all(type(each) is _Literal for each in tensors)
        device = device_of(() if are_all_literal else arrays)
        primitive = _primitive(name, operands_key, tuple(keywords), keywords_key, device)
        values = primitive.run(arrays)
    except FAILURES as error:
        raise OpError(f"{name.split('.')[-1]}: {error}") from error
    outputs: list[Tensor] = []
    results = [_wrapped(values[result], outputs) for result in primitive.op.results]
    if modes.grad and primitive.has_gradient:
        edges = [edge_of(tensor) for tensor in tensors]
        if any(edges):
            attach(outputs, _TapeEntry(primitive, values, edges, len(outputs)).node())
    return results[0] if primitive.op.definition.single else tuple(results)


class _Literal(Tensor):
    """An operand that was given as a NumPy array. An op on these alone runs on the default device."""


class _Ops:
    """`ops.add(x, y)` is `apply("pd.add", x, y)`."""

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        for dialect in ("pd", "builtin"):
            if f"{dialect}.{name}" in OPS:
                function = partial(apply, f"{dialect}.{name}")
                setattr(self, name, function)
                return function
        raise AttributeError(f"there is no op pd.{name}")


ops = _Ops()


def _key_of(arguments: Iterable[object], tensors: list[Tensor]) -> _Key:
    """Describe arguments for the cache of primitives, and add the tensors among them to `tensors`."""
    key: list[tuple[object, ...]] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            argument = _Literal.wrap(argument.copy())
        if isinstance(argument, Tensor):
            tensors.append(argument)
            key.append((Tensor, argument._array.dtype, argument._data.shape))
        elif isinstance(argument, (list, tuple)):
            key.append((list, _key_of(argument, tensors)))
        else:  # the type tells 1 from 1.0 and True, and the text tells 0.0 from -0.0
            is_zero = isinstance(argument, float) and not argument
            key.append((type(argument), argument, repr(argument) if is_zero else None))
    return tuple(key)


def _arguments_of(key: _Key, block: Block) -> list[object]:
    """Undo `_key_of`, with a new argument of the block in the place of each tensor."""
    arguments: list[object] = []
    for kind, *details in key:
        if kind is Tensor:
            dtype, shape = details
            block.args.append(Value(TensorType(dtype, shape), block))
            arguments.append(block.args[-1])
        elif kind is list:
            arguments.append(_arguments_of(details[0], block))
        else:
            arguments.append(details[0])
    return arguments


def _wrapped(result: Array | list[Array], outputs: list[Tensor]) -> object:
    """Make a tensor, or a list of them, of one result, and add the tensors to `outputs`."""
    if isinstance(result, list):
        return [_wrapped(element, outputs) for element in result]
    outputs.append(Tensor.wrap(result))
    return outputs[-1]


class _Code:
    """Ops without regions, ready to run on their references. The `results` end up on the device, wherever made."""

    def __init__(self, ops: Iterable[Operation], device: str, results: Sequence[Value] = ()) -> None:
        self._steps = Steps(ops, namespace(device))
        self._device = device
        self._results = results

    def run(self, values: _Arrays) -> _Arrays:
        with np.errstate(all="ignore"):
            if self._device == HOST:
                return self._steps.run(values)
            with current(self._device):
                self._steps.run(values)
                return values | {result: moved(namespace(self._device), values[result]) for result in self._results}


class _Gradient(NamedTuple):
    #: Its arguments are the gradients of those results that have one.
    block: Block
    code: _Code | Compiled
    #: The gradient of each of the primitive's arguments.
    results: list[Value | None]


class _Primitive:
    """One call of an op, for operands of given types, as a block. Its gradients are built when they are needed."""

    def __init__(self, name: str, operands: _Key, keyword_names: Sequence[str], keywords: _Key, device: str) -> None:
        self.block = Block()
        self.device = device
        positional = _arguments_of(operands, self.block)
        named: dict[str, Any] = dict(zip(keyword_names, _arguments_of(keywords, self.block)))
        Builder(self.block).call(name, *positional, **named)
        assert self.block.last is not None
        #: The op itself. Those before it make its operands, such as constants and lists.
        self.op: Operation = self.block.last
        self.has_gradient = not is_constant(self.op.definition)
        ops = list(self.block)
        self._compiled = Compiled([ops.pop()], self.op.results) if is_large(self.op, device) else None
        self._code = _Code(ops, device, () if name in SIZE_OPS else self.op.results)
        self._gradients: dict[object, _Gradient] = {}

    def run(self, arrays: Sequence[Array]) -> _Arrays:
        values = self._code.run({None: None, **dict(zip(self.block.args, arrays))})
        return self._compiled.run(values) if self._compiled else values

    def gradient(self, seeds: tuple[TensorType | None, ...], wanted: tuple[bool, ...]) -> _Gradient:
        """The backward code, given the type of each output's gradient, and which arguments need theirs."""
        gradient = self._gradients.get((seeds, wanted))
        if gradient is None:
            gradient = self._gradients[seeds, wanted] = self._differentiate(seeds, wanted)
        return gradient

    def _differentiate(self, seeds: Sequence[TensorType | None], wanted: Sequence[bool]) -> _Gradient:
        block = Block(seed for seed in seeds if seed is not None)
        args = iter(block.args)
        seed_values = iter([None if seed is None else next(args) for seed in seeds])
        cotangents = [(result, _take_cotangent(seed_values, result.type)) for result in self.op.results]
        sources = [arg for arg, is_wanted in zip(self.block.args, wanted) if is_wanted]
        gradients = dict(zip(sources, backpropagate(Builder(block), list(self.block), cotangents, sources)))
        results = [gradient for gradient in gradients.values() if gradient is not None]
        erase_dead(list(block), results)
        code = Compiled(list(block), results) if self._compiled else _Code(block, self.device)
        return _Gradient(block, code, [gradients.get(arg) for arg in self.block.args])


def _take_cotangent(seeds: Iterator[Value | None], type_: Type) -> Cotangent:
    """Take the seeds of one result. A list whose type does not tell its length is the last result."""
    if not isinstance(type_, ListType):
        return next(seeds)
    return list(seeds) if type_.elements is None else [next(seeds) for _ in type_.elements]


_primitive = lru_cache(maxsize=8192)(_Primitive)


class _TapeEntry:
    """One run of a primitive, on the tape."""

    def __init__(self, primitive: _Primitive, values: _Arrays, edges: list[Edge | None], output_count: int) -> None:
        self._primitive = primitive
        self._values = values
        self._edges = edges
        self._output_count = output_count

    def node(self) -> Node:
        return Node(self._backward, self._edges, self._output_count)

    def _backward(self, gradients: Gradients) -> Gradients:
        seeds = tuple([None if each is None else each._type for each in gradients])
        block, code, results = self._primitive.gradient(seeds, tuple(map(bool, self._edges)))
        given = [each for each in gradients if each is not None]
        if modes.grad:  # `create_graph`: the gradient's own ops go on the tape
            tensors = self._on_tape() | dict(zip(block.args, given))
            _reapply(block, tensors)
            return [tensors[result] for result in results]
        values = code.run(self._values | {arg: each._data for arg, each in zip(block.args, given)})
        if self._primitive.device != HOST:  # a gradient goes where its tensor is
            pairs = zip(results, self._primitive.block.args)
            return [None if each is None else Tensor.wrap(moved_like(values[each], values[arg])) for each, arg in pairs]
        return [None if result is None else Tensor.wrap(values[result]) for result in results]

    def _on_tape(self) -> dict[Value | None, Any]:
        """The forward values with their history, for a gradient that is to have a gradient."""
        block = self._primitive.block
        outputs: list[Tensor] = []
        tensors: dict[Value | None, Any] = {None: None}
        for arg, edge in zip(block.args, self._edges):
            tensors[arg] = Tensor.wrap(self._values[arg], edge is None)
            tensors[arg]._edge = edge
        _reapply(list(block)[:-1], tensors)
        tensors |= {result: _wrapped(self._values[result], outputs) for result in self._primitive.op.results}
        attach(outputs, self.node())
        return tensors


def _reapply(operations: Iterable[Operation], tensors: dict[Value | None, Any]) -> None:
    """Run ops eagerly on `tensors`, which gains their results."""
    for op in operations:
        tensors.update(zip(op.results, reapplied(op, [tensors[operand] for operand in op.operands])))


def reapplied(op: Operation, operands: list[Any]) -> Sequence[Any]:
    """The results of an operation of some program, applied to tensors."""
    if op.name == "builtin.constant":
        return [Tensor.wrap(op.attrs["value"])]
    if op.name == "builtin.combine":
        return [operands]
    if op.name == "builtin.slice":
        return [operands[0][op.attrs["index"]]]
    found = apply(op.name, *operands, **op.attrs)
    return [found] if op.definition.single else list(found)
