"""Branches and loops. A condition that Python can decide runs as Python; one that a tensor decides makes a region."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn, TypeAlias, TypeGuard

from newir.dygraph import Number, Tensor, is_tracing, ops
from newir.dygraph.conversion.converter import Converter, current, refuse
from newir.dygraph.conversion.lists import array_list
from newir.dygraph.conversion.merging import DONT_CARE, Merge, Path
from newir.dygraph.conversion.numbers import as_number
from newir.dygraph.conversion.objects import is_library
from newir.dygraph.conversion.snapshot import Snapshot
from newir.dygraph.conversion.values import (
    Bool,
    Choice,
    DynamicSequence,
    Int,
    Segment,
    choice_of,
    has_dynamic_length,
    may_be_missing,
)
from newir.dygraph.trace import user_line
from newir.ir.core import Block, Region, Value
from newir.ir.types import BOOL
from newir.support.errors import ConversionError, OpError

#: A side of a branch, as `syntax` makes it: a function that shares the variables of the code around it.
Body: TypeAlias = Callable[[], object]
Test: TypeAlias = Callable[[], Bool]
#: The body of a `for`, which takes the item.
LoopBody: TypeAlias = Callable[[Any], object]

_MAX_DEPTH = 48  # of regions
_MAX_ROUNDS = 16  # in which the types that a loop carries must settle
_UNROLLED = 64  # trips that may follow a `break` which a tensor decides, before a range becomes a loop of the program
_MAX_UNROLLED = 4096  # such trips over anything else
#: Model code writes `range(paddle.to_tensor(n))` to ask for a loop. A range of more trips than this gets one.
_UNROLLED_TENSOR_RANGE = 16
_ENDLESS = 2**62  # the length of `itertools.count()`


def truth(value: object) -> Bool:
    """`bool(value)`."""
    if type(value) is Choice:
        return _truth_of_choice(value, truth)
    if has_dynamic_length(value):
        return array_list(value).length > 0
    if type(value) is DynamicSequence:
        return value.length > 0
    if not isinstance(value, Tensor) or not is_tracing():
        return bool(value)
    if (choice := choice_of(value)) is not None:  # the other option is None
        return _truth_of_choice(choice, lambda option: _tensor_truth(value) if option is value else False)
    return _tensor_truth(value)


def _truth_of_choice(choice: Choice, test: Callable[[object], Bool]) -> Bool:
    merged: Bool = choice.each(test)
    return merged


def _tensor_truth(tensor: Tensor) -> Tensor:
    if _is_flag(tensor):
        return tensor
    type_ = tensor._type
    if type_.size not in (1, None):
        raise OpError(f"a truth value needs a tensor of one element, got {type_}")
    flag = tensor if type_.dtype == BOOL else ops.cast(tensor, dtype=BOOL)
    return Number(current().value(flag if type_.shape == () else ops.reshape(flag, [])))


def negation(value: object) -> Bool:
    """`not value`."""
    flag = truth(value)
    return Number(current().value(ops.logical_not(flag))) if isinstance(flag, Tensor) else not flag


def lazy_and(first: object, second: Body) -> Any:
    """`first and second()`."""
    return branch(truth(first), second, lambda: False if _is_flag(first) else first)


def lazy_or(first: object, second: Body) -> object:
    """`first or second()`."""
    return branch(truth(first), lambda: True if _is_flag(first) else _present(first), second)


def _is_flag(value: object) -> bool:
    """Whether it is a dynamic bool, whose value each side of a branch on it knows."""
    return isinstance(value, Number) and value.dtype == BOOL and choice_of(value) is None


def _present(value: object) -> Any:
    """A value that is known to be true here. An optional tensor becomes a plain one."""
    if not isinstance(value, Tensor) or choice_of(value) is None:
        return value
    return as_number(value) if isinstance(value, Number) else ops.assign(value)


@contextmanager
def _open_region(roots: Sequence[object]) -> Iterator[tuple[Converter, Snapshot]]:
    """Open a region: take a snapshot of what its bodies can reach."""
    trace = current()
    if len(trace.blocks) > _MAX_DEPTH:
        refuse("branches that depend on tensors nest without end here, as in a recursion", "write a while loop")
    trace.snapshots.append(Snapshot(roots))
    try:
        yield trace, trace.snapshots[-1]
    finally:
        trace.snapshots.pop()


def _trace_path(trace: Converter, snapshot: Snapshot, block: Block, body: Body) -> Path:
    """Trace a body into a block, and undo all that it did. If it raises, so does a run that takes this path."""
    earlier_bindings = dict(trace.changed)
    path = Path(trace.builder("merge", block), {})
    trace.blocks.append(block)
    try:
        path.result = body()
    except (ConversionError, RecursionError):
        raise
    except Exception as error:
        if trace.refusal:
            raise trace.refusal from None
        if trace.catching:
            problem = f"a {type(error).__name__} that depends on a tensor is raised inside `try`"
            refuse(problem, "test with `if` in place of catching it")
        path.error = error
        path.result = DONT_CARE
        message = f"{_origin(error)}: {type(error).__name__}: {error}"
        trace.failures[message] = error
        path.b.call("cf.fail", message=message)
    finally:
        trace.blocks.pop()
        path.changes = snapshot.undo()
        path.bindings = trace.changed
        trace.changed = earlier_bindings
    return path


def _origin(error: Exception) -> str:
    """The line of the user's code that raised it."""
    frames = list(traceback.walk_tb(error.__traceback__))
    lines = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in frames
        if not is_library(frame.f_globals.get("__name__"))
    ]
    return lines[-1] if lines else "{}:{}".format(*user_line())


def branch(test: Bool, then: Body, otherwise: Body) -> Any:
    """`then() if test else otherwise()`. A dynamic test makes a `pd.if`."""
    test = as_number(test)
    if not isinstance(test, Tensor):
        return then() if test else otherwise()
    with _open_region([then, otherwise]) as (trace, snapshot):
        paths = [_trace_path(trace, snapshot, Block(), side) for side in (then, otherwise)]
        if paths[0].error and paths[1].error:
            raise paths[0].error
        merge = Merge(trace, snapshot, paths)
        result = merge.value([path.result for path in paths])
    for side, path in enumerate(paths):
        path.b.call("cf.yield", *(values[side] for values in merge.incoming))
    regions = [Region(path.b.block) for path in paths]
    merge.install(trace.builder("if").call("pd.if", trace.value(test), regions=regions))
    return result


def switch(selector: Tensor, cases: Sequence[int], body: Callable[[int], object]) -> Any:
    """`body(selector)`, for a dynamic number that is one of the ascending `cases`. It makes a binary search."""
    if len(cases) == 1:
        return body(cases[0])
    middle = len(cases) // 2
    low, high = cases[:middle], cases[middle:]
    return branch(selector < high[0], lambda: switch(selector, low, body), lambda: switch(selector, high, body))


def while_loop(test: Test, body: Body, stopped: Test | None) -> None:
    """Run a `while`. Trips are unrolled for as long as Python can decide the test. `stopped` tells of a `break`."""

    def again() -> Bool:
        goes_on: Bool = test() if stopped is None else lazy_and(negation(stopped()), test)
        return goes_on

    def trip() -> Bool:
        body()
        return again()

    goes_on = again()
    while not isinstance(goes_on, Tensor):
        if not goes_on:
            return
        goes_on = trip()
    _build_while(goes_on, trip)


def _build_while(first: Bool, trip: Test) -> None:
    """Make a `pd.while`. `first` is whether there is a first trip, and `trip` gives whether there is another.

    What the loop carries is found as a fixed point. The body is traced, its end is merged with the loop's start, and it
    is traced again on the merged values, until a merge comes out as the one before it did.
    """
    if as_number(first) is False:
        return
    with _open_region([trip]) as (trace, snapshot):
        carried: Merge | None = None
        for _ in range(_MAX_ROUNDS):
            block = Block(result._data.type for result in carried.results) if carried else Block()
            end = _trace_path(trace, snapshot, block, partial(_trip_on, carried, block, trip))
            if end.error and carried:
                _refuse_general_values(end.error)
            start = Path(trace.builder("while"), trace.changed)
            merge = Merge(trace, snapshot, [start, end], is_loop=True)
            if merge.signature == (carried.signature if carried else []):
                break
            _abandon(block)
            carried = merge
        else:
            refuse("what this loop changes takes ever new forms", "carry tensors of one rank and element type")
    initial = [at_start for at_start, _at_end in merge.incoming]
    following = [at_end for _at_start, at_end in merge.incoming]
    end.b.call("cf.yield", _condition(trace, end, end.result), *following)
    merge.install(start.b.call("pd.while", _condition(trace, start, first), *initial, regions=[Region(block)]))


def _trip_on(carried: Merge | None, block: Block, trip: Body) -> object:
    """Run a trip with the block's arguments in the variables that the loop carries."""
    if carried:
        carried.install(block.args)
    return trip()


def _refuse_general_values(cause: Exception) -> NoReturn:
    """The body ran on the first trip's values, and failed once those had become dynamic."""
    problem = f"{_origin(cause)} cannot take what this loop changes from trip to trip ({cause})"
    try:
        refuse(problem, "use tensor functions on it there")
    except ConversionError as error:
        raise error from cause


def _condition(trace: Converter, path: Path, flag: object) -> Value:
    return trace.original(flag).value if isinstance(flag, Tensor) else path.b.constant(flag is True)


def _abandon(block: Block) -> None:
    """Drop the uses that a discarded block makes of outer values."""
    for op in block.walk():
        op.set_operands(())


def dynamic_sequence(value: object) -> DynamicSequence | None:
    """A view of a sequence whose length is dynamic. Anything else gives None."""
    if has_dynamic_length(value):
        items = list(value)
        return DynamicSequence(array_list(items).length, lambda index: array_list(items).at(index))
    if isinstance(value, Tensor) and is_tracing() and value.ndim and value._type.dims[0] is None:
        return DynamicSequence(value.shape[0], lambda index: value[index])
    return value if type(value) is DynamicSequence else None


def require_own(iterator: object) -> None:
    """Refuse an iterator from before the last snapshot, since advancing one cannot be undone."""
    if isinstance(iterator, Iterator) and is_tracing() and iterator in current().snapshots[-1]:
        refuse("an iterator from outside this function or branch is advanced here", "pass its item, or index a list")


def require_whole(value: object) -> None:
    """Refuse a dict that has some key on some paths only."""
    if isinstance(value, dict) and any(map(may_be_missing, dict.values(value))):
        refuse("which keys this dict has depends on a tensor", "set the same keys on every path")


def for_loop(iterable: object, body: LoopBody, stopped: Test | None) -> None:
    """Run a `for`, which is unrolled if Python knows the length. `stopped` tells of a `break`."""
    if type(iterable) is Choice:
        iterable.each(lambda option: for_loop(option, body, stopped))
    elif (sequence := dynamic_sequence(iterable)) is not None:
        _counted_loop(sequence, 0, body, stopped)
    elif _asks_for_loop(iterable):
        _counted_loop(_as_sequence(iterable), 0, body, stopped)
    else:
        _unroll(iterable, body, stopped)


def _asks_for_loop(iterable: object) -> TypeGuard[range]:
    if type(iterable) is not range or not is_tracing():
        return False
    return id(iterable) in current().tensor_ranges and len(iterable) > _UNROLLED_TENSOR_RANGE


def _as_sequence(numbers: range) -> DynamicSequence:
    return DynamicSequence(len(numbers), lambda index: numbers.start + index * numbers.step)


def _unroll(iterable: Any, body: LoopBody, stopped: Test | None) -> None:
    """Once a tensor decides whether the loop has been left, each further trip is a branch."""

    def trip() -> None:
        body(item)

    require_own(iterable)
    require_whole(iterable)
    items = iter(iterable)
    branches = 0
    for index in itertools.count():
        stop = stopped is not None and as_number(truth(stopped()))
        if stop is True:
            return
        try:
            item = next(items)
        except StopIteration:
            return
        if isinstance(item, Segment):
            item.refuse()
        if stop is False:
            trip()
            continue
        if (rest := _long_rest(iterable, index, item)) is not None:
            return _counted_loop(rest, index, body, stopped)
        branches += 1
        if branches > _MAX_UNROLLED:
            refuse("a tensor decides when to leave this long loop", "loop over a range, or write a while loop")
        branch(stop, lambda: None, trip)


def any_or_all(iterable: object, wanted: bool) -> Bool:
    """`any` if `wanted` is true, and otherwise `all`. It stops at the first item whose truth is `wanted`."""
    last: Bool = not wanted

    def look_at(item: object) -> None:
        nonlocal last
        last = truth(item)

    for_loop(iterable, look_at, lambda: last == wanted)
    return last


def _long_rest(iterable: object, index: int, item: object) -> DynamicSequence | None:
    """The iterable as a dynamic sequence, if too much of it remains to unroll. `item` is the one at `index`."""
    if type(iterable) is itertools.count:
        step = next(iterable) - item
        return DynamicSequence(_ENDLESS, lambda i: item + (i - index) * step)
    if not isinstance(iterable, (range, Tensor)) or len(iterable) - index <= _UNROLLED:
        return None
    if isinstance(iterable, range):
        return _as_sequence(iterable)
    return DynamicSequence(len(iterable), lambda i: iterable[i])


def _counted_loop(sequence: DynamicSequence, position: Int, body: LoopBody, stopped: Test | None) -> None:
    """Make a `pd.while` over the items of a sequence, from `position` on."""

    def again() -> Bool:
        has_more = position < sequence.length
        return has_more if stopped is None else negation(stopped()) & has_more

    def trip() -> Bool:
        nonlocal position
        body(sequence.at(position))
        position += 1
        return again()

    _build_while(again(), trip)
