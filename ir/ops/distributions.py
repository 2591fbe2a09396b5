"""Draws from the distributions that take a tensor of parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from newir.ir.rules.adjoints import (
    Gradients,
    negated,
)
from newir.ir.rules.shapes import (
    axis_in,
    broadcast,
)
from newir.ir.samples import f32, sample
from newir.ir.schema import Effect, op
from newir.ir.signature import FloatTensor, Tensor, Xp
from newir.ir.types import F64, I64, Array, TensorType
from newir.support.errors import GradientError, require
from newir.support.randomness import generator

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_POSITIVE = f32[2, 3].within(0.5, 9)


def _declare(name: str, draw: Callable[[np.random.Generator, Array], Array]) -> None:
    @op(name, effects=Effect.RANDOM, host=True, samples=[sample(_POSITIVE)])
    def rule(x: FloatTensor) -> Tensor:
        return x.with_shape(x.dims)

    @rule.reference
    def drawn(xp: Xp, x: Array) -> Array:
        require((np.isfinite(x) & (x >= 0)).all(), "a parameter must be finite and not negative")
        return draw(generator(), x.astype(F64))


def _dirichlet(stream: np.random.Generator, alpha: Array) -> Array:
    """Normalised gamma variables. Their logarithms are drawn, since with a small `alpha` all might round to 0."""
    logs = np.log(stream.standard_gamma(alpha + 1)) - stream.exponential(size=alpha.shape) / alpha
    return np.exp(logs - np.logaddexp.reduce(logs, -1, keepdims=True))


_declare("pd.poisson", np.random.Generator.poisson)
_declare("pd.standard_gamma", np.random.Generator.standard_gamma)
_declare("pd.dirichlet", _dirichlet)


@op("pd.binomial", effects=Effect.RANDOM, host=True, samples=[sample(_POSITIVE, f32[2, 3].within(0, 1))])
def binomial(count: FloatTensor, prob: FloatTensor) -> Tensor:
    return TensorType(I64, broadcast(count.dims, prob.dims))


@binomial.reference
def _successes(xp: Xp, count: Array, prob: Array) -> Array:
    require(np.isfinite(count).all() and not np.isnan(prob).any(), "a count or a probability is not a number")
    return generator().binomial(np.maximum(count, 0).astype(I64), np.clip(prob, 0, 1))


def _exponential_like(b: Builder, x: Value) -> Value:
    """Of rate 1, in float64."""
    return negated(b, b.log1p(b.uniform(b.shape64(x), -1.0, 0.0, dtype=F64)))


@op("pd.exponential", effects=Effect.RANDOM, samples=[sample(f32[2, 3], lam=2)])
def exponential(x: FloatTensor, *, lam: float = 1.0) -> Tensor:
    """Only the shape and the element type of x are read."""
    require(lam > 0, f"the rate must be positive, got {lam}")
    return x.with_shape(x.dims)


exponential.decomposition(lambda b, x, *, lam: b.cast(b.scale(_exponential_like(b, x), 1 / lam), dtype=x.tensor.dtype))
exponential.no_gradient()


@op("pd.gumbel_softmax", effects=Effect.RANDOM, samples=[sample(f32[2, 3], temperature=0.5, axis=0)])
def gumbel_softmax(x: FloatTensor, *, temperature: float = 1.0, hard: bool = False, axis: int = -1) -> Tensor:
    """The softmax of x plus Gumbel noise. If it is `hard`, the largest is 1 and the others are 0."""
    require(temperature > 0, f"the temperature must be positive, got {temperature}")
    axis_in(axis, x.rank)
    return x.with_shape(x.dims)


@gumbel_softmax.decomposition
def _noisy_softmax(b: Builder, x: Value, *, temperature: float, hard: bool, axis: int) -> Value:
    noisy = b.subtract(b.cast(x, dtype=F64), b.log(_exponential_like(b, x)))
    if hard:
        return b.cast(b.equal(noisy, b.max(noisy, [axis], keepdim=True)), dtype=x.tensor.dtype)
    return b.cast(b.softmax(b.scale(noisy, 1 / temperature), axis=axis), dtype=x.tensor.dtype)


@gumbel_softmax.gradient
def _softmax_gradient(b: Builder, dout: Value, out: Value, *, temperature: float, hard: bool, axis: int) -> Gradients:
    if hard:
        raise GradientError("pd.gumbel_softmax has no gradient if it is hard")
    centred = b.subtract(dout, b.sum(b.multiply(dout, out), [axis], keepdim=True))
    return {"x": b.scale(b.multiply(out, centred), 1 / temperature)}
