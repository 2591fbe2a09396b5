"""Branches and loops. A condition that Python can decide runs as Python; one that a tensor decides makes a region."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn, TypeAlias

from newir.dygraph import Number, Tensor, is_tracing, ops
from newir.dygraph.conversion.converter import Converter, current, refuse
from newir.dygraph.conversion.lists import listed
from newir.dygraph.conversion.merging import ANY, Merge, Path
from newir.dygraph.conversion.numbers import as_number
from newir.dygraph.conversion.objects import is_library
from newir.dygraph.conversion.snapshot import Snapshot
from newir.dygraph.conversion.values import Choice, Spill, Steps, choice_of, is_spilled, may_be_missing
from newir.dygraph.trace import user_line
from newir.ir.core import Block, Region, Value
from newir.ir.types import BOOL
from newir.support.errors import ConversionError, OpError

Body: TypeAlias = Callable[[], Any]

_MAX_DEPTH = 48  # of regions
_MAX_ROUNDS = 16  # in which the types that a loop carries must settle
_UNROLLED = 64  # trips that may follow a `break` which a tensor decides, before a range becomes a loop of the program
_MAX_UNROLLED = 4096


def truth(value: Any) -> Any:
    """A bool, or a `Number` that is one."""
    if type(value) is Choice:
        return value.each(truth)
    if is_spilled(value):
        return listed(value).length > 0
    if type(value) is Steps:
        return value.length > 0
    if not isinstance(value, Tensor) or not is_tracing():
        return bool(value)
    if (choice := choice_of(value)) is not None:
        return choice.each(lambda option: _tensor_truth(value) if option is value else False)
    return _tensor_truth(value)


def _tensor_truth(tensor: Tensor) -> Tensor:
    if _is_flag(tensor):
        return tensor
    if (type_ := tensor._type).size not in (1, None):
        raise OpError(f"a truth value needs a tensor of one element, got {type_}")
    flag = tensor if type_.dtype == BOOL else ops.cast(tensor, dtype=BOOL)
    return Number(current().value(flag if type_.shape == () else ops.reshape(flag, [])))


def negation(value: Any) -> Any:
    """`not value`."""
    found = truth(value)
    return Number(current().value(ops.logical_not(found))) if isinstance(found, Tensor) else not found


def both(first: Any, second: Body) -> Any:
    """`first and second()`."""
    return branch(truth(first), second, lambda: False if _is_flag(first) else first)


def either(first: Any, second: Body) -> Any:
    """`first or second()`."""
    return branch(truth(first), lambda: True if _is_flag(first) else _present(first), second)


def _is_flag(value: Any) -> bool:
    return isinstance(value, Number) and value.dtype == BOOL and choice_of(value) is None


def _present(value: Any) -> Any:
    """A tensor that is known not to be None here."""
    if not isinstance(value, Tensor) or choice_of(value) is None:
        return value
    return as_number(value) if isinstance(value, Number) else ops.assign(value)


@contextmanager
def _watching(roots: Sequence[Any]) -> Iterator[tuple[Converter, Snapshot]]:
    """Open a region: take a snapshot of what its bodies can reach."""
    trace = current()
    if len(trace.blocks) > _MAX_DEPTH:
        refuse("branches that depend on tensors nest without end here, as in a recursion", "write a while loop")
    trace.snapshots.append(Snapshot(roots))
    try:
        yield trace, trace.snapshots[-1]
    finally:
        trace.snapshots.pop()


def _follow(trace: Converter, snapshot: Snapshot, block: Block, body: Body) -> Path:
    """Trace a body into a block, and take back all that it did. What it raises, the run raises if it gets there."""
    earlier = dict(trace.changed)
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
        path.result = ANY
        message = f"{_origin(error)}: {type(error).__name__}: {error}"
        trace.failures[message] = error
        path.b.call("cf.fail", message=message)
    finally:
        trace.blocks.pop()
        path.changes = snapshot.undo()
        path.bindings = trace.changed
        trace.changed = earlier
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


def branch(test: Any, then: Body, otherwise: Body) -> Any:
    """`test` comes from `truth`. Gives what the side that is taken gives."""
    test = as_number(test)
    if not isinstance(test, Tensor):
        return then() if test else otherwise()
    with _watching([then, otherwise]) as (trace, snapshot):
        paths = [_follow(trace, snapshot, Block(), side) for side in (then, otherwise)]
        if paths[0].error and paths[1].error:
            raise paths[0].error
        merge = Merge(trace, snapshot, paths)
        result = merge.value([path.result for path in paths])
    for side, path in enumerate(paths):
        path.b.call("cf.yield", *(column[side] for column in merge.columns))
    regions = [Region(path.b.block) for path in paths]
    merge.install(trace.builder("if").call("pd.if", trace.value(test), regions=regions))
    return result


def switch(selector: Any, cases: Sequence[int], body: Callable[[int], Any]) -> Any:
    """`body(selector)`, for a number that is one of the ascending `cases`."""
    if len(cases) == 1:
        return body(cases[0])
    low, high = cases[: len(cases) // 2], cases[len(cases) // 2 :]
    return branch(selector < high[0], lambda: switch(selector, low, body), lambda: switch(selector, high, body))


def while_loop(test: Body, body: Body, stopped: Body | None) -> None:
    """Trips are unrolled for as long as Python can decide the test. `stopped` tells whether a `break` was taken."""

    def again() -> Any:
        return test() if stopped is None else both(negation(stopped()), test)

    def trip() -> Any:
        body()
        return again()

    goes_on = again()
    while not isinstance(goes_on, Tensor):
        if not goes_on:
            return
        goes_on = trip()
    _roll(goes_on, trip)


def _roll(first: Any, trip: Body) -> None:
    """Make a `pd.while`. `first` is whether there is a first trip, and `trip` gives whether there is another.

    The body is traced on ever more general values, until those cover what it leaves.
    """
    if as_number(first) is False:
        return
    with _watching([trip]) as (trace, snapshot):
        carried: Merge | None = None
        for _ in range(_MAX_ROUNDS):
            block = Block(result._data.type for result in carried.results) if carried else Block()
            end = _follow(trace, snapshot, block, partial(_trip_on, carried, block, trip))
            if end.error and carried:
                _refuse_general_values(end.error)
            start = Path(trace.builder("while"), trace.changed)
            merge = Merge(trace, snapshot, [start, end], is_loop=True)
            if merge.outline == (carried.outline if carried else []):
                break
            _abandon(block)
            carried = merge
        else:
            refuse("what this loop changes takes ever new forms", "carry tensors of one rank and element type")
    initial = [column[0] for column in merge.columns]
    following = [column[1] for column in merge.columns]
    end.b.call("cf.yield", _flag(trace, end, end.result), *following)
    merge.install(start.b.call("pd.while", _flag(trace, start, first), *initial, regions=[Region(block)]))


def _trip_on(carried: Merge | None, block: Block, trip: Body) -> Any:
    """Run a trip with the block's arguments in the variables that the loop carries."""
    if carried:
        carried.install(block.args)
    return trip()


def _refuse_general_values(cause: Exception) -> NoReturn:
    problem = f"{_origin(cause)} cannot take what this loop changes from trip to trip ({cause})"
    try:
        refuse(problem, "use tensor functions on it there")
    except ConversionError as error:
        raise error from cause


def _flag(trace: Converter, path: Path, flag: Any) -> Value:
    return trace.original(flag).value if isinstance(flag, Tensor) else path.b.constant(flag is True)


def _abandon(block: Block) -> None:
    """Outer values must not list its ops among their users."""
    for op in block.walk():
        op.set_operands(())


def steps_of(value: Any) -> Steps | None:
    """A sequence as `Steps`, if only the run will tell its length."""
    if is_spilled(value):
        items = list(value)
        return Steps(listed(items).length, lambda index: listed(items).at(index))
    if isinstance(value, Tensor) and is_tracing() and value.ndim and value._type.dims[0] is None:
        return Steps(value.shape[0], lambda index: value[index])
    return value if type(value) is Steps else None


def require_own(iterator: Any) -> None:
    """An iterator cannot be put back, so only one that was made since the last snapshot may be advanced."""
    if isinstance(iterator, Iterator) and is_tracing() and iterator in current().snapshots[-1]:
        refuse("an iterator from outside this function or branch is advanced here", "pass its item, or index a list")


def require_whole(value: Any) -> None:
    """Refuse a dict that has some key on some paths only."""
    if isinstance(value, dict) and any(map(may_be_missing, dict.values(value))):
        refuse("which keys this dict has depends on a tensor", "set the same keys on every path")


def for_loop(iterable: Any, body: Callable[[Any], Any], stopped: Body | None) -> None:
    """Unrolled if Python knows the length. `stopped` tells whether a `break` was taken."""
    if type(iterable) is Choice:
        iterable.each(lambda option: for_loop(option, body, stopped))
    elif (steps := steps_of(iterable)) is not None:
        _count(steps, 0, body, stopped)
    else:
        _unroll(iterable, body, stopped)


def _unroll(iterable: Any, body: Callable[[Any], Any], stopped: Body | None) -> None:
    """Once a tensor decides whether the loop has been left, each further trip is a branch."""

    def trip() -> None:
        body(item)

    require_own(iterable)
    require_whole(iterable)
    items = iter(iterable)
    branches = 0
    for index in itertools.count():
        stop = stopped is not None and as_number(truth(stopped()))
        item = ANY if stop is True else next(items, ANY)
        if item is ANY:
            return
        if isinstance(item, Spill):
            item.refuse()
        if stop is False:
            trip()
            continue
        if (rest := _long_rest(iterable, index, item)) is not None:
            return _count(rest, index, body, stopped)
        branches += 1
        if branches > _MAX_UNROLLED:
            refuse("a tensor decides when to leave this long loop", "loop over a range, or write a while loop")
        branch(stop, lambda: None, trip)


def search(iterable: Any, wanted: bool) -> Any:
    """`any`, or with `wanted` false `all`. It stops at the first item that decides, as far as Python can tell."""
    found: Any = not wanted

    def look(item: Any) -> None:
        nonlocal found
        found = truth(item)

    for_loop(iterable, look, lambda: found == wanted)
    return found


def _long_rest(iterable: Any, index: int, item: Any) -> Steps | None:
    """The iterable as `Steps`, if too much of it remains to unroll. `item` is the one at `index`."""
    if type(iterable) is itertools.count:
        step = next(iterable) - item
        return Steps(2**62, lambda i: item + (i - index) * step)
    if not isinstance(iterable, (range, Tensor)) or len(iterable) - index <= _UNROLLED:
        return None
    if isinstance(iterable, range):
        return Steps(len(iterable), lambda i: iterable.start + i * iterable.step)
    return Steps(len(iterable), lambda i: iterable[i])


def _count(steps: Steps, position: Any, body: Callable[[Any], Any], stopped: Body | None) -> None:
    """Loop over the steps from `position` on, in the program."""

    def again() -> Any:
        more = position < steps.length
        return more if stopped is None else negation(stopped()) & more

    def trip() -> Any:
        nonlocal position
        body(steps.at(position))
        position += 1
        return again()

    _roll(again(), trip)
