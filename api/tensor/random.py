"""Random tensors. They draw from one stream with dropout and the initialisers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from newir.dygraph import Tensor, no_grad, ops
from newir.ir.types import I64
from newir.support import randomness
from newir.tensor.arguments import Int, Ints, Name, int_operand
from newir.tensor.dtypes import as_dtype

__all__ = [
    "bernoulli", "get_rng_state", "multinomial", "normal", "rand", "rand_like", "randint", "randint_like", "randn",
    "randn_like", "randperm", "seed", "set_rng_state", "standard_normal", "uniform",
]  # fmt: skip


def seed(seed: int) -> None:
    """Make what is drawn from here on repeat. The distributions are Paddle's, and the numbers are not."""
    randomness.seed(operator.index(seed) % 2**64)


def get_rng_state(device: str | None = None) -> list[Any]:
    """Where the stream is now, for `set_rng_state`. All devices draw from the one stream."""
    return [randomness.generator().bit_generator.state]


def set_rng_state(state_list: Sequence[Any], device: str | None = None) -> None:
    (randomness.generator().bit_generator.state,) = state_list


def uniform(
    shape: Ints, dtype: Any = None, min: Any = -1.0, max: Any = 1.0, seed: int = 0, name: Name = None
) -> Tensor:
    return ops.uniform(int_operand(shape), min, max, dtype=as_dtype(dtype), seed=seed)


def rand(shape: Ints, dtype: Any = None, name: Name = None) -> Tensor:
    return uniform(shape, dtype, 0.0, 1.0)


def standard_normal(shape: Ints, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.gaussian(int_operand(shape), dtype=as_dtype(dtype))


randn = standard_normal


def rand_like(x: Tensor, dtype: Any = None, name: Name = None) -> Tensor:
    return rand(ops.shape64(x), as_dtype(dtype, x.dtype))


def randn_like(x: Tensor, dtype: Any = None, name: Name = None) -> Tensor:
    return randn(ops.shape64(x), as_dtype(dtype, x.dtype))


def normal(mean: Any = 0.0, std: Any = 1.0, shape: Ints | None = None, name: Name = None) -> Tensor:
    """If `mean` or `std` is a tensor, the result has its shape."""
    if not isinstance(mean, Tensor) and not isinstance(std, Tensor):
        return ops.gaussian(int_operand(shape), mean=mean, std=std, dtype=as_dtype(None))
    like = mean if isinstance(mean, Tensor) else std
    spread = ops.reshape(std, like.shape) if isinstance(std, Tensor) else std
    drawn: Tensor = randn(ops.shape64(like), like.dtype) * spread + mean
    return drawn


def randint(low: Int = 0, high: Int | None = None, shape: Ints = (1,), dtype: Any = None, name: Name = None) -> Tensor:
    low, high = (0, low) if high is None else (low, high)
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        return ops.cast(ops.floor(uniform(shape, "float64", low, high)), dtype=as_dtype(dtype, I64))
    return ops.randint(int_operand(shape), low=low, high=high, dtype=as_dtype(dtype, I64))


def randint_like(x: Tensor, low: int = 0, high: int | None = None, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.cast(randint(low, high, ops.shape64(x)), dtype=as_dtype(dtype, x.dtype))


def randperm(n: Int, dtype: Any = "int64", name: Name = None) -> Tensor:
    if isinstance(n, Tensor):
        return ops.cast(uniform([n], "float64").argsort(), dtype=as_dtype(dtype))
    return ops.randperm(n=n, dtype=as_dtype(dtype))


def bernoulli(x: Tensor, name: Name = None) -> Tensor:
    with no_grad():
        return ops.bernoulli(x)


def multinomial(x: Tensor, num_samples: Int = 1, replacement: bool = False, name: Name = None) -> Tensor:
    return ops.multinomial(x, num_samples, replacement=replacement)
