"""Structured control flow, and the ops that go with it. The executor runs those that have regions."""

import sys
from collections.abc import Sequence
from typing import Any

from newir.ir.core import Region
from newir.ir.samples import f32, i32, sample
from newir.ir.schema import Effect, op
from newir.ir.signature import Anything, Results, Scalar, Tensor, TensorList, Xp
from newir.ir.types import UNDEFINED, Array, TensorType, Type, join
from newir.support.errors import OpError, require


def _check_condition(condition: Type) -> None:
    single = isinstance(condition, TensorType) and condition.kind in "b?" and condition.size in (1, None)
    require(single, f"a condition must be a single bool, got {condition}")


def joined(first: Sequence[Type], second: Sequence[Type]) -> tuple[Type, ...]:
    require(len(first) == len(second), f"one path gives {len(first)} values and the other {len(second)}")
    types = []
    for a, b in zip(first, second):
        if (both := join(a, b)) is None:
            raise OpError(f"one path gives {a} and the other {b}")
        types.append(both)
    return tuple(types)


@op("cf.yield", effects=Effect.ORDERED)
def yield_(*values: Anything) -> None:
    """Ends a region, handing values to the op that owns it."""


@op("pd.if", regions=2)
def if_(condition: Anything, *, regions: Sequence[Region]) -> Results:
    """Run the first region or the second. The results are what it yields."""
    _check_condition(condition)
    require(not any(region.block.args for region in regions), "a branch takes no arguments")
    then, otherwise = ([value.type for value in region.block.yielded] for region in regions)
    return joined(then, otherwise)


@op("pd.while", regions=1)
def while_(condition: Anything, *carried: Anything, regions: Sequence[Region]) -> Results:
    """The body takes the carried values, and yields the next condition and the next values."""
    body = regions[0].block
    require(body.yielded, "the body must yield a condition")
    again, *updated = (value.type for value in body.yielded)
    _check_condition(condition)
    _check_condition(again)
    types = joined(carried, updated)
    args = [arg.type for arg in body.args]
    for arg, wide in zip(args, joined(args, types)):
        require(join(arg, arg) == wide, f"the body takes {arg}, but may be given {wide}")
    runs_once = isinstance(condition, TensorType) and condition.item is True
    return joined(updated, updated) if runs_once else types


@op("pd.select_input", samples=[sample(i32[1].within(0, 2), f32[2, 3], f32[4])])
def select_input(mask: Scalar, *inputs: Anything) -> Anything:
    """The input at the position `mask`. The others need have no value."""
    require(mask.kind in "biu?", f"the mask must be an integer, got {mask}")
    require(inputs, "there is nothing to select from")
    type_: Type = UNDEFINED
    for each in inputs:
        (type_,) = joined([type_], [each])
    return type_


@select_input.reference
def _select_input_reference(xp: Xp, mask: int, *inputs: Any) -> Any:
    require(0 <= mask < len(inputs), f"the mask is {mask}, but there are {len(inputs)} inputs")
    return inputs[mask]


@op("cf.fail", effects=Effect.ORDERED)
def fail(*, message: str) -> None:
    """Stands for a body that cannot run on the types that reach it, which is an error only if it is entered."""


@fail.reference
def _fail_reference(xp: Xp, *, message: str) -> None:
    raise OpError(message)


def _excerpt(x: Array, count: int) -> str:
    return str(x.ravel()[: None if count < 0 else count].tolist())


@op("pd.assert", effects=Effect.ORDERED, unranked=True, host=True, samples=[sample(True, [f32[2]])])
def assert_(cond: Scalar, data: TensorList | None, *, summarize: int = -1, message: str = "") -> None:
    """End the run unless `cond` holds, showing up to `summarize` elements of each tensor in `data`."""
    _check_condition(cond)


@assert_.reference
def _assert_reference(xp: Xp, cond: bool, data: list[Array] | None, *, summarize: int, message: str) -> None:
    if not cond:
        shown = [_excerpt(x, summarize) for x in data or ()]
        raise OpError("; ".join([message or "an assertion of the model failed", *shown]))


@op("pd.print", effects=Effect.ORDERED, unranked=True, host=True, samples=[sample(f32[2, 3], message="x", summarize=2)])
def print_(x: Tensor, *, message: str = "", summarize: int = 20) -> Tensor:
    """Write the type of `x` and up to `summarize` of its elements to the standard error, and pass it on."""
    return x


print_.gradient(lambda b, dout: {"x": dout})


@print_.reference
def _print_reference(xp: Xp, x: Array, *, message: str, summarize: int) -> Array:
    label = message if message.isprintable() else ascii(message)
    print(f"{label} {TensorType(x.dtype, x.shape)} {_excerpt(x, summarize)}".lstrip(), file=sys.stderr)
    return x
