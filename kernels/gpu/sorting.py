"""A stable merge sort of each row, which can stop at the best `k`. It serves top-k, and orders a scatter's updates.

A row is cut into sorted runs, at first of one element. In each round, a thread for each entry counts by binary search
how many entries of the neighbouring runs come before its own, which is that entry's place in the merged run. No two
entries have the same place, so there are no barriers and no atomics.
"""

from __future__ import annotations

from newir.ir.formulas import argument, coordinate
from newir.ir.types import I64
from newir.kernels.gpu.mapping import plan_map
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.source import Argument, Extent, View

_FAN_IN = 16  # runs that a round merges into one

_MERGE = """
    Int row = item;
    const Int slot = count.take(row);
    const auto position = [&](Int at) {{ return {position}; }};
    const Int own = position(slot);
    const auto key = keys[row * length + own];
    const auto precedes = [&](Int other) {{
      const auto rival = keys[row * length + other];
      const bool is_above = rival > key || (rival != rival && key == key);  // NaN is above infinity
      const bool is_below = rival < key || (rival == rival && key != key);
      return is_above || is_below ? {better} : other < own;
    }};
    Int group = slot;
    const Int first = slot - span.take(group), stop = least(first + span, count);
    Int place = 0;
    for (Int start = first; start < stop && place < kept; start += run_length) {{
      Int low = start, high = least(start + run_length, stop);
      while (low < high) {{
        const Int middle = low + (high - low) / 2;
        if (precedes(position(middle))) low = middle + 1;
        else high = middle;
      }}
      place += low - start;
    }}
    if (place < kept) merged[row * merged_count + group * kept + place] = own;"""


def plan_order(p: Planner, keys: View, k: int, largest: bool) -> View:
    """The positions of the first `k` keys in each row of a dense matrix, in order. Of equal keys the earlier wins."""
    rows, length = keys.shape
    if not k:
        return p.empty((rows, 0), I64)
    entries: View | None = None  # at first, each slot holds its own position
    count = length  # of a row's entries
    run_length = 1
    while entries is None or count > run_length:
        span = min(run_length * _FAN_IN, count)  # entries that become one run
        kept = min(span, k)
        whole_runs, rest = divmod(count, span)
        merged = p.empty((rows, whole_runs * kept + min(rest, kept)), I64)
        arguments: dict[str, Argument] = {"keys": keys, "merged": merged, "merged_count": merged.shape[1]}
        arguments |= {"length": length, "count": Extent(count), "span": Extent(span), "kept": kept}
        arguments["run_length"] = run_length
        if entries is not None:
            arguments["entries"] = entries
        position = "at" if entries is None else "Int(entries[row * count + at])"
        body = _MERGE.format(position=position, better="is_above" if largest else "is_below")
        p.launch_items("merge", body, rows * count, **arguments)
        entries = merged
        count = merged.shape[1]
        run_length = kept
    return entries


def plan_top_k(p: Planner, values: View, x: View, largest: bool) -> View:
    """Fill `values` with the best of each row of a dense matrix, and return their positions."""
    positions = plan_order(p, x, values.shape[1], largest)
    plan_map(p, [values], [x, positions], argument(0, x.dtype)[coordinate(0), argument(1, I64)])
    return positions
