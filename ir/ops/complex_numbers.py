"""Complex tensors from their parts, and back."""

import numpy as np

from newir.ir.rules.adjoints import negated
from newir.ir.rules.shapes import broadcast, complex_dtype, real_dtype, same_dtype
from newir.ir.samples import Random, f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Tensor, Xp
from newir.ir.types import Array, DType, TensorType
from newir.support.errors import require

_C64: DType = np.dtype("complex64")


def _joined(xp: Xp, real: Array, imag: Array) -> Array:
    """Not real + 1j * imag, in which an infinite part would spoil the other."""
    out = xp.empty(np.broadcast_shapes(real.shape, imag.shape), complex_dtype(real.dtype))
    out.real, out.imag = real, imag
    return out


@op("pd.complex", elementwise=True, samples=[sample(f32[2, 3], f32[3]), sample(f64[()], f64[()])])
def complex_(real: FloatTensor, imag: FloatTensor) -> Tensor:
    return TensorType(complex_dtype(same_dtype(real, imag)), broadcast(real.shape, imag.shape))


complex_.reference(_joined)
complex_.gradient(lambda b, dout: {"real": b.real(dout), "imag": negated(b, b.imag(dout))})


@op("pd.as_complex", samples=[sample(f32[3, 2])])
def as_complex(x: FloatTensor) -> Tensor:
    """The last axis holds the real and the imaginary part."""
    require(x.rank and x.dims[-1] in (2, None), f"the last dimension must be 2, got {x}")
    return TensorType(complex_dtype(x.dtype), x.dims[:-1])


@as_complex.reference
def _as_complex_reference(xp: Xp, x: Array) -> Array:
    return _joined(xp, x[..., 0], x[..., 1])


as_complex.gradient(lambda b, dout: {"x": b.as_real(b.conj(dout))})


@op("pd.as_real", samples=[sample(Random(_C64)[3])])
def as_real(x: Tensor) -> Tensor:
    require(x.kind == "c", f"x must be a complex tensor, got {x}")
    return TensorType(real_dtype(x.dtype), (*x.dims, 2))


@as_real.reference
def _as_real_reference(xp: Xp, x: Array) -> Array:
    return xp.stack([x.real, x.imag], axis=-1)


as_real.gradient(lambda b, dout: {"x": b.conj(b.as_complex(dout))})
