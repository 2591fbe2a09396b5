"""Apply a declared op to tensors: at once, with its gradient rule on the tape, or into a trace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from newir.dygraph.devices import device_of, moved_like
from newir.dygraph.large import Compiled, is_large
from newir.dygraph.modes import modes
from newir.dygraph.tape import Edge, Gradients, Node, attach, edge_of
from newir.dygraph.tensor import Tensor
from newir.executor.backends.gpu.card import current, namespace
from newir.ir.autodiff.reverse import backpropagate, erase_dead
from newir.ir.autodiff.rules import is_constant
from newir.ir.builder import Builder
from newir.ir.core import Block, Operation, Value
from newir.ir.runtime.expansion import Steps
from newir.ir.runtime.transfer import HOST, SIZE_OPS, moved
from newir.ir.schema import OPS
from newir.ir.types import ListType, TensorType
from newir.support.errors import FAILURES, OpError


def apply(name: str, /, *operands: Any, **keywords: Any) -> Any:
    """Like `Builder.call`, on tensors. Gives a tensor or a list of them, or a tuple of those for several results."""
    if modes.trace is not None:
        return modes.trace.apply(name, operands, keywords)
    tensors: list[Tensor] = []
    try:
        call = _described(operands, tensors), tuple(keywords), _described(keywords.values(), tensors)
        arrays = [tensor._data for tensor in tensors]
        is_made = tensors and type(tensors[0]) is _Literal and all(type(each) is _Literal for each in tensors)
        primitive = _primitive(name, call, device_of(() if is_made else arrays))
        values = primitive.run(arrays)
    except FAILURES as error:
        raise OpError(f"{name.split('.')[-1]}: {error}") from error
    outputs: list[Tensor] = []
    results = [_wrapped(values[result], outputs) for result in primitive.op.results]
    if modes.grad and primitive.has_gradient and any(edges := [edge_of(tensor) for tensor in tensors]):
        attach(outputs, _Step(primitive, values, edges, len(outputs)).node())
    return results[0] if primitive.op.definition.single else tuple(results)


class _Literal(Tensor):
    """An operand that was given as a NumPy array. What is made from these alone goes where new tensors do."""


class _Ops:
    """`ops.add(x, y)` is `apply("pd.add", x, y)`."""

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        for dialect in ("pd", "builtin"):
            if f"{dialect}.{name}" in OPS:
                setattr(self, name, function := partial(apply, f"{dialect}.{name}"))
                return function
        raise AttributeError(f"there is no op pd.{name}")


ops = _Ops()


def _described(items: Any, tensors: list[Tensor]) -> tuple[Any, ...]:
    """Arguments as a key, from which `_rebuilt` makes them again. The tensors among them are collected."""
    found: list[Any] = []
    for item in items:
        if isinstance(item, np.ndarray):
            item = _Literal.wrap(item.copy())
        if isinstance(item, Tensor):
            tensors.append(item)
            found.append((Tensor, item._array.dtype, item._data.shape))
        elif isinstance(item, (list, tuple)):
            found.append((list, _described(item, tensors)))
        else:  # 1, 1.0 and True are equal, and so are 0.0 and -0.0
            found.append((type(item), item, repr(item) if isinstance(item, float) and not item else None))
    return tuple(found)


def _rebuilt(described: tuple[Any, ...], block: Block) -> list[Any]:
    found: list[Any] = []
    for kind, first, *rest in described:
        if kind is Tensor:
            block.args.append(Value(TensorType(first, rest[0]), block))
        found.append(block.args[-1] if kind is Tensor else _rebuilt(first, block) if kind is list else first)
    return found


def _wrapped(value: Any, outputs: list[Tensor]) -> Any:
    if isinstance(value, list):
        return [_wrapped(element, outputs) for element in value]
    outputs.append(Tensor.wrap(value))
    return outputs[-1]


class _Code:
    """Ops without regions, ready to run on their references. The `results` end up on the device, wherever made."""

    def __init__(self, ops: Iterable[Operation], device: str, results: Sequence[Value] = ()) -> None:
        self._steps, self._device, self._results = Steps(ops, namespace(device)), device, results

    def run(self, values: dict[Any, Any]) -> dict[Any, Any]:
        with np.errstate(all="ignore"):
            if self._device == HOST:
                return self._steps.run(values)
            with current(self._device):
                self._steps.run(values)
                return values | {result: moved(namespace(self._device), values[result]) for result in self._results}


class _Gradient(NamedTuple):
    #: It takes the seeds that are there.
    block: Block
    code: _Code | Compiled
    #: The gradient of each of the primitive's arguments.
    results: list[Value | None]


class _Primitive:
    """One call of an op, for operands of given types, as a block. Its gradients are built when they are needed."""

    def __init__(self, name: str, call: tuple[Any, ...], device: str) -> None:
        self.block, self.device = Block(), device
        operands, keywords = _rebuilt(call[0], self.block), dict(zip(call[1], _rebuilt(call[2], self.block)))
        Builder(self.block).call(name, *operands, **keywords)
        assert self.block.last is not None
        self.op: Operation = self.block.last
        self.has_gradient = not is_constant(self.op.definition)
        ops = list(self.block)
        self._compiled = Compiled([ops.pop()], self.op.results) if is_large(self.op, device) else None
        self._code = _Code(ops, device, () if name in SIZE_OPS else self.op.results)
        self._gradients: dict[Any, _Gradient] = {}

    def run(self, arrays: Sequence[Any]) -> dict[Any, Any]:
        values = self._code.run({None: None, **dict(zip(self.block.args, arrays))})
        return self._compiled.run(values) if self._compiled else values

    def gradient(self, seeds: tuple[TensorType | None, ...], wanted: tuple[bool, ...]) -> _Gradient:
        if (found := self._gradients.get((seeds, wanted))) is None:
            block = Block(filter(None, seeds))
            args = iter(block.args)
            flat: Any = iter([None if seed is None else next(args) for seed in seeds])
            cotangents = [(result, _share(flat, result.type)) for result in self.op.results]
            sources = [arg for arg, is_wanted in zip(self.block.args, wanted) if is_wanted]
            built = dict(zip(sources, backpropagate(Builder(block), list(self.block), cotangents, sources)))
            results = [*filter(None, built.values())]
            erase_dead(list(block), results)
            code = Compiled(list(block), results) if self._compiled else _Code(block, self.device)
            found = self._gradients[seeds, wanted] = _Gradient(block, code, [*map(built.get, self.block.args)])
        return found


def _share(seeds: Iterator[Any], type_: Any) -> Any:
    """Those of one result. A list whose type does not tell its length is the last result."""
    if not isinstance(type_, ListType):
        return next(seeds)
    return list(seeds) if type_.elements is None else [next(seeds) for _ in type_.elements]


_primitive = lru_cache(maxsize=8192)(_Primitive)


class _Step:
    """One run of a primitive, on the tape."""

    def __init__(self, primitive: _Primitive, values: dict[Any, Any], edges: list[Edge | None], count: int) -> None:
        self._primitive, self._values, self._edges, self._count = primitive, values, edges, count

    def node(self) -> Node:
        return Node(self._backward, self._edges, self._count)

    def _backward(self, gradients: Gradients) -> Gradients:
        seeds = tuple([None if each is None else each._type for each in gradients])
        block, code, results = self._primitive.gradient(seeds, tuple(map(bool, self._edges)))
        given = [each for each in gradients if each is not None]
        if modes.grad:
            tensors = self._on_tape() | dict(zip(block.args, given))
            _reapply(block, tensors)
            return [tensors[result] for result in results]
        values = code.run(self._values | {arg: each._data for arg, each in zip(block.args, given)})
        if self._primitive.device != HOST:  # a gradient goes where its tensor is
            pairs = zip(results, self._primitive.block.args)
            return [None if each is None else Tensor.wrap(moved_like(values[each], values[arg])) for each, arg in pairs]
        return [None if result is None else Tensor.wrap(values[result]) for result in results]

    def _on_tape(self) -> dict[Any, Any]:
        """The forward values with their history, for a gradient that is to have a gradient."""
        block, outputs = self._primitive.block, list[Tensor]()
        tensors: dict[Any, Any] = {None: None}
        for arg, edge in zip(block.args, self._edges):
            tensors[arg] = Tensor.wrap(self._values[arg], edge is None)
            tensors[arg]._edge = edge
        _reapply(list(block)[:-1], tensors)
        tensors |= {result: _wrapped(self._values[result], outputs) for result in self._primitive.op.results}
        attach(outputs, self.node())
        return tensors


def _reapply(operations: Any, tensors: dict[Any, Any]) -> None:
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
