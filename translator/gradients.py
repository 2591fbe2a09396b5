"""Translate any `foo_grad` by translating `foo` again, and differentiating what its handler builds.

The forward results that the grad op is given take the place of those built here, so that most of the second `foo`
is dead. An input that it is not given is played by a blank tensor, on whose contents no gradient may depend.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from newir.ir.autodiff.reverse import backpropagate, erase_dead, recording
from newir.ir.autodiff.rules import zeros_like
from newir.ir.builder import Builder
from newir.ir.core import Operation, Value
from newir.ir.rules.adjoints import blank_like
from newir.ir.rules.sequences import LOD
from newir.ir.schema import Effect
from newir.ir.types import UNDEFINED, ArrayType, compatible
from newir.support.errors import OpError, UnsupportedError, require
from newir.translator.legacy.program import EMPTY, GRAD
from newir.translator.lod import lods_of
from newir.translator.ops.control_arrays import ON_ARRAYS
from newir.translator.reader import OpReader
from newir.translator.table import TABLE, Outputs

# An input that is not given has the shape of the result's gradient, unless it has that of another slot...
_SHAPED_LIKE = {"Bias": "Scale", "Logits": "Softmax", "Mean": "SavedMean", "Variance": "SavedVariance"}
# ...or only its rank can be told: by how much it exceeds the result's.
_EXTRA_RANK = {"pad": 0, "pad2d": 0, "pixel_shuffle": 0, "pixel_unshuffle": 0, "stack": -1, "unstack": 1}
# The slots that a grad op does not name after the forward op's. The XShape of `einsum` holds the operands themselves.
_RENAMED = {"meshgrid": {"outputs@GRAD": "Out@GRAD"}, "einsum": {"x_shape": "Operands"}}
_READ_SHAPES = {"pd.shape", "pd.shape64", "pd.numel", "pd.xshape", "pd.full_like", "pd.empty_like"}


def translate_gradient(b: Builder, op: OpReader) -> Outputs:
    if renamed := _RENAMED.get(op.type.removesuffix("_grad")):
        op.legacy = replace(op.legacy, inputs={renamed.get(slot, slot): x for slot, x in op.legacy.inputs.items()})
    gradient = _Gradient(b, op)
    found, built = recording(b, gradient.build)
    kept = {value for values in found.values() for value in values}
    erase_dead(built, kept)
    _check_reads([each for each in built if each.block], gradient.absent, kept)
    return found


def _defined(value: Value | None) -> Value | None:
    return None if value is None or value.type == UNDEFINED else value


class _ForwardReader(OpReader):
    """Makes up an input that the op must have, but that its grad op neither gets nor differentiates."""

    stand_in: Callable[[str], Value]

    def input(self, slot: str) -> Value:
        return self.optional(slot) or self.stand_in(slot)


class _Gradient:
    def __init__(self, b: Builder, op: OpReader) -> None:
        self._b = b
        self._op = op
        self._type = op.type.removesuffix("_grad")
        # A slot may name what no op computes, as the workspace of a kernel.
        self._given = {
            slot: [_defined(op.translation.find(name)) for name in names] for slot, names in op.legacy.inputs.items()
        }
        self._seeds = {slot.removesuffix(GRAD): values for slot, values in self._given.items() if slot.endswith(GRAD)}
        self._wanted = {
            s.removesuffix(GRAD): names for s, names in op.legacy.outputs.items() if s.endswith(GRAD) and names
        }
        #: The stand-ins, with the slot of each.
        self.absent: dict[Value, str] = {}

    def build(self) -> dict[str, list[Value]]:
        b = self._b
        for slot in self._given:
            self._op.names(slot)
        for slot in self._wanted:  # these, at least, must have values
            self._op.inputs(slot)
        for name in self._op.legacy.attrs:  # the forward handler answers for them
            self._op.attr(name)
        require(any(map(any, self._seeds.values())), "it is given no gradient")
        inputs = {s: [*filter(None, values)] for s, values in self._given.items() if not s.endswith(GRAD)}
        if self._type in ("reshape2", "reshape"):  # it is not given the tensors that made the attribute stale
            inputs["Shape"] = [b.shape64(self._op.input("Out" + GRAD))]
        for slot, names in self._wanted.items():
            given = inputs.get(slot) or [self._stand_in(slot) for _ in names]
            require(len(given) == len(names), f"{slot} has {len(given)} variables, but {len(names)} gradients")
            inputs[slot] = [b.assign(value) for value in given]  # a variable in two slots gets a gradient for each
        sources = [value for slot in self._wanted for value in inputs[slot]]

        results, ops = recording(b, lambda: self._forward(inputs))
        seeds = [
            (result, self._fitted(slot, seed, result))
            for slot, values in self._seeds.items()
            for result, seed in zip(results.get(slot, ()), values)
            if seed
        ]
        require(seeds, f"{self._type} has no output {' or '.join(self._seeds)}")
        gradients = iter(backpropagate(b, ops, seeds, sources))
        found = {
            slot + GRAD: [next(gradients) or zeros_like(b, source) for source in inputs[slot]] for slot in self._wanted
        }
        for slot, values in results.items():
            for result, saved in zip(values, self._given.get(slot, ())):
                if saved and result.owner in ops and compatible(result.type, saved.type):
                    result.replace_uses_with(saved)
        for source in sources:
            assert isinstance(source.owner, Operation)
            source.replace_uses_with(source.owner.inputs[0])
        return found

    def _forward(self, inputs: dict[str, list[Value]]) -> dict[str, Sequence[Value]]:
        """Which of the given slots are inputs, and which outputs, only the handler knows."""
        legacy = self._op.legacy
        outer = self._op.translation
        names = {slot: [f"{slot}[{index}]" for index in range(len(values))] for slot, values in inputs.items()}
        outputs = {slot.removesuffix(GRAD): given for slot, given in legacy.inputs.items() if given}
        forward = replace(legacy, type=self._type, inputs=names, outputs=outputs)
        translation = outer.apart(self._b)
        translation.values = {name: outer.find(name) for name in legacy.reads if name != EMPTY}
        for slot, values in inputs.items():
            translation.values.update(zip(names[slot], values))
            lods = lods_of(self._op, slot)
            translation.values.update({name + LOD: lod for name, lod in zip(names[slot], lods) if lod})
        entry = TABLE[self._type]
        reader = _ForwardReader(forward, translation, self._b)
        if any(isinstance(value.type, ArrayType) for values in inputs.values() for value in values):
            entry = ON_ARRAYS.get(self._type, entry)
        reader.stand_in = self._stand_in
        results = entry.translate(self._b, reader)
        reader.refuse_unread([*entry.ignore, *results, "XShape"])
        return {slot: [value] if isinstance(value, Value) else value for slot, value in results.items()}

    def _stand_in(self, slot: str) -> Value:
        b = self._b
        seed = next(value for values in self._seeds.values() for value in values if value)
        if slot == "X" and (xshape := self._op.optional("XShape")):
            value = b.blank(
                b.call("pd.slice", b.shape64(xshape), [1], [xshape.tensor.rank], axes=[0]), dtype=seed.tensor.dtype
            )
        elif self._type in _EXTRA_RANK:
            value = b.undefined()
            value.type = seed.tensor.with_shape([None] * (seed.tensor.rank + _EXTRA_RANK[self._type]))
        else:
            value = blank_like(b, self._op.optional(_SHAPED_LIKE.get(slot, "")) or seed)
        self.absent[value] = slot
        return value

    def _fitted(self, slot: str, seed: Value, result: Value) -> Value:
        """Programs from before 0-D tensors give a loss a gradient of shape [1]."""
        if compatible(seed.type, result.type):
            return seed
        if seed.tensor.size == result.tensor.size == 1 and seed.tensor.dtype == result.tensor.dtype:
            return self._b.reshape(seed, result.tensor.dims)
        raise OpError(f"{slot}{GRAD} is a {seed.type}, but {slot} is a {result.type}")


def _check_reads(ops: Iterable[Operation], absent: dict[Value, str], gradients: set[Value]) -> None:
    """Refuse a gradient that would be computed from a stand-in, or from other random numbers than the forward op's."""
    unknown = dict(absent)
    for op in ops:
        slot = next((unknown[value] for value in op.inputs if value in unknown), None)
        if op.name == "builtin.undefined" and op.result in absent:
            raise UnsupportedError(f"newir needs the shape of {absent[op.result]}, which this op is not given")
        if op.definition.effects & Effect.RANDOM and not op.attrs.get("is_test") and op.attrs.get("dropout_prob") != 0:
            raise UnsupportedError(f"newir cannot draw the random numbers of {op.name} again")
        if slot and op.name not in _READ_SHAPES:
            unknown.update(dict.fromkeys(op.results, slot))
    if slots := sorted({unknown[value] for value in gradients if value in unknown}):
        raise UnsupportedError(f"newir needs the contents of {' and '.join(slots)}, which this op is not given")
