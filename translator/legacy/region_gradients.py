"""Rewrite `conditional_block_grad` as a plain branch and `while_grad` as a plain loop, which both executors run.

Paddle keeps the scope of each run of a forward body, for the gradient's body to read. Here what is read moves out of a
branch, and so becomes its result. A body that may run many times pushes it on tapes, which the gradient's body reads
from the last entry to the first.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from newir.ir.types import I64
from newir.support.errors import TranslationError, UnsupportedError
from newir.translator.legacy.blocks import BRANCH_GRADIENT, GRADIENT_OPS, LOOP_GRADIENT, Blocks
from newir.translator.legacy.program import (
    DTYPE_CODES,
    EMPTY,
    GRAD,
    LegacyOp,
    LegacyProgram,
    LegacyVar,
    VarKind,
)
from newir.translator.legacy.prune import nested_ops
from newir.translator.taping import GRADIENT_OR_ZEROS, PEEK, PUSH

_FILLS = ("fill_any_like", "fill_zeros_like")
#: The slot through which a forward op and its gradient name the same scopes.
_SCOPES = {"while": "StepScopes", LOOP_GRADIENT: "StepScopes", "conditional_block": "Scope", BRANCH_GRADIENT: "Scope"}


def plain_regions(program: LegacyProgram) -> LegacyProgram:
    copy = replace(program, blocks=[replace(b, vars=dict(b.vars), ops=list(b.ops)) for b in program.blocks])
    forward = {name: op for op in copy.ops() if op.type in _SCOPES for name in op.outputs.get(_SCOPES[op.type], ())}
    in_loops = {inner for op in copy.ops() if op.type == "while" for inner in nested_ops(copy, op)}
    gradients = [op for op in copy.ops() if op.type in GRADIENT_OPS]
    for op in sorted(gradients, key=lambda op: -op.block):  # the inner ones first
        partner = forward.get(next(iter(op.inputs.get(_SCOPES[op.type], ())), ""))
        if partner is None or f"{partner.type}_grad" != op.type:
            raise UnsupportedError(f"{op.location}: newir needs the forward op in the same program")
        pair = _Pair(copy, partner, op)
        ops = copy.blocks[op.block].ops
        replacement = pair.as_loop() if op.type == LOOP_GRADIENT else pair.as_branch(is_repeated=partner in in_loops)
        ops[ops.index(op) : ops.index(op) + 1] = replacement
    return copy


class _Pair:
    """A branch or a loop, and its gradient op."""

    def __init__(self, program: LegacyProgram, forward: LegacyOp, gradient: LegacyOp) -> None:
        self._program = program
        self._forward = forward
        self._gradient = gradient
        self._blocks = Blocks(program)
        self._forward_body, self._body = self._blocks.body(forward), self._blocks.body(gradient)
        self._forward_index: int = forward.attrs["sub_block"].index
        self._index: int = gradient.attrs["sub_block"].index

    def as_branch(self, *, is_repeated: bool) -> list[LegacyOp]:
        """Each input's gradient is zeros, unless the body runs and leaves it under the input's name and `@GRAD`."""
        op = self._gradient
        if is_repeated:
            self._tape(at_start=[], at_end=self._locals_read())
        else:
            self._move_out()
        self._fill_inside()
        before, after = [], []
        for name, gradient in self._gradients_of("Input"):
            result = self._private(gradient)  # the body may hide the gradient's own name
            before.append(self._op(GRADIENT_OR_ZEROS, op.block, result, Like=name))
            if name + GRAD in self._written():
                self._body.ops.append(self._op("assign", self._index, result, X=name + GRAD))
            after.append(self._op("assign", op.block, gradient, X=result))
        reads = {slot: op.inputs.get(slot, []) for slot in ("Cond", "Input")}
        return [*before, replace(op, type="conditional_block", inputs=reads, outputs={}), *after]

    def as_loop(self) -> list[LegacyOp]:
        """The gradient of what the loop changes passes from trip to trip. That of what it only reads is added up."""
        op = self._gradient
        written = self._written()
        outer_names = op.inputs.get("Out" + GRAD, [])
        inner_names = op.attrs.get("original_output_grad", [])
        if not isinstance(inner_names, list) or len(inner_names) != len(outer_names):
            raise TranslationError(f"{op.location}: original_output_grad must have a name for each of Out@GRAD")
        at_start, at_end = self._changed_and_read()
        position = self._tape(at_start, [*self._locals_read(), *at_end])

        before = []
        first = []
        last = []
        after = []
        computed = {name for each in self._program.ops() if each is not op for name in each.writes}
        for outer, inner in zip(outer_names, map(str, inner_names)):
            variable = inner.removesuffix(GRAD)
            passed = self._private(inner)
            given = {"Grad": outer} if outer in computed else {}
            before.append(self._op(GRADIENT_OR_ZEROS, op.block, passed, Like=variable, **given))
            first.append(self._op("assign", self._index, inner, X=passed))
            self._body.vars.setdefault(inner, LegacyVar(inner))
            if inner in written:
                last.append(self._op("assign", self._index, passed, X=inner))
            elif not self._is_array(variable):  # each trip overwrites it unread, so only the last has a gradient
                last.append(self._op(GRADIENT_OR_ZEROS, self._index, passed, Like=passed))
        for name, gradient in self._gradients_of("X"):
            total = self._private(name + GRAD)
            if name + GRAD not in inner_names:
                before.append(self._op(GRADIENT_OR_ZEROS, op.block, total, Like=name))
                if name + GRAD in written:
                    last.append(self._op("sum", self._index, total, X=[total, name + GRAD]))
            after.append(self._op("assign", op.block, gradient, X=total))

        # The tapes are shared by every run of the loop. This one's entries are those from `start` on.
        start, again = self._private("start"), self._private("again")
        siblings = self._program.blocks[self._forward.block]
        siblings.vars[start] = LegacyVar(start)
        siblings.ops.insert(
            siblings.ops.index(self._forward), self._op("assign", self._forward.block, start, X=position)
        )
        before.append(self._op("less_than", op.block, again, X=start, Y=position))
        last.append(self._op("less_than", self._index, again, X=start, Y=position))
        self._body.ops[:] = [*first, *self._body.ops, *last]
        own = self._program.blocks[op.block].vars
        own.update({name: LegacyVar(name) for each in before for name in each.writes})
        loop = replace(
            op, type="while", inputs={"Condition": [again]}, outputs={}, attrs={"sub_block": op.attrs["sub_block"]}
        )
        return [*before, loop, *after]

    def _op(self, op_type: str, block: int, out: str, **inputs: str | list[str]) -> LegacyOp:
        slots = {slot: [names] if isinstance(names, str) else names for slot, names in inputs.items()}
        return LegacyOp(op_type, slots, {"Out": [out]}, {}, block, self._gradient.index)

    def _private(self, name: str) -> str:
        return f"{name}@REGION@{self._index}"

    def _is_array(self, name: str) -> bool:
        var = self._program.var(name, self._forward_index)
        return var is not None and var.kind == VarKind.TENSOR_ARRAY

    def _gradients_of(self, slot: str) -> list[tuple[str, str]]:
        """Each input whose gradient is wanted, with the name for that."""
        op = self._gradient
        inputs = op.inputs.get(slot, [])
        gradients = op.outputs.get(slot + GRAD, [])
        if gradients and len(gradients) != len(inputs):
            raise TranslationError(f"{op.location}: {slot} has {len(inputs)} variables, but {len(gradients)} gradients")
        return [(name, gradient) for name, gradient in zip(inputs, gradients) if gradient != EMPTY]

    def _ops_in(self, op: LegacyOp) -> list[LegacyOp]:
        return list(nested_ops(self._program, op))[1:]

    def _written(self) -> set[str]:
        """By the gradient's body."""
        return {name for inner in self._ops_in(self._gradient) for name in inner.writes}

    def _read_among(self, names: Iterable[str]) -> list[str]:
        """Those that the gradient's body reads."""
        read = {name for inner in self._ops_in(self._gradient) for name in inner.reads}
        return [name for name in names if name in read]

    def _locals_read(self) -> list[str]:
        written = {name for inner in self._ops_in(self._forward) for name in inner.writes}
        return self._read_among(name for name in self._blocks.local(self._forward) if name in written)

    def _changed_and_read(self) -> tuple[list[str], list[str]]:
        """The outer tensors that a trip overwrites and its gradient reads: those that it first reads, and the others.

        A counter that the gradient's body itself counts back needs no tape, and an array keeps what was put in it.
        """
        undone = self._written()
        names = self._read_among(self._blocks.changed(self._forward))
        names = [name for name in names if name not in undone and not self._is_array(name)]
        is_read_first: dict[str, bool] = {}
        for inner in self._forward_body.ops:
            for name in (name for each in nested_ops(self._program, inner) for name in each.reads):
                is_read_first.setdefault(name, True)
            for name in self._blocks.changed(inner):
                is_read_first.setdefault(name, False)
        return [name for name in names if is_read_first[name]], [name for name in names if not is_read_first[name]]

    def _tape(self, at_start: Sequence[str], at_end: Sequence[str]) -> str:
        """Give the gradient's body what these variables held at the start, or at the end, of the forward body.

        Returns the variable that counts the entries which are yet to be read.
        """
        top = self._program.blocks[0]
        position = self._private("position")
        top.vars[position] = LegacyVar(position)
        zero = {"shape": [1], "dtype": DTYPE_CODES[I64], "value": 0.0}
        top.ops.insert(0, replace(self._op("fill_constant", 0, position), attrs=zero))

        def counted(block: int, step: float) -> LegacyOp:
            return replace(self._op("increment", block, position, X=position), attrs={"step": step})

        pushes = {}
        peeks = []
        for name in (*at_start, *at_end):
            tape = self._private(f"{name}@TAPE")
            top.vars[tape] = LegacyVar(tape, VarKind.TENSOR_ARRAY)
            declared = self._program.var(name, self._forward_index) or LegacyVar(name)
            self._body.vars[name] = replace(declared, persistable=False)
            pushes[name] = self._op(PUSH, self._forward_index, tape, Tape=tape, X=name)
            peeks.append(self._op(PEEK, self._index, name, Tape=tape, I=position))
        self._forward_body.ops[:0] = [pushes[name] for name in at_start]
        self._forward_body.ops += [*(pushes[name] for name in at_end), counted(self._forward_index, 1.0)]
        self._body.ops[:0] = [counted(self._index, -1.0), *peeks]
        return position

    def _move_out(self) -> None:
        top = self._program.blocks[0]
        for name in self._locals_read():
            if name in top.vars:
                problem = f"its gradient reads {name!r}, a name that another block has too"
                raise UnsupportedError(f"{self._forward.location}: {problem}")
            top.vars[name] = self._forward_body.vars.pop(name)

    def _fill_inside(self) -> None:
        """A result with no gradient gets zeros of its shape, which it has only if the branch was taken."""
        op = self._gradient
        ops = self._program.blocks[op.block].ops
        pairs = [([x], [y]) for x, y in zip(op.inputs.get("Out", ()), op.inputs.get("Out" + GRAD, ()))]
        for fill in [each for each in ops if each.type in _FILLS and (each.reads, each.writes) in pairs]:
            ops.remove(fill)
            self._body.ops.insert(0, fill)
