"""A formula at every position of its results. It serves elementwise ops, copies, and ops that read by an index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from newir.ir.formulas import (
    Constant,
    Coordinate,
    Expression,
    Input,
    Read,
    argument,
    coordinate,
    cost,
    is_indexed,
    nodes,
    results_of,
)
from newir.ir.types import F32, I64
from newir.kernels.buffer import Buffer, merge_axes
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.formulas import evaluate, render
from newir.kernels.cpu.kernel import CpuEmitter, CpuKernel, KernelCode
from newir.kernels.cpu.transpose import emit_transpose
from newir.kernels.cpu.values import SCALAR, Index, Int, Pointer, Span, Vec, View, ceil_div, coordinates, product_of
from newir.kernels.emitter import Operand
from newir.kernels.sizes import Size, is_condition

_ITEM = 4096  # elements
_GATHERED = 32  # columns; gathering vectors pays in a row this long
_FEW = 8  # elements; fewer in the last two axes are not worth their loops

#: For each operand, its stride along the last axis: "0", "1", "?" for one of those, or "*" for any. A size has "0".
Steps: TypeAlias = str


class Row:
    """Evaluates a formula along the last axis. What is the same all along it is computed once, in one lane."""

    def __init__(self, k: KernelCode, formula: Expression, inputs: Sequence[View | Int], steps: Steps, rank: int):
        self._k = k
        self._formula = formula
        self._inputs = inputs
        self._steps = steps
        self._last = coordinate(rank - 1)
        self._varying: set[Expression] = set()
        for node in nodes(formula):
            moves = node is self._last or (isinstance(node, Input) and steps[node.index] != "0")
            if moves or not self._varying.isdisjoint(node.children):
                self._varying.add(node)
        self._position: Sequence[Int] = ()
        self._uniform: dict[Expression, Vec] = {}
        self._starts: dict[Expression, Pointer] = {}

    @property
    def is_vectorised(self) -> bool:
        """Whether all that it reads along the row lies side by side."""
        return all(map(self._is_contiguous, self._varying))

    @property
    def can_gather(self) -> bool:
        """Whether all that keeps it from being vectorised is reads by an index."""
        return all(
            self._is_contiguous(node) or (isinstance(node, Read) and node.dtype.itemsize >= 4) for node in self._varying
        )

    def _is_contiguous(self, node: Expression) -> bool:
        if isinstance(node, Read):
            *others, last = node.position
            return self._steps[node.index] == "1" and last is self._last and self._varying.isdisjoint(others)
        return not isinstance(node, Input) or self._steps[node.index] != "*"

    def begin(self, position: Sequence[Int]) -> None:
        """`position` has a coordinate for each axis but the last."""
        self._position = position
        self._uniform = {}
        for node in nodes(self._formula):
            if isinstance(node, Input) and isinstance(source := self._inputs[node.index], View):
                self._starts[node] = source.at(*position)
            if node not in self._varying:
                self._uniform[node] = self._value(node, self._uniform, 0, SCALAR)

    def results(self, column: Index, span: Span) -> list[Vec]:
        values = dict(self._uniform)
        for node in nodes(self._formula):
            if node in self._varying:
                values[node] = self._value(node, values, column, span)
        return [values[result].widened(span.width) for result in results_of(self._formula)]

    def _value(self, node: Expression, values: dict[Expression, Vec], column: Index, span: Span) -> Vec:
        k = self._k
        if isinstance(node, Coordinate):
            if node is self._last:
                return k.int(column).vector(span.width).binary("add", k.lane_numbers(span.width, I64))
            return self._position[node.axis].vector(1)
        if isinstance(node, Input):
            return self._element(node, column, span)
        if isinstance(node, Read) and span.width > 1 and not self._is_contiguous(node):
            return self._gather(node, [values[index].widened(span.width) for index in node.position], span)
        if isinstance(node, Read):
            return self._read(node, [values[index].integer() for index in node.position], span)
        arguments = [
            render(k, child, [], span) if isinstance(child, Constant) else values[child].widened(span.width)
            for child in node.children
        ]
        return render(k, node, arguments, span)

    def _element(self, node: Input, column: Index, span: Span) -> Vec:
        source = self._inputs[node.index]
        step = self._steps[node.index]
        if isinstance(source, Int):
            return source.vector(1, node.dtype)
        start = self._starts[node]
        if step in "01":
            return (start + column).load(span)
        if span.width == 1:
            return (start + source.strides[-1] * column).load(span)
        value = Variable(start.broadcast(span.width))
        with self._k.when(source.strides[-1] > 0):
            value.value = (start + column).load(span)
        return value.value

    def _read(self, node: Read, position: Sequence[Int], span: Span) -> Vec:
        """`position` is that of the first lane."""
        k = self._k
        source = self._inputs[node.index]
        assert isinstance(source, View)
        inside = k.int(0).equals(0)
        for index, extent in zip(position, source.shape, strict=True):
            inside &= index.within(extent)
        if span.width > 1:
            inside &= position[-1] + span.active <= source.shape[-1]
        value = Variable(k.constant(0, span.width, node.dtype))
        with k.when(inside):
            value.value = source.at(*position).load(span)
        return value.value

    def _gather(self, node: Read, position: Sequence[Vec], span: Span) -> Vec:
        """Each lane has a position of its own."""
        source = self._inputs[node.index]
        assert isinstance(source, View)
        inside = self._k.mask(span)
        offsets = self._k.constant(0, span.width, I64)
        for index, extent, stride in zip(position, source.shape, source.strides, strict=True):
            inside &= index.compare("ge", 0) & (index < extent.vector(span.width))
            offsets = offsets.binary("add", index.binary("mul", stride.vector(span.width)))
        return source.start.gather(offsets, inside)


@CpuKernel
def elementwise(k: KernelCode, *operands: View | Int, formula: Expression, steps: Steps, gathers: bool = False) -> None:
    """The operands are the results, and then the inputs. An item is a block of the last three axes.

    With `gathers`, it uses vectors even where their lanes are read one by one.
    """
    count = len(results_of(formula))
    outs = [each for each in operands[:count] if isinstance(each, View)]
    rank = len(outs[0].shape)
    *outer, planes, rows, columns = [*[k.int(1)] * (3 - rank), *outs[0].shape]
    k.skip_if(outs[0].size.equals(0))
    row = Row(k, formula, operands[count:], steps[count:], rank)
    is_vectorised = (row.can_gather if gathers else row.is_vectorised) and steps[:count] == "1" * count

    block_rows = (_ITEM // columns).at_least(1)
    block_planes = (block_rows // rows).at_least(1)
    blocks = [*outer, ceil_div(planes, block_planes), ceil_div(rows, block_rows), ceil_div(columns, _ITEM)]
    vectors = product_of(k, outer) * planes * rows * (ceil_div(columns, k.lanes) if is_vectorised else columns)
    for item in k.items(product_of(k, blocks), vectors * (2 * len(operands) + cost(formula) // 2)):
        *corner, plane_block, row_block, column_block = coordinates(item, blocks)
        first_column = column_block * _ITEM
        width = (columns - first_column).at_most(_ITEM)
        for plane in _block(k, plane_block, block_planes, planes) if rank > 2 else [k.int(0)]:
            for index in _block(k, row_block, block_rows, rows):
                position = [*corner, plane, index][max(3 - rank, 0) :]
                row.begin(position)
                starts = [out.at(*position) for out in outs]
                pieces = k.vectors(width) if is_vectorised else ((at, SCALAR) for at in k.range(0, width))
                for offset, span in pieces:
                    column = first_column + offset
                    for out, start, value in zip(outs, starts, row.results(column, span)):
                        step = 1 if is_vectorised or not rank else out.strides[-1]
                        (start + column * step).store(value, span)


def _block(k: KernelCode, number: Int, size: Int, total: Int) -> Iterator[Int]:
    """Loop over the positions of one block of an axis."""
    return k.range(number * size, ((number + 1) * size).at_most(total))


@CpuKernel
def scatter(
    k: KernelCode, out: View, domain: View, *inputs: View | Int, formula: Expression, steps: Steps, combine: Expression
) -> None:
    """At each position of `domain` in turn, the formula gives a value and a position in `out` to combine it into."""
    rank = len(domain.shape)
    *outer, columns = domain.shape or [k.int(1)]
    row = Row(k, formula, inputs, steps, rank)
    for _ in k.items(1, domain.size * (8 + cost(formula))):
        for line in k.range(0, product_of(k, outer) * columns.at_most(1)):
            row.begin(coordinates(line, outer))
            for column in k.range(0, columns):
                value, *position = row.results(column, SCALAR)
                place = out.at(*[index.integer() for index in position])
                place.store(evaluate(k, combine, [place.load(SCALAR), value], SCALAR)[0], SCALAR)


def steps_of(operands: Sequence[Operand]) -> Steps:
    def letter(stride: Size) -> str:
        return str(stride) if stride in (0, 1) else "?" if is_condition(stride) else "*"

    return "".join(letter(each.strides[-1]) if isinstance(each, Buffer) and each.rank else "0" for each in operands)


def _broadcast(inputs: Sequence[Operand], shape: Sequence[Size], formula: Expression) -> list[Operand]:
    """But for those that the formula reads by an index."""
    in_step = {node.index for node in nodes(formula) if isinstance(node, Input)}
    return [
        each.broadcast(shape) if isinstance(each, Buffer) and index in in_step else each
        for index, each in enumerate(inputs)
    ]


def emit_map(e: CpuEmitter, outs: Sequence[Buffer], inputs: Sequence[Operand], formula: Expression) -> None:
    """The results have one shape, to which the inputs broadcast."""
    shape = outs[0].shape
    if 0 in shape:
        return
    operands = [*outs, *_broadcast(inputs, shape, formula)]
    if is_indexed(formula):
        gathers = e.target.lanes >= 8 and bool(shape) and isinstance(shape[-1], int) and shape[-1] >= _GATHERED
        e.launch(elementwise, *operands, formula=formula, steps=steps_of(operands), gathers=gathers)
        return
    per_image = len(shape) >= 4 and shape[0] != 1 and all(isinstance(each, Buffer) for each in inputs)
    operands = _with_fewest_axes(operands, keeps_first=per_image)
    out = operands[0]
    assert isinstance(out, Buffer)
    for index, source in enumerate(operands[len(outs) :], len(outs)):
        if isinstance(source, Buffer) and _lies_across(source, out):
            is_whole_job = formula is argument(index - 1) and len(outs) == 1
            operands[index] = target = out if is_whole_job else e.empty(out.shape)
            emit_transpose(e, source, target, per_image)
            if is_whole_job:
                return
    operands = _with_fewest_axes(operands, keeps_first=per_image)  # a transposed input may let more be merged
    operands, per_image = _with_long_rows(operands, per_image)
    e.launch(elementwise, *operands, per_image=per_image, formula=formula, steps=steps_of(operands))


def _with_fewest_axes(operands: Sequence[Operand], keeps_first: bool) -> list[Operand]:
    """The batch stays an axis of its own where a pass may want to take it in parts."""
    views = [each for each in operands if isinstance(each, Buffer)]
    kept = int(keeps_first)
    extents, strides = merge_axes(views[0].shape[kept:], [view.strides[kept:] for view in views])
    shape = (*views[0].shape[:kept], *extents)
    merged = iter([view.view(shape, (*view.strides[:kept], *steps)) for view, steps in zip(views, strides)])
    return [next(merged) if isinstance(each, Buffer) else each for each in operands]


def _lies_across(source: Buffer, out: Buffer) -> bool:
    """Whether a transposition by whole vectors would bring it into line."""
    if source.rank < 2 or source.dtype != F32 or out.strides[-1] != 1:
        return False
    return 1 in source.strides and not is_condition(source.strides[-1]) and source.strides[-1] != -1


def _with_long_rows(operands: list[Operand], per_image: bool) -> tuple[list[Operand], bool]:
    """If the last two axes hold only a few elements, a longer one takes the rows' place."""
    assert isinstance(operands[0], Buffer)
    shape = operands[0].shape
    lengths = [extent if isinstance(extent, int) else _ITEM for extent in shape]
    if len(shape) < 3 or not lengths[-2] * lengths[-1] < _FEW < max(lengths[:-2]):
        return operands, per_image
    axis = max(range(len(shape) - 2), key=lambda axis: (lengths[axis], axis))
    return [each.moved(axis, -2) if isinstance(each, Buffer) else each for each in operands], per_image and axis > 0


def emit_scatter(
    e: CpuEmitter,
    out: Buffer,
    shape: Sequence[Size],
    inputs: Sequence[Operand],
    formula: Expression,
    combine: Expression,
) -> None:
    """The formula must check the positions that it gives."""
    domain = out.view(shape, [0] * len(shape))
    inputs = _broadcast(inputs, shape, formula)
    e.launch(scatter, out, domain, *inputs, formula=formula, steps=steps_of(inputs), combine=combine)


def emit_copy(e: CpuEmitter, out: Buffer, x: Buffer) -> None:
    emit_map(e, [out], [x], argument(0, x.dtype))


def copied(e: CpuEmitter, x: Buffer) -> Buffer:
    out = e.empty(x.shape, x.dtype)
    emit_copy(e, out, x)
    return out


def dense(e: CpuEmitter, x: Buffer) -> Buffer:
    return x if x.is_dense else copied(e, x)


def reshaped(e: CpuEmitter, x: Buffer, shape: Sequence[Size]) -> Buffer:
    return x.reshaped(shape) or copied(e, x).view(shape)
