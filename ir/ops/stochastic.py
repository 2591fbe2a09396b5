"""Ops that draw random numbers. They have Paddle's distributions, but not its generator."""

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from newir.ir.rules.adjoints import Gradients, scalar_like
from newir.ir.rules.shapes import known_size, new_shape
from newir.ir.runtime.checks import refuse_any
from newir.ir.samples import f32, sample
from newir.ir.schema import Effect, op
from newir.ir.signature import FloatTensor, IntArray, Ints, Scalar, Tensor, Xp
from newir.ir.types import F32, F64, I32, I64, U8, Array, DType, TensorType
from newir.support.errors import require
from newir.support.randomness import generator, uniform_on

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


@op(
    "pd.dropout",
    effects=Effect.RANDOM,
    unranked=True,
    samples=[sample(f32[3, 4], None, 0.25, is_test=True), sample(f32[9], None, 0.5, fix_seed=True, seed=3)],
)
def dropout(
    x: FloatTensor,
    seed_tensor: IntArray | None,
    p: Scalar,
    *,
    is_test: bool = False,
    mode: Literal["downgrade_in_infer", "upscale_in_train"] = "downgrade_in_infer",
    seed: int = 0,
    fix_seed: bool = False,
) -> tuple[Tensor, Tensor]:
    """The result and the mask of what was kept."""
    require(p.item is None or 0 <= p.item <= 1, f"the probability must be from 0 to 1, got {p.item}")
    return x.with_shape(x.shape), x.with_dtype(U8)


@dropout.reference
def _dropout_reference(
    xp: Xp, x: Array, seed_tensor: Ints | None, p: float, *, is_test: bool, mode: str, seed: int, fix_seed: bool
) -> tuple[Array, Array]:
    if is_test:
        return x if mode == "upscale_in_train" else x * (1 - p), xp.ones(x.shape, U8)
    kept = uniform_on(xp, generator(seed_tensor[0] if seed_tensor else seed * fix_seed), x.shape) >= p
    return xp.where(kept, x / (1 - p) if mode == "upscale_in_train" and p < 1 else x, 0), kept


@dropout.gradient_with("out", "mask")
def _dropout_gradient(b: "Builder", dout: "Value", mask: "Value", p: "Value", *, is_test: bool, mode: str) -> Gradients:
    share = b.subtract(1, scalar_like(b, p, dout))
    if is_test:
        return {"x": dout if mode == "upscale_in_train" else b.multiply(dout, share)}
    kept = b.multiply(dout, b.cast(mask, dtype=dout.tensor.dtype))
    return {"x": b.divide(kept, b.where_less(0, share, share, 1)) if mode == "upscale_in_train" else kept}


def _drawn(dtype: DType, kinds: str, shape: tuple[Any, ...] | None) -> TensorType:
    require(dtype.kind in kinds, f"cannot draw numbers of {dtype}")
    return TensorType(dtype, new_shape(shape))


@op(
    "pd.uniform",
    effects=Effect.RANDOM,
    host=True,
    samples=[sample([2, 3], -1.0, 2.0), sample([], 0.0, 1.0, dtype=F64, seed=5)],
)
def uniform(shape: IntArray, min: Scalar, max: Scalar, *, dtype: DType = F32, seed: int = 0) -> Tensor:
    require(None in (min.item, max.item) or min.item <= max.item, f"min {min.item} is above max {max.item}")
    return _drawn(dtype, "f", shape.items)


@uniform.reference
def _uniform_reference(xp: Xp, shape: Ints, low: float, high: float, *, dtype: DType, seed: int) -> Array:
    drawn = np.asarray(low + (high - low) * generator(seed).random(shape), dtype)
    return np.minimum(drawn, np.nextafter(dtype.type(high), dtype.type(low)))  # rounding must not reach `high`


@op("pd.gaussian", effects=Effect.RANDOM, host=True, samples=[sample([2, 3], mean=1.0, std=0.5)])
def gaussian(shape: IntArray, *, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DType = F32) -> Tensor:
    """Each part of a complex number has the mean, and half of the variance."""
    return _drawn(dtype, "fc", shape.items)


@gaussian.reference
def _gaussian_reference(xp: Xp, shape: Ints, *, mean: float, std: float, seed: int, dtype: DType) -> Array:
    if dtype.kind == "c":
        real, imag = mean + std / np.sqrt(2) * generator(seed).standard_normal((2, *shape))
        return real + 1j * imag
    return mean + std * generator(seed).standard_normal(shape)


@op(
    "pd.truncated_gaussian_random",
    effects=Effect.RANDOM,
    host=True,
    samples=[sample(shape=[2, 3], std=0.5, a=-1.0, b=0.5)],
)
def truncated_gaussian_random(
    *,
    shape: Ints,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    a: float = -2.0,
    b: float = 2.0,
    dtype: DType = F32,
) -> Tensor:
    """A normal distribution cut down to the values from `a` to `b`."""
    require(std > 0 and a <= b, f"there is no distribution with std {std} from {a} to {b}")
    return _drawn(dtype, "f", shape)


@truncated_gaussian_random.reference
def _truncated_gaussian_random_reference(
    xp: Xp, *, shape: Ints, mean: float, std: float, seed: int, a: float, b: float, dtype: DType
) -> Array:
    from statistics import NormalDist  # slow to import

    normal = NormalDist(mean, std)
    stream = generator(seed)
    if normal.cdf(b) - normal.cdf(a) > 0.25:  # drawing again is then far quicker than a call for each quantile
        drawn = stream.normal(mean, std, math.prod(shape))
        outside = np.flatnonzero((drawn < a) | (drawn > b))
        while outside.size:
            drawn[outside] = again = stream.normal(mean, std, outside.size)
            outside = outside[(again < a) | (again > b)]
        return drawn.reshape(shape)
    quantiles = np.clip(stream.uniform(normal.cdf(a), normal.cdf(b), shape), 1e-300, 1 - 1e-16)
    return np.clip(np.vectorize(normal.inv_cdf, [F64])(quantiles), a, b)


@op("pd.randint", effects=Effect.RANDOM, host=True, samples=[sample([2, 3], low=-2, high=5, dtype=I32)])
def randint(shape: IntArray, *, low: int, high: int, dtype: DType = I64, seed: int = 0) -> Tensor:
    require(low < high, f"there is no integer from {low} up to {high}")
    return _drawn(dtype, "iu", shape.items)


@randint.reference
def _randint_reference(xp: Xp, shape: Ints, *, low: int, high: int, dtype: DType, seed: int) -> Array:
    return generator(seed).integers(low, high, shape)


@op("pd.randperm", effects=Effect.RANDOM, host=True, samples=[sample(n=5)])
def randperm(*, n: int, dtype: DType = I64, seed: int = 0) -> Tensor:
    return _drawn(dtype, "iuf", (n,))


@randperm.reference
def _randperm_reference(xp: Xp, *, n: int, dtype: DType, seed: int) -> Array:
    return generator(seed).permutation(n)


@op("pd.bernoulli", effects=Effect.RANDOM, unranked=True, samples=[sample(f32[3, 4].within(0, 1))])
def bernoulli(x: FloatTensor) -> Tensor:
    return x.with_shape(x.shape)


@bernoulli.reference
def _bernoulli_reference(xp: Xp, x: Array) -> Array:
    refuse_any(xp, ~((x >= 0) & (x <= 1)), "a probability must be from 0 to 1")
    return xp.asarray(generator().random(x.shape)) < x


bernoulli.no_gradient()


@op(
    "pd.multinomial",
    effects=Effect.RANDOM,
    samples=[sample(f32[2, 5].within(0.1, 2), 3), sample(f32[2].within(0.1, 2), 6, replacement=True)],
)
def multinomial(x: FloatTensor, num_samples: Scalar, *, replacement: bool = False) -> Tensor:
    """Positions along the last axis, each as likely as its weight."""
    require(x.rank in (1, 2) and x.dims[-1] != 0, f"the weights must be a vector or a matrix, not empty, got {x}")
    require(num_samples.item is None or num_samples.item > 0, f"cannot draw {num_samples.item} samples")
    return TensorType(I64, (*x.dims[:-1], known_size(num_samples)))


@multinomial.reference
def _multinomial_reference(xp: Xp, x: Array, num_samples: Any, *, replacement: bool) -> Array:
    count = int(num_samples)
    refuse_any(xp, ~(xp.isfinite(x) & (x >= 0)), "a weight must be finite and not negative")
    refuse_any(xp, (x > 0).sum(-1) < (1 if replacement else count), "too few weights are above 0")
    if replacement:
        ends = xp.cumsum(x, -1, F64)[..., None, :]
        return (ends <= xp.asarray(generator().random((*x.shape[:-1], count, 1))) * ends[..., -1:]).sum(-1)
    # A race: each position arrives after an exponential wait, at a rate of its weight.
    return xp.argsort(-x / xp.asarray(generator().exponential(size=x.shape)), -1)[..., :count]
