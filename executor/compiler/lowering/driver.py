"""Walk a program, and lower each op: to sizes if it only moves those, else by its rule, else to its reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from newir.executor.compiler.eligibility import fits_kernels
from newir.executor.compiler.lowering.control import ControlFlow, arrays_in_arena
from newir.executor.compiler.lowering.emitter import ProgramEmitter
from newir.executor.compiler.lowering.library import Library
from newir.executor.compiler.lowering.site import Declined, Rule, Site
from newir.executor.compiler.lowering.values import Result, Values
from newir.executor.compiler.rules import layers, reductions, slices, views  # noqa: F401  (they declare rules)
from newir.executor.compiler.rules.elementwise import ELEMENTWISE
from newir.executor.compiler.rules.sizes import as_sizes
from newir.executor.dialect import Target
from newir.ir.core import Block, Operation, Origin, Program, Value
from newir.ir.runtime.transfer import HOST, device_of
from newir.ir.schema import Operand
from newir.ir.types import ArrayType, ListType, TensorType
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size

#: Their results may be variables that have no value.
_MAY_GIVE_UNDEFINED = ("pd.data", "pd.assign", "pd.select_input", "builtin.undefined", "builtin.shadow_feed")


class Lowering:
    """With `exports_all`, every variable of the user's file also becomes a tensor, for a tool to look at."""

    def __init__(
        self, target: Target, machine: object, library: Library, rules: Mapping[str, Rule], exports_all: bool = False
    ) -> None:
        """`machine` is what the library's kernels are generated for."""
        block = Block()
        block.insert(target.op())
        self._e = e = ProgramEmitter(target.device, machine, block)
        self._library = library
        self._rules = rules
        self._exports_all = exports_all
        self._values = Values(e, library)
        self._wholes: dict[Operation, Buffer] = {}  # the result of a concat that is yet to come
        self._arrays: set[Value] = set()

    def run(self, program: Program) -> Program:
        self._arrays = arrays_in_arena(program, self._rules) if self._library.carries_buffers else set()
        self._block(program.block)
        return Program(self._e.blocks[0], source=program)

    def _block(self, block: Block) -> None:
        """All but its yield."""
        values = self._values
        for op in block:
            if op.name == "cf.yield":
                break
            if op.is_fixed and op.name != "builtin.combine":
                for value in op.results:
                    values.define(value, None)
                continue
            self._e.origin = Origin(op, [], [], self._e.variables)
            if op.regions:
                ControlFlow(self._e, values, self._library, self._arrays, self._block).lower(op)
            elif not self._lowered(op):
                self._call_reference(op)
            for value in op.results if self._exports_all else ():
                if value.name and isinstance(value.type, TensorType) and (values[value].buffer or values[value].items):
                    values.tensor(values[value]).name = value.name

    def _call_reference(self, op: Operation) -> None:
        values = self._values
        operands = [value and values.tensor(values[value]) for value in op.operands]
        is_doubtful = op.name in _MAY_GIVE_UNDEFINED or op.name.startswith(("cf.", "builtin.memcpy"))
        for value in op.results:
            values.define(value, None)
            values[value].may_be_undefined = is_doubtful or bool(op.definition.expand and not op.definition.compute)
        values.call_reference(op, operands)

    def _lowered(self, op: Operation) -> bool:
        """Returns whether the op needs no reference."""
        site = Site(op, self._e, self._library, self._values, partial(self._destination, op))
        found: Result | tuple[Result, ...] = self._regrouped(op) or as_sizes(site)
        if found is None:
            rule = self._rules.get(op.name) or (ELEMENTWISE if op.definition.element else None)
            if rule is None or not self._applies(rule, op):
                return False
            origin = self._e.origin
            assert origin is not None
            origin.operands.extend(map(partial(self._operand, op), op.definition.slots(len(op.operands)), op.operands))
            try:
                found = rule.lower(site, *origin.operands)
            except Declined:
                return False
        results: Sequence[Any] = found if type(found) is tuple else (found,)
        for index, value in enumerate(op.results):
            if value.users or index == 0:
                self._values.define(value, results[index])
                _name_allocation(results[index], value)
            else:
                self._values.define(value, None)
        if self._e.origin and op.results and (shape := self._values[op.result].shape) is not None:
            self._e.origin.result.append(shape)
        return True

    def _regrouped(self, op: Operation) -> Result:
        """A list is only a way to name several values, so making one or picking from one leaves no op."""
        if op.name == "builtin.combine" and op.inputs:
            return [self._values[value] for value in op.inputs]
        if op.name == "builtin.slice" and (elements := self._values[op.inputs[0]].elements):
            return elements[int(op.attrs["index"])]
        return None

    def _applies(self, rule: Rule, op: Operation) -> bool:
        arrays = [value for value in (*op.inputs, *op.results) if isinstance(value.type, ArrayType)]
        if not self._arrays.issuperset(arrays) or device_of(op) != self._e.device:
            return False
        if not fits_kernels(op) or any(op.operand(name).tensor.contents is None for name in rule.static):
            return False
        if self._e.device != HOST and any(
            _is_float_on_host(*pair) for pair in zip(op.definition.operands, op.operands)
        ):
            return False
        return rule.accepts(op) and self._library.accepts(op)

    def _operand(self, op: Operation, slot: Operand, value: Value | None) -> Any:
        """What a rule receives. See `Rules`."""
        if value is None:
            return None
        values = self._values
        x = self._values[value]
        if isinstance(value.type, ArrayType):
            return x.array
        if isinstance(value.type, ListType):
            elements = values.elements(x)
            for element in elements:
                values.require_defined(element)
            return [values.buffer(element) for element in elements]
        type_ = value.tensor
        is_read_on_host = slot.kind.host or (slot.name in op.definition.on_host and op.name == "pd.arange")
        if is_read_on_host and type_.contents is not None:
            return type_.contents if slot.kind.host == "ints" else type_.item
        if slot.kind.host == "ints":
            return values.items(x, type_.size or 0)
        if is_read_on_host and type_.kind != "f":
            return values.items(x, 1)[0]
        values.require_defined(x)
        if slot.name in op.definition.shape_only:
            return values.shape(x)
        buffer = values.buffer(x, _rank(op, slot))
        if is_read_on_host:
            self._e.require_equal(buffer.size, 1, f"the number of elements of {slot.name} and 1")
            return buffer.view(())
        return buffer

    def _destination(self, op: Operation, shape: Sequence[Size]) -> Buffer | None:
        """A result that a concat uses is written straight into its part of that, if its other users can read it there.

        So a chain of concats that each extend the last, as in DenseNet, shares one buffer.
        """
        if op in self._wholes:
            return self._wholes[op]
        combine = _only_user(op.result, "builtin.combine", but_for=_reads_views)
        concat = combine and _only_user(combine.result, "pd.concat")
        if not (combine and concat and self._applies(self._rules["pd.concat"], concat)) or not shape:
            return None
        axis = concat.operand("axis").tensor.item % len(shape)
        lengths = [value.tensor.dims[axis] for value in combine.inputs]
        if None in lengths or shape[axis] != lengths[combine.inputs.index(op.result)]:
            return None
        if concat not in self._wholes:
            whole_shape = (*shape[:axis], sum(filter(None, lengths)), *shape[axis + 1 :])
            dtype = op.result.tensor.dtype
            assert dtype is not None
            self._wholes[concat] = self._destination(concat, whole_shape) or self._e.empty(whole_shape, dtype)
        start = sum(filter(None, lengths[: combine.inputs.index(op.result)]))
        part = self._wholes[concat].narrowed(axis, start, shape[axis])
        producer, self._e.origin = self._e.origin, Origin(concat, [], [], self._e.variables)
        for own, wanted in zip(shape, part.shape):
            self._e.require_equal(wanted, own, f"the dimensions but for axis {axis}")
        self._e.origin = producer
        return part


def _name_allocation(result: Result, value: Value) -> None:
    """Give a buffer the name of the variable that it was allocated for, so that a dump can be followed."""
    if isinstance(result, Buffer) and isinstance(result.base, Value):
        alloc = result.base.producer("mem.alloc")
        if alloc and alloc.origin and alloc.origin.op is value.owner:
            result.base.name = result.base.name or value.name


def _is_float_on_host(slot: Operand, value: Value | None) -> bool:
    """A GPU's kernels can be told sizes and literals, but not a float that only the run knows."""
    if value is None or not isinstance(value.type, TensorType):
        return False
    return value.type.place == HOST and value.type.kind == "f" and value.type.contents is None


def _rank(op: Operation, slot: Operand) -> int | None:
    return len(op.attrs["perm"]) if op.name == "pd.transpose" else op.definition.ranks.get(slot.name)


def _reads_views(op: Operation) -> bool:
    """Whether its kernel takes pixels at any stride, with no copy."""
    is_strided_layer = op.attrs.get("algorithm") in ("narrow", "winograd") and len(op.inputs) <= 3
    return op.name == "fused.map" or is_strided_layer


def _only_user(value: Value, name: str, but_for: Callable[[Operation], bool] = lambda op: False) -> Operation | None:
    users = [(user, positions) for user, positions in value.users.items() if not but_for(user)]
    if len(users) != 1:
        return None
    ((user, positions),) = users
    return user if user.name == name and len(positions) == 1 and user.block is value.block else None
