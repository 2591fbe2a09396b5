"""The CPU's rules for ops along sequences: Viterbi decoding, and the layers over sequences that LoD describes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from newir.executor.backends.cpu.library import cpu_rule
from newir.executor.compiler.eligibility import takes_float32
from newir.executor.compiler.lowering.site import Site
from newir.ir.core import Operation
from newir.ir.formulas import Expression, argument, at_least, call, cast, coordinate, equal, logistic, results, where
from newir.ir.types import F32, I64
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.cpu.recurrence import packed_gru, packed_lstm, pool_sequences, viterbi
from newir.kernels.cpu.reduction import emit_reduce
from newir.kernels.sizes import Size

_ACTIVATIONS: dict[str, Callable[[Expression], Expression]] = {
    "sigmoid": logistic,
    "tanh": lambda x: call("tanh", x),
    "relu": lambda x: at_least(x, 0),
    "identity": lambda x: x,
}


@cpu_rule("pd.viterbi_decode", accepts=takes_float32)
def lower_viterbi(site: Site, potentials: Buffer, transitions: Buffer, lengths: Buffer) -> tuple[Buffer, Buffer]:
    e = site.e
    has_end_tags = site.attrs["include_bos_eos_tag"]
    batch, steps, tags = potentials.shape
    for extent in transitions.shape:
        e.require_equal(extent, tags, "the shape of the transitions and (tags, tags)")
    e.require_equal(batch, lengths.shape[0], "the batch and the number of lengths")
    e.require(sizes.every([sizes.less(0, steps), sizes.less(int(has_end_tags), tags)]), "too few steps or tags")
    longest = sizes.maximum(e.load(emit_reduce(e, lengths, [0], "max", I64)), 0)
    e.require(sizes.less_equal(longest, steps), "a sequence's length is not between 0 and {}", steps)
    scores = e.empty([batch])
    paths = e.empty((batch, longest), I64)
    operands = map(site.dense, (potentials, transitions, lengths))
    e.launch(viterbi, *operands, scores, paths, has_end_tags=has_end_tags)
    return scores, paths


def _sequence_count(site: Site, offsets: Buffer, rows: Size) -> Size:
    """Check the two ends of the offsets. A kernel checks those between."""
    e = site.e
    e.require(sizes.less(0, offsets.shape[0]), "there must be at least one offset")
    count = offsets.shape[0] - 1
    first, last = (e.load(offsets.picked(0, index)) for index in (0, count))
    message = "offsets must rise from 0 to the number of rows, {}, but go from {} to {}"
    e.require(sizes.every([sizes.equal(first, 0), sizes.equal(last, rows)]), message, rows, first, last)
    return count


def _first_state(site: Site, given: Buffer | None, count: Size, hidden: int) -> Buffer:
    if given is None:
        return site.e.constant(np.zeros(hidden, F32)).broadcast((count, hidden))
    for own, wanted in zip(given.shape, (count, hidden)):
        site.e.require_equal(own, wanted, "the shape of a first state and (sequences, size)")
    return site.dense(given)


def _is_packed_layer(op: Operation) -> bool:
    weights = [value for value in op.operands[2:4] if value]
    return takes_float32(op) and op.inputs[1].tensor.dtype == I64 and all(value.tensor.size for value in weights)


@cpu_rule("lod.lstm", accepts=_is_packed_layer)
def lower_lstm(
    site: Site,
    projected: Buffer,
    offsets: Buffer,
    weight: Buffer,
    peepholes: Buffer | None,
    h0: Buffer | None,
    c0: Buffer | None,
) -> tuple[Buffer, Buffer]:
    e = site.e
    attrs = site.attrs
    rows, hidden = projected.shape[0], weight.shape[0]
    assert isinstance(hidden, int)
    e.require_equal(projected.shape[1], 4 * hidden, "the gates of the input and of the weight")
    count = _sequence_count(site, offsets, rows)
    gate, squash, propose = (_ACTIVATIONS[attrs[f"{name}_activation"]] for name in ("gate", "cell", "candidate"))
    inputs: list[Expression] = [argument(index) for index in range(8)]
    candidate, admit, forget, emit, old, *looks = inputs
    if peepholes:
        admit, forget = admit + old * looks[0], forget + old * looks[1]
    cell = propose(candidate) * gate(admit) + old * gate(forget)
    step = results(gate(emit + cell * looks[2] if peepholes else emit) * squash(cell), cell)
    weights = site.dense(weight), site.dense(peepholes or weight)
    states = [_first_state(site, given, count, hidden) for given in (h0, c0)]
    outs = e.empty((rows, hidden)), e.empty((rows, hidden))
    operands = site.dense(projected), offsets, *weights, *states, *outs
    e.launch(packed_lstm, *operands, hidden=hidden, reverse=attrs["reverse"], step=step)
    return outs


@cpu_rule("lod.gru", accepts=_is_packed_layer)
def lower_gru(
    site: Site, projected: Buffer, offsets: Buffer, gate_weight: Buffer, candidate_weight: Buffer, h0: Buffer | None
) -> Buffer:
    e = site.e
    attrs = site.attrs
    rows, hidden = projected.shape[0], gate_weight.shape[0]
    assert isinstance(hidden, int)
    e.require_equal(projected.shape[1], 3 * hidden, "the gates of the input and of the weights")
    first = _first_state(site, h0, _sequence_count(site, offsets, rows), hidden)
    gate = _ACTIVATIONS[attrs["gate_activation"]]
    update = gate(argument(0))
    reset = gate(argument(1))
    old = argument(3)
    candidate = _ACTIVATIONS[attrs["activation"]](argument(2))
    weighed, other = (old, candidate) if attrs["origin_mode"] else (candidate, old)
    out = e.empty((rows, hidden))
    operands = site.dense(projected), offsets, site.dense(gate_weight), site.dense(candidate_weight), first, out
    step = update * weighed + (1 - update) * other
    e.launch(packed_gru, *operands, hidden=hidden, reverse=attrs["reverse"], reset=reset * old, step=step)
    return out


@cpu_rule("lod.sequence_pool", accepts=lambda op: takes_float32(op) and op.inputs[1].tensor.dtype == I64)
def lower_sequence_pool(site: Site, x: Buffer, offsets: Buffer) -> Buffer:
    kind = site.attrs["pooltype"]
    rows = x.shape[0]
    width = sizes.product(x.shape[1:])
    count = _sequence_count(site, offsets, rows)
    source = site.dense(x).view((rows, width))
    start, stop = argument(1, I64)[coordinate(0)], argument(1, I64)[coordinate(0) + 1]
    totals = site.e.empty((count, 0 if kind in ("FIRST", "LAST") else width))  # with no columns, it only checks
    site.e.launch(pool_sequences, source.narrowed(1, 0, totals.shape[1]), offsets, totals, is_max=kind == "MAX")
    length = cast(stop - start, F32)
    if kind in ("FIRST", "LAST"):
        totals = source
        pooled = argument(0)[start if kind == "FIRST" else stop - 1, coordinate(1)]
    else:
        pooled = {"AVERAGE": argument(0) / length, "SQRT": argument(0) / call("sqrt", length)}.get(kind, argument(0))
    out = site.compute((count, width), where(equal(start, stop), site.attrs["pad_value"], pooled), totals, offsets)
    return out.view((count, *x.shape[1:]))
