"""Collectives on tensors, eagerly or in a converted function. As in Paddle, they work in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from newir.distributed.reduce_op import ReduceOp
from newir.dygraph import Parameter, Tensor, apply, is_grad_enabled, is_tracing, ops, rebind, set_grad_enabled
from newir.ir.process.world import world
from newir.ir.types import compatible
from newir.kernels.cpu.system import share_cores
from newir.support.errors import OptionError, UnsupportedError, require


class _Finished:
    """Paddle's task. Whatever `sync_op` says, a collective has ended when it returns."""

    def wait(self) -> bool:
        return True

    is_completed = wait


def init_parallel_env() -> None:
    """Join the other ranks. From now on an uncaught exception ends them all, and they share each machine's cores."""
    share_cores(world().neighbours)


def get_rank(group: None = None) -> int:
    require_world(group)
    return world().rank


def get_world_size(group: None = None) -> int:
    """1 with no launcher."""
    require_world(group)
    return world().size


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, sync_op: bool = True) -> _Finished:
    """Combine the tensors of all ranks, on every rank."""
    return _in_place("pd.all_reduce", tensor, group, **_reduction(op))


def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: None = None, sync_op: bool = True
) -> _Finished:
    """Combine the tensors of all ranks, on rank `dst`. The others keep theirs."""
    return _in_place("pd.reduce", tensor, group, root_id=dst, **_reduction(op))


def broadcast(tensor: Tensor, src: int, group: None = None, sync_op: bool = True) -> _Finished:
    """Give every rank the tensor of rank `src`."""
    return _in_place("pd.broadcast", tensor, group, root=src)


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: None = None, sync_op: bool = True) -> _Finished:
    """Make `tensor_list` hold the tensor of each rank."""
    size = get_world_size(group)
    require(isinstance(tensor_list, list), f"all_gather fills a list, got a {type(tensor_list).__name__}")
    stacked = ops.all_gather(ops.stack([_checked(tensor)], axis=0), nranks=size)
    tensor_list[:] = apply("pd.unbind", stacked, axis=0)
    return _Finished()


def reduce_scatter(
    tensor: Tensor, tensor_list: Sequence[Tensor], op: ReduceOp = ReduceOp.SUM, group: None = None, sync_op: bool = True
) -> _Finished:
    """Make `tensor` the combination of what all ranks have for this one in their `tensor_list`."""
    size = get_world_size(group)
    type_ = _checked(tensor)._type
    is_list = isinstance(tensor_list, (list, tuple)) and len(tensor_list) == size
    require(
        is_list and all(compatible(_checked(each)._type, type_) for each in tensor_list),
        f"reduce_scatter takes a list with a {type_} for each of the {size} ranks",
    )
    with _history_for(tensor):
        own = ops.reduce_scatter(ops.stack(tensor_list, axis=0), nranks=size, **_reduction(op))
        rebind(tensor, ops.squeeze(own, [0]))
    return _Finished()


def barrier(group: None = None) -> None:
    """Wait until every rank has come here."""
    require_world(group)
    apply("pd.barrier")


def require_world(group: object) -> None:
    if group is not None:
        raise UnsupportedError(f"newir has only the group of all ranks, so group must be None, got {group!r}")


def _checked(tensor: object) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise OptionError(f"a collective takes tensors, as newir.to_tensor makes, got a {type(tensor).__name__}")
    return tensor


def _reduction(op: object) -> dict[str, Any]:
    if not isinstance(op, ReduceOp):
        raise OptionError(f"op must be a ReduceOp, such as ReduceOp.SUM or ReduceOp.PREMUL_SUM(0.5), got {op!r}")
    return op._arguments()


def _history_for(tensor: Tensor) -> Any:
    """A parameter, or another leaf that has a gradient, takes the new elements and stays a leaf."""
    is_leaf = isinstance(tensor, Parameter) or (not is_tracing() and tensor.is_leaf and not tensor.stop_gradient)
    return set_grad_enabled(is_grad_enabled() and not is_leaf)


def _in_place(name: str, tensor: Tensor, group: object, **settings: Any) -> _Finished:
    require_world(group)
    with _history_for(_checked(tensor)):
        rebind(tensor, apply(name, tensor, **settings))
    return _Finished()
