"""Ops across the ranks of `world()`. Every rank must run the same ones in the same order, on the same types.

A gradient is that of the sum of all ranks' losses, so it is a collective too. MPI gets arrays on the host.
"""

from typing import Any, Literal, TypeAlias

import numpy as np

from newir.ir.process.world import world
from newir.ir.rules.shapes import with_dim
from newir.ir.samples import boolean, f32, i64, sample
from newir.ir.schema import Effect, op
from newir.ir.signature import Scalar, Tensor, Xp
from newir.ir.types import F32, F64, I64, Array, TensorType
from newir.support.errors import GradientError, require

ReduceType: TypeAlias = Literal["sum", "max", "min", "prod", "avg", "premul_sum"]

_REDUCTIONS = [
    sample(f32[2, 3]),
    sample(f32[2, 3], reduce_type="avg"),
    sample(f32[2, 3], 0.5, reduce_type="premul_sum"),
    sample(i64[4], reduce_type="max"),
    sample(boolean[4], reduce_type="prod"),
]


def _check_reduction(x: TensorType, factor: TensorType | None, reduce_type: ReduceType) -> None:
    require((factor is None) != (reduce_type == "premul_sum"), "premul_sum takes a factor, and no other reduction does")
    require(factor is None or factor.kind != "c", f"the factor must be real, got {factor}")
    kinds = {"avg": "fc", "premul_sum": "fc", "max": "biuf", "min": "biuf"}.get(reduce_type, "biufc")
    require(x.kind in kinds, f"the reduction {reduce_type} is not defined for {x.dtype}")


def _reduced(x: Array, factor: float | None, reduce_type: ReduceType, reduce: Any) -> Array:
    """Averages and scaled sums are built on the transport's sum, so they need nothing of it."""
    if reduce_type not in ("avg", "premul_sum"):
        return reduce(x, reduce_type)
    x = x.astype(np.promote_types(x.dtype, F32), copy=False)
    return reduce(x * factor, "sum") if reduce_type == "premul_sum" else reduce(x, "sum") / world().size


def _weighted(b: Any, gradient: Any, factor: Any, reduce_type: ReduceType) -> Any:
    """By what a reduction multiplies this rank's operand."""
    if reduce_type in ("max", "min", "prod"):
        raise GradientError(f"the reduction {reduce_type} across ranks has no gradient rule")
    if reduce_type == "sum":
        return gradient
    weight = b.reshape(factor, []) if factor else b.reciprocal(b.cast(b.world_size(), dtype=F64))
    return b.multiply(gradient, b.cast(weight, dtype=gradient.tensor.dtype))


def _on_root(b: Any, root: int, there: Any, elsewhere: Any) -> Any:
    return b.where(b.equal(b.world_rank(), root), there, elsewhere)


def _member(rank: int) -> int:
    require(0 <= rank < world().size, f"there is no rank {rank} in a world of {world().size}")
    return rank


def _require_size(nranks: int) -> None:
    require(nranks == world().size, f"the program is for {nranks} ranks, but the world has {world().size}")


@op("builtin.world_rank", effects=Effect.READS, host=True, samples=[sample()])
def world_rank() -> Tensor:
    """The number of this process."""
    return TensorType(I64, ())


world_rank.reference(lambda xp: world().rank)


@op("builtin.world_size", effects=Effect.READS, host=True, samples=[sample()])
def world_size() -> Tensor:
    """How many processes there are."""
    return TensorType(I64, ())


world_size.reference(lambda xp: world().size)


@op("pd.all_reduce", effects=Effect.ORDERED, host=True, unranked=True, samples=_REDUCTIONS)
def all_reduce(x: Tensor, factor: Scalar | None, *, reduce_type: ReduceType = "sum") -> Tensor:
    """Combine the `x` of all ranks, for all. In a `premul_sum` each rank multiplies by its own `factor` first."""
    _check_reduction(x, factor, reduce_type)
    return x.with_shape(x.shape)


@all_reduce.reference
def _all_reduce_reference(xp: Xp, x: Array, factor: float | None, *, reduce_type: ReduceType) -> Array:
    return _reduced(x, factor, reduce_type, world().reduce)


@all_reduce.gradient
def _all_reduce_gradient(b: Any, dout: Any, factor: Any, *, reduce_type: ReduceType) -> dict[str, Any]:
    return {"x": _weighted(b, b.all_reduce(dout), factor, reduce_type)}


@op("pd.reduce", effects=Effect.ORDERED, host=True, unranked=True, samples=_REDUCTIONS)
def reduce(x: Tensor, factor: Scalar | None, *, root_id: int = 0, reduce_type: ReduceType = "sum") -> Tensor:
    """Like `all_reduce`, for one rank. The others keep their `x`."""
    _check_reduction(x, factor, reduce_type)
    return x.with_shape(x.shape)


@reduce.reference
def _reduce_reference(xp: Xp, x: Array, factor: float | None, *, root_id: int, reduce_type: ReduceType) -> Array:
    out = _reduced(x, factor, reduce_type, lambda x, kind: world().reduce(x, kind, _member(root_id)))
    return out if world().rank == root_id else x


@reduce.gradient
def _reduce_gradient(b: Any, dout: Any, factor: Any, *, root_id: int, reduce_type: ReduceType) -> dict[str, Any]:
    share = _weighted(b, b.broadcast(dout, root=root_id), factor, reduce_type)
    return {"x": _on_root(b, root_id, share, b.add(share, dout))}


@op("pd.broadcast", effects=Effect.ORDERED, host=True, unranked=True, samples=[sample(f32[2, 3]), sample(boolean[()])])
def broadcast(x: Tensor, *, root: int = 0) -> Tensor:
    """The `x` of one rank, for all."""
    return x.with_shape(x.shape)


@broadcast.reference
def _broadcast_reference(xp: Xp, x: Array, *, root: int) -> Array:
    return world().broadcast(x, _member(root))


@broadcast.gradient
def _broadcast_gradient(b: Any, dout: Any, *, root: int) -> dict[str, Any]:
    return {"x": _on_root(b, root, b.reduce(dout, root_id=root), b.full_like(dout, 0))}


@op(
    "pd.all_gather", effects=Effect.ORDERED, host=True, samples=[sample(f32[2, 3], nranks=1), sample(f32[()], nranks=1)]
)
def all_gather(x: Tensor, *, nranks: int) -> Tensor:
    """The `x` of all ranks, joined along the first axis. One with no axes counts as a vector of one."""
    require(nranks > 0, f"nranks must be positive, got {nranks}")
    shape = x.dims or (1,)
    return x.with_shape(with_dim(shape, 0, shape[0] and shape[0] * nranks))


@all_gather.reference
def _all_gather_reference(xp: Xp, x: Array, *, nranks: int) -> Array:
    _require_size(nranks)
    return world().all_gather(x).reshape(nranks * (x.shape or (1,))[0], *x.shape[1:])


@all_gather.gradient
def _all_gather_gradient(b: Any, dout: Any, x_like: Any, *, nranks: int) -> dict[str, Any]:
    gradient = b.reduce_scatter(dout, nranks=nranks)
    return {"x": gradient if x_like.tensor.rank else b.reshape(gradient, [])}


@op(
    "pd.reduce_scatter",
    effects=Effect.ORDERED,
    host=True,
    samples=[sample(*each.operands, **each.attrs, nranks=1) for each in _REDUCTIONS],
)
def reduce_scatter(x: Tensor, factor: Scalar | None, *, nranks: int, reduce_type: ReduceType = "sum") -> Tensor:
    """Like `all_reduce`, but the result is cut along its first axis, and each rank gets its own part."""
    _check_reduction(x, factor, reduce_type)
    require(nranks > 0, f"nranks must be positive, got {nranks}")
    require(x.rank and not (x.dims[0] or 0) % nranks, f"the first axis of a {x} cannot be cut into {nranks} parts")
    return x.with_shape(with_dim(x.dims, 0, x.dims[0] and x.dims[0] // nranks))


@reduce_scatter.reference
def _reduce_scatter_reference(xp: Xp, x: Array, factor: float | None, *, nranks: int, reduce_type: ReduceType) -> Array:
    _require_size(nranks)
    return _reduced(x, factor, reduce_type, world().reduce_scatter)


@reduce_scatter.gradient
def _reduce_scatter_gradient(b: Any, dout: Any, factor: Any, *, nranks: int, reduce_type: ReduceType) -> dict[str, Any]:
    return {"x": _weighted(b, b.all_gather(dout, nranks=nranks), factor, reduce_type)}


@op("pd.barrier", effects=Effect.ORDERED, host=True, samples=[sample(), sample(nranks=1)])
def barrier(*, nranks: int | None = None) -> None:
    """Wait for all ranks, of which there must be `nranks` if that is given."""


@barrier.reference
def _barrier_reference(xp: Xp, *, nranks: int | None) -> None:
    if nranks is not None:
        _require_size(nranks)
    world().agree("barrier")
