"""Reductions over any axes, arg-max, and running sums."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from newir.ir.formulas import Expression, argument, cast, equal, is_nan, where
from newir.ir.types import F32, I64, DType
from newir.kernels.gpu.plan import Planner, ceil_div
from newir.kernels.gpu.scalars import c_type, device_function
from newir.kernels.gpu.source import Argument, Extent, View, walk
from newir.kernels.gpu.teams import launch_teams, team_for
from newir.kernels.reductions import Reduction, combination, neutral

_RUN = 128  # the most terms that one thread adds in a row, which bounds both the wait and the rounding error
_SHORT_RUN = 32  # where long ones would leave the card short of threads
_THREADS_EACH = 512  # that keep a multiprocessor busy

_REDUCE = """
    {functions}
    const Int line = team.line();
    Int part = line;
    const Int element = elements.take(part), stop = line < lines ? least((part + 1) * part_length, length) : 0;
    {type} value = neutral();
#pragma unroll 8
    for (Int index = part * part_length + team.member(); index < stop; index += team.size) {{{term}
      value = combine(value, term);
    }}
    value = team.total(value, combine);
    if (line < lines && !team.member()) out[line] = value{division};
  """

_STRIDED_TERM = """
      Int at[1] = {{}};
      kept.advance(element, at);
      reduced.advance(index, at);
      {function}
      const auto term = term_of(x[at[0]]{more});"""

_RUN_TERM = """
      Int line = element;
      const Int column = columns.take(line), row = runs.take(line) * {run} + index;
      const auto term = row < rows ? x[line * x_line + row * x_row + column * x_column] : neutral();"""

_RUNNING_SUM = """
    {functions}
    Int line = item;
    const Int column = columns.take(line), first = runs.take(line) * {run};
    auto before = {start};
    for (Int row = first; row < least(first + {run}, rows); ++row) {{
      const auto after = combine(before, x[line * x_line + row * x_row + column * x_column]);
      out[line * out_line + row * out_row + column * out_column] = {result};
      before = after;
    }}"""


class Terms(NamedTuple):
    """What a reduction combines: `length` terms for each of `elements` totals.

    `text` computes `term` for one `index` of one `element`, from `arguments`. `name` is that of the grid.
    """

    name: str
    text: str
    arguments: Mapping[str, Argument]
    elements: int
    length: int
    #: Whether an element's terms are neighbours in memory.
    is_along: bool = False


def _combining_functions(how: Reduction, dtype: DType) -> str:
    """The definitions of `neutral()` and `combine(total, term)`."""
    start = device_function("neutral", neutral(how, dtype), ())
    combine = device_function("combine", combination(how, dtype), (dtype, dtype))
    return f"{start}\n    {combine}"


def plan_terms(p: Planner, terms: Terms, how: Reduction = "sum", dtype: DType = F32, divisor: int = 1) -> View:
    """The vector of totals. Only floats are divided. A long line is cut into parts, whose totals are reduced again."""
    team = team_for(p, terms.elements, terms.length, terms.is_along)
    is_full = terms.elements * terms.length >= p.card.multiprocessors * _THREADS_EACH * _RUN
    part_length = team.size * (_RUN if is_full else _SHORT_RUN)
    parts = max(ceil_div(terms.length, part_length), 1)
    out = p.empty((parts, terms.elements), dtype)
    division = " / divisor" if dtype.kind == "f" else ""
    functions = _combining_functions(how, dtype)
    body = _REDUCE.format(functions=functions, type=c_type(dtype), term=terms.text, division=division)
    sizes = {
        "elements": Extent(terms.elements),
        "length": terms.length,
        "part_length": part_length,
        "divisor": divisor if parts == 1 else 1,
    }
    launch_teams(p, terms.name, body, out.size, team, out=out, **sizes, **terms.arguments)
    return out.view([terms.elements]) if parts == 1 else plan_reduce(p, out, [0], how, dtype, divisor)


def _strided_terms(x: View, axes: Sequence[int], formula: Expression, found: View | None = None) -> Terms:
    """The terms are a formula of `x`. If `found` has a number for each total, it also reads that and the index."""
    kept = x.transposed([axis for axis in range(x.rank) if axis not in axes])
    reduced = x.transposed(sorted(axes, key=lambda axis: -abs(x.strides[axis])))
    arguments: dict[str, Argument] = {
        "x": x,
        "kept": walk(kept.shape, kept.strides),
        "reduced": walk(reduced.shape, reduced.strides),
    }
    if found is None:
        text = _STRIDED_TERM.format(function=device_function("term_of", formula, (x.dtype,)), more="")
    else:
        function = device_function("term_of", formula, (x.dtype, found.dtype, I64))
        text = _STRIDED_TERM.format(function=function, more=", found[element], index")
        arguments["found"] = found
    is_along = kept.size == 1 or any(x.shape[axis] > 1 and x.strides[axis] == 1 for axis in axes)
    return Terms("reduce", text, arguments, kept.size, reduced.size, is_along)


def plan_reduce(p: Planner, x: View, axes: Sequence[int], how: Reduction, dtype: DType, divisor: int = 1) -> View:
    """The totals over `axes`, as a vector. The terms are cast to `dtype` first."""
    return plan_terms(p, _strided_terms(x, axes, cast(argument(0, x.dtype), dtype)), how, dtype, divisor)


def plan_arg_extreme(p: Planner, x: View, axis: int, how: Reduction) -> View:
    """Find each line's extreme, and then the least position that holds it. A NaN counts as the worst number."""
    number: Expression = argument(0, x.dtype)
    if x.dtype.kind == "f":
        number = where(is_nan(number), neutral(how, x.dtype), number)
    extremes = plan_terms(p, _strided_terms(x, [axis], number), how, x.dtype)
    position = where(equal(number, argument(1, x.dtype)), argument(2, I64), neutral("min", I64))
    return plan_terms(p, _strided_terms(x, [axis], position, extremes), "min", I64)


def _steps(name: str, view: View) -> dict[str, int]:
    return {f"{name}_{axis}": stride for axis, stride in zip(("line", "row", "column"), view.strides)}


def plan_running_sum(p: Planner, out: View, x: View, exclusive: bool) -> None:
    """Along the rows of `[lines, rows, columns]`. A thread takes a run of rows, from the sum of the runs before it."""
    lines, rows, columns = x.shape
    runs = ceil_div(rows, _RUN)
    threads = lines * runs * columns
    arguments: dict[str, Argument] = {"x": x, "rows": rows, "runs": Extent(runs), "columns": Extent(columns)}
    arguments |= _steps("x", x)
    if runs > 1:
        terms = Terms("run_sums", _RUN_TERM.format(run=_RUN), arguments, threads, _RUN, is_along=columns == 1)
        run_sums = plan_terms(p, terms, "sum", x.dtype).view((lines, runs, columns))
        starts = p.empty(run_sums.shape, x.dtype)
        plan_running_sum(p, starts, run_sums, exclusive=True)
        arguments["starts"] = starts
    body = _RUNNING_SUM.format(
        functions=_combining_functions("sum", x.dtype),
        run=_RUN,
        start="combine(neutral(), starts[item])" if runs > 1 else "neutral()",
        result="before" if exclusive else "after",
    )
    p.launch_items("running_sum", body, threads, out=out, **_steps("out", out), **arguments)
