"""Recurrent layers' loops over time, and what else runs along each sequence."""

from __future__ import annotations

import math
from collections.abc import Sequence

from newir.ir.formulas import Expression
from newir.ir.types import F32, F64, I32
from newir.kernels.cpu.code import Variable, spans
from newir.kernels.cpu.formulas import evaluate
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.tile import Tiling, accumulate, row_tiles, tiling, zero_sums
from newir.kernels.cpu.values import SCALAR, Bool, Index, Int, Pointer, Span, Vec, View, ceil_div
from newir.kernels.faults import Fault
from newir.kernels.recurrent import GATES, Cell, next_state, state_count

_SUMS = 8  # vectors of them side by side, which hides the latency of a multiply-add
_MOST_SEQUENCES = 24  # in one item; their gates stay in the second-level cache beside the weights


def _times_matrix(k: KernelCode, state: Pointer, matrix: Pointer, out: Pointer, rows: int, columns: int) -> None:
    """`out += state @ matrix`."""
    block = _SUMS * k.lanes
    whole = columns - columns % block

    def add_block(first: Index, vectors: Sequence[tuple[int, Span]]) -> None:
        sums = [Variable((out + first + offset).load(span)) for offset, span in vectors]
        for row in k.range(0, rows):
            x = (state + row).broadcast(k.lanes)
            line = matrix + row * columns + first
            for total, (offset, span) in zip(sums, vectors):
                total.value = x.narrowed(span.width).fma((line + offset).load(span), total.value)
        for total, (offset, span) in zip(sums, vectors):
            (out + first + offset).store(total.value, span)

    for first in k.range(0, whole, block):
        add_block(first, spans(block, k.lanes))
    if whole < columns:
        add_block(whole, spans(columns - whole, k.lanes))


def _gates(start: Pointer, unit: Index, span: Span, hidden: int, count: int) -> list[Vec]:
    return [(start + unit + gate * hidden).load(span) for gate in range(count)]


def _checked_length(k: KernelCode, lengths: Pointer, sequence: Int, steps: Int) -> Int:
    length = (lengths + sequence).integer()
    with k.when(~length.within(steps + 1)):
        k.fail(Fault.LENGTH, steps)
    return length


def gate_tiling(columns: int, target: Target) -> Tiling:
    """Wide enough that one sequence alone hides the latency of a multiply-add."""
    return tiling(columns, target, 4 if target.registers >= 32 else 3)


def _project_states(
    k: KernelCode, states: Pointer, count: Int, weights: Pointer, bias: Pointer, out: Pointer, hidden: int,
    layout: Tiling, is_backwards: Bool,
) -> None:  # fmt: skip
    """`out = states @ weights + bias`. Going backwards, it starts with the panels that the last step left in cache."""
    for number in k.range(0, layout.panels):
        panel = is_backwards.select(layout.panels - 1 - number, number)
        first_column = panel * layout.width
        for columns in layout.panel(k, panel):
            for row, height in row_tiles(k, count, layout.rows):
                sums = zero_sums(k, height, columns)
                rows = [states + (row + index) * hidden for index in range(height)]
                accumulate(k, sums, rows, weights + first_column * hidden, hidden)
                for index, line in enumerate(sums):
                    for (offset, span), total in zip(columns, line):
                        value = total.value + (bias + first_column + offset).load(span)
                        (out + (row + index) * layout.columns + first_column + offset).store(value, span)


@CpuKernel
def recurrence(
    k: KernelCode,
    projected: View,
    weights: View,
    bias: Pointer,
    lengths: Pointer,
    out: Pointer,
    *states: Pointer,
    cell: Cell,
    hidden: int,
    has_lengths: bool,
) -> None:
    """The operands are those of `pd.recurrence`, dense, but that `weights` has each direction's panels.

    `states` are the first ones, and then room for the last. An item is a direction and a block of sequences, which
    take each step together, so that the weights are read once for them all.
    """
    steps, batch, _ = projected.shape
    directions = weights.shape[0]
    gates = GATES[cell]
    width = gates * hidden
    layout = gate_tiling(width, k.target)
    first_states = states[: state_count(cell)]
    last_states = states[state_count(cell) :]
    k.skip_if((batch * directions).equals(0))
    block = ceil_div(batch, ceil_div(k.threads, directions).at_least(ceil_div(batch, _MOST_SEQUENCES)))
    blocks = ceil_div(batch, block)
    inner = k.scratch
    cycles = steps * batch * directions * (hidden * (width + 100) // k.lanes)
    for item in k.items(directions * blocks, cycles, scratch=block * width):
        direction = item // blocks
        first = item % blocks * block
        count = (batch - first).at_most(block)
        state_offset = (direction * batch + first) * hidden
        for source, target in zip(first_states, last_states):
            k.copy(source + state_offset, target + state_offset, count * hidden)

        def length_of(sequence: Int) -> Int:
            return _checked_length(k, lengths, sequence, steps) if has_lengths else steps

        longest = Variable(k.int(0))
        for sequence in k.range(first, first + count):
            longest.value = longest.value.at_least(length_of(sequence))
            for time in k.range(length_of(sequence), steps):
                k.clear(out + ((time * batch + sequence) * directions + direction) * hidden, hidden)
        for step in k.range(0, longest.value):
            terms = weights.at(direction), bias + direction * width
            _project_states(k, last_states[0] + state_offset, count, *terms, inner, hidden, layout, step % 2 > 0)
            for index in k.range(0, count):
                length = length_of(first + index)
                with k.when(step < length):
                    time = direction.equals(0).select(step, length - 1 - step)
                    position = (time * batch + first + index) * directions + direction
                    state = [each + state_offset + index * hidden for each in last_states]
                    for unit, span in k.vectors(hidden):
                        of_input = _gates(projected.start + position * width, unit, span, hidden, gates)
                        of_state = _gates(inner + index * width, unit, span, hidden, gates)
                        before = [(each + unit).load(span) for each in state]
                        after = evaluate(k, next_state(cell), [*of_input, *of_state, *before], span)
                        for target, value in zip([*state, out + position * hidden], [*after, after[0]]):
                            (target + unit).store(value, span)


def _packed_rows(k: KernelCode, offsets: View, sequence: Int, rows: Int) -> tuple[Int, Int]:
    """Where one of the sequences that are packed into `rows` rows starts and stops."""
    start, stop = offsets.at(sequence).integer(), offsets.at(sequence + 1).integer()
    with k.when((start < 0) | (stop < start) | (stop > rows)):
        k.fail(Fault.OFFSETS, rows)
    return start, stop


@CpuKernel
def packed_lstm(
    k: KernelCode,
    projected: View,
    offsets: View,
    weight: Pointer,
    peepholes: Pointer,
    first_hidden: View,
    first_cell: View,
    hiddens: Pointer,
    cells: Pointer,
    *,
    hidden: int,
    reverse: bool,
    step: Expression,
) -> None:
    """`step` gives the hidden state and the cell, from the four gates, the old cell and the three peepholes."""
    rows = projected.shape[0]
    width = 4 * hidden
    totals = k.scratch
    for sequence in k.items(offsets.shape[0] - 1, rows * (hidden * (width + 100) // k.lanes), scratch=width):
        start, stop = _packed_rows(k, offsets, sequence, rows)
        state = Variable(first_hidden.at(sequence))
        memory = Variable(first_cell.at(sequence))
        for time in k.range(start, stop):
            row = start + stop - 1 - time if reverse else time
            k.copy(projected.at(row), totals, width)
            _times_matrix(k, state.value, weight, totals, hidden, width)
            for unit, span in k.vectors(hidden):
                gates = _gates(totals, unit, span, hidden, 4)
                inputs = [*gates, (memory.value + unit).load(span), *_gates(peepholes, unit, span, hidden, 3)]
                for target, value in zip((hiddens, cells), evaluate(k, step, inputs, span)):
                    (target + row * hidden + unit).store(value, span)
            state.value, memory.value = hiddens + row * hidden, cells + row * hidden


@CpuKernel
def packed_gru(
    k: KernelCode,
    projected: View,
    offsets: View,
    gate_weight: Pointer,
    candidate_weight: Pointer,
    first_hidden: View,
    hiddens: Pointer,
    *,
    hidden: int,
    reverse: bool,
    reset: Expression,
    step: Expression,
) -> None:
    """Both formulas read the three gates and the old state. `reset` gives what the candidate's weight multiplies."""
    rows = projected.shape[0]
    totals = k.scratch
    reset_state = k.scratch + 3 * hidden
    cycles = rows * (hidden * (3 * hidden + 100) // k.lanes)
    for sequence in k.items(offsets.shape[0] - 1, cycles, scratch=4 * hidden):
        start, stop = _packed_rows(k, offsets, sequence, rows)
        state = Variable(first_hidden.at(sequence))

        def apply(formula: Expression, old: Pointer, target: Pointer) -> None:
            for unit, span in k.vectors(hidden):
                inputs = [*_gates(totals, unit, span, hidden, 3), (old + unit).load(span)]
                (target + unit).store(evaluate(k, formula, inputs, span)[0], span)

        for time in k.range(start, stop):
            row = start + stop - 1 - time if reverse else time
            k.copy(projected.at(row), totals, 3 * hidden)
            _times_matrix(k, state.value, gate_weight, totals, hidden, 2 * hidden)
            apply(reset, state.value, reset_state)
            _times_matrix(k, reset_state, candidate_weight, totals + 2 * hidden, hidden, hidden)
            apply(step, state.value, hiddens + row * hidden)
            state.value = hiddens + row * hidden


@CpuKernel
def pool_sequences(k: KernelCode, x: View, offsets: View, out: Pointer, *, is_max: bool) -> None:
    """The sum or the maximum of each sequence's rows. A sum is taken in float64."""
    rows, width = x.shape
    for sequence in k.items(offsets.shape[0] - 1, x.size * 4 // k.lanes):
        start, stop = _packed_rows(k, offsets, sequence, rows)
        for column, span in k.vectors(width):
            total = Variable(k.constant(-math.inf, k.lanes) if is_max else k.constant(0.0, k.lanes, F64))
            for row in k.range(start, stop):
                term = (x.at(row) + column).load(span)
                total.value = total.value.maximum(term) if is_max else total.value + term.cast(F64)
            (out + sequence * width + column).store(total.value, span)


def _first_maximum(k: KernelCode, scores: Pointer, count: Int) -> Int:
    """As in NumPy, a NaN is the greatest."""
    best = Variable(k.int(0))
    for index in k.range(1, count):
        wins = _is_greater((scores + index).load(SCALAR), (scores + best.value).load(SCALAR))
        best.value = wins.any().select(index, best.value)
    return best.value


def _is_greater(a: Vec, b: Vec) -> Bool:
    return (a > b) | (a.compare("ne", a) & b.compare("eq", b))


@CpuKernel
def viterbi(
    k: KernelCode,
    potentials: View,
    transitions: Pointer,
    lengths: Pointer,
    best_scores: Pointer,
    paths: View,
    *,
    has_end_tags: bool,
) -> None:
    """`pd.viterbi_decode`, on dense operands. `paths` is as wide as the longest sequence."""
    batch, steps, tags = potentials.shape
    scores = k.scratch
    following = k.scratch + tags
    origins = (k.scratch + 2 * tags).to(I32)  # for each step and tag, the best tag before it
    for sequence in k.items(batch, potentials.size * tags // 2, scratch=(steps + 2) * tags):
        length = _checked_length(k, lengths, sequence, steps)

        def add_transitions(row: Int) -> None:
            for tag, span in k.vectors(tags):
                (scores + tag).store((scores + tag).load(span) + (transitions + row * tags + tag).load(span), span)

        k.copy(potentials.at(sequence), scores, tags)
        if has_end_tags:
            add_transitions(tags - 1)
        for time in k.range(1, length):
            for tag, span in k.vectors(tags):
                best = Variable(k.constant(-math.inf, k.lanes, F32))
                origin = Variable(k.constant(0, k.lanes, I32))
                for source in k.range(0, tags):
                    move = (scores + source).broadcast(k.lanes) + (transitions + source * tags + tag).load(span)
                    wins = _is_greater(move, best.value)
                    best.value = wins.select(move, best.value)
                    origin.value = wins.select(source.vector(k.lanes, I32), origin.value)
                (following + tag).store(best.value + (potentials.at(sequence, time) + tag).load(span), span)
                (origins + time * tags + tag).store(origin.value, span)
            k.copy(following, scores, tags)
        if has_end_tags:
            with k.when(length > 0):
                add_transitions(tags - 2)
        current = Variable(_first_maximum(k, scores, tags))
        (best_scores + sequence).store((scores + current.value).load(SCALAR), SCALAR)
        k.clear(paths.at(sequence), paths.shape[1])
        for back in k.range(0, length):
            time = length - 1 - back
            paths.at(sequence, time).store_integer(current.value)
            with k.when(time > 0):
                current.value = (origins + time * tags + current.value).integer()
