"""Data-parallel training: every rank has the whole model and a part of each batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from newir.distributed.communication import broadcast, init_parallel_env, require_world
from newir.dygraph import Tensor, after_backward, ops
from newir.dygraph.devices import moved_like
from newir.ir.process.world import world
from newir.ir.runtime.transfer import to_host
from newir.nn.layer import Layer
from newir.support.errors import OpError, OptionError, UnsupportedError


class DataParallel(Layer):
    """Gives every rank the parameters and buffers of rank 0, and averages the gradients at the end of each backward.

    comm_buffer_size: the megabytes of gradients that travel together.

    A parameter that only some ranks use is always allowed for, so `find_unused_parameters` changes nothing. Nor does
    `last_comm_buffer_size`, since nothing is sent while the backward pass runs.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: None = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: None = None,
    ) -> None:
        if not isinstance(layers, Layer):
            raise OptionError(f"DataParallel takes a Layer, got a {type(layers).__name__}")
        if strategy is not None:
            raise UnsupportedError("DataParallel takes no strategy: the launcher says which ranks there are")
        if not (isinstance(comm_buffer_size, Real) and float(comm_buffer_size) > 0):
            raise OptionError(f"comm_buffer_size must be a positive number of megabytes, got {comm_buffer_size!r}")
        require_world(group)
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers: Layer = layers
        self._bucket_bytes: float = comm_buffer_size * 2**20
        self._syncs: bool = True
        self.training = layers.training
        init_parallel_env()
        # A tensor that is a plain attribute counts among the buffers too, but may rightly differ by rank.
        attributes = {id(value) for layer in layers.sublayers(include_self=True) for value in vars(layer).values()}
        buffers = [(name, buffer) for name, buffer in layers.named_buffers() if id(buffer) not in attributes]
        tensors = [*layers.named_parameters(), *buffers]
        world().agree(f"DataParallel on {len(tensors)} parameters and buffers")
        for name, tensor in tensors:
            try:
                broadcast(tensor, 0)
            except OpError as error:
                raise OpError(f"DataParallel cannot share {name}: {error}") from error
        self._watch()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients pile up on each rank. The next backward outside the block averages them all."""
        earlier = self._syncs
        self._syncs = False
        try:
            yield
        finally:
            self._syncs = earlier

    def state_dict(self, *arguments: Any, **settings: Any) -> dict[str, Tensor]:
        """That of the wrapped layer, so a checkpoint loads with or without the wrapper."""
        return self._layers.state_dict(*arguments, **settings)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The copy of a parameter has no hooks."""
        vars(self).update(state)
        self._watch()

    def _watch(self) -> None:
        """Hooks on the parameters fire whether the forward pass was eager or converted."""
        for parameter in self.parameters() if world().size > 1 else ():
            if parameter.dtype.kind in "fc":
                frozen, parameter.stop_gradient = parameter.stop_gradient, False  # it may thaw later
                parameter.register_hook(partial(self._arrived, parameter))
                parameter.stop_gradient = frozen

    def _arrived(self, parameter: Tensor, gradient: Tensor) -> None:
        if self._syncs:
            after_backward(_Averaging(self, parameter))

    def _average(self) -> None:
        parameters = [each for each in self.parameters() if each.trainable]
        used = world().reduce(np.array([each.grad is not None for each in parameters]), "max")
        for bucket in _buckets([each for each, is_used in zip(parameters, used) if is_used], self._bucket_bytes):
            parts = [np.zeros(p.shape, p.dtype) if p.grad is None else to_host(p.grad._array) for p in bucket]
            mean = ops.all_reduce(Tensor.wrap(np.concatenate(parts, axis=None)), reduce_type="avg")._array
            start = 0
            for parameter, part in zip(bucket, parts):
                gradient = mean[start : start + part.size].reshape(part.shape)
                parameter.grad, start = Tensor.wrap(moved_like(gradient, parameter._array)), start + part.size


class _Averaging:
    """Once for each backward pass, and not for `newir.grad`, which fires the same hooks but fills no `grad`."""

    def __init__(self, wrapper: DataParallel, parameter: Tensor) -> None:
        self._wrapper = wrapper
        self._parameter = parameter
        self._before = parameter._grad

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Averaging) and other._wrapper is self._wrapper

    def __call__(self) -> None:
        if self._parameter._grad is not self._before:
            self._wrapper._average()


def _buckets(parameters: Sequence[Tensor], limit: float) -> list[list[Tensor]]:
    """Runs of one element type, each within `limit` bytes unless it is a single tensor."""
    buckets: list[list[Tensor]] = []
    filled = 0
    for each in sorted(parameters, key=lambda each: each.dtype.str):
        if not buckets or buckets[-1][0].dtype != each.dtype or filled + each._array.nbytes > limit:
            buckets.append([])
            filled = 0
        buckets[-1].append(each)
        filled += each._array.nbytes
    return buckets
