"""Linear maps, embeddings, dropout, padding, distances and attention."""

from __future__ import annotations

import math
from typing import Any

from newir.dygraph import Tensor, ops, rebind
from newir.ir.rules.shapes import axes_in
from newir.ir.types import DType
from newir.nn.functional.windows import Geometry
from newir.support.errors import require
from newir.tensor import full, ones, rand
from newir.tensor.arguments import Axes, Int, Name, axis_list, choice, int_list, is_list
from newir.tensor.dtypes import as_dtype

__all__ = [
    "alpha_dropout", "bilinear", "cosine_similarity", "dropout", "dropout2d", "dropout3d", "embedding", "label_smooth",
    "linear", "one_hot", "pad", "pairwise_distance", "scaled_dot_product_attention", "sequence_mask", "zeropad2d",
]  # fmt: skip


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: Name = None) -> Tensor:
    """The weight is [inputs, outputs]. Of a tuple, such as attention returns, Paddle takes the first element."""
    product = ops.matmul(x[0] if isinstance(x, tuple) else x, weight)
    return product if bias is None else ops.add(product, bias)


def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: Name = None) -> Tensor:
    return ops.bilinear(x1, x2, weight, bias)


def embedding(
    x: Tensor, weight: Tensor, padding_idx: int | None = None, sparse: bool = False, name: Name = None
) -> Tensor:
    """The gradient is dense, whatever `sparse` says."""
    if padding_idx is None:
        return ops.embedding(x, weight)
    rows = len(weight)
    require(-rows <= padding_idx < rows, f"padding_idx must be within [-{rows}, {rows}), got {padding_idx}")
    return ops.embedding(x, weight, padding_idx=padding_idx % rows)


def one_hot(x: Tensor, num_classes: Int, name: Name = None) -> Tensor:
    return ops.one_hot(x, num_classes)


def label_smooth(label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: Name = None) -> Tensor:
    require(0 <= epsilon <= 1, f"the smoothing must be between 0 and 1, got {epsilon}")
    return ops.label_smooth(label, prior_dist, epsilon=epsilon)


def sequence_mask(x: Tensor, maxlen: Int | None = None, dtype: Any = "int64", name: Name = None) -> Tensor:
    return ops.sequence_mask(x, -1 if maxlen is None else maxlen, out_dtype=as_dtype(dtype))


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Axes = None,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: Name = None,
    *,
    inplace: bool = False,
) -> Tensor:
    """With `axis`, the mask varies along those axes only."""
    if inplace:
        dropped = dropout(x, p, axis, training, mode)
        return x if dropped is x else rebind(x, dropped)
    upscales = choice("mode", mode, ["upscale_in_train", "downscale_in_infer"]) == "upscale_in_train"
    if not isinstance(p, Tensor):
        require(0 <= p <= 1, f"p must be between 0 and 1, got {p}")
        if p == 0:
            return x
    if not training:
        return ops.assign(x) if upscales else x * (1 - p)
    mode = "upscale_in_train" if upscales else "downgrade_in_infer"
    if axis is None:
        return ops.dropout(x, None, p, mode=mode)[0]
    varying = axes_in(tuple(axis_list(axis)), x.ndim)
    mask = ones([size if at in varying else 1 for at, size in enumerate(x.shape)], x.dtype)
    return x * ops.dropout(mask, None, p, mode=mode)[0]


def _drop_channels(at: Geometry, x: Tensor, p: float, training: bool) -> Tensor:
    return dropout(at.widened(x), p, [0, -1 if at.is_last else 1], training)


def dropout2d(x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: Name = None) -> Tensor:
    return _drop_channels(Geometry(2, data_format), x, p, training)


def dropout3d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW", name: Name = None
) -> Tensor:
    return _drop_channels(Geometry(3, data_format), x, p, training)


def alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True, name: Name = None) -> Tensor:
    """Keeps the mean and the variance of what SELU gives."""
    require(0 <= p <= 1, f"p must be between 0 and 1, got {p}")
    if not training or p == 1:
        return x * (not training)
    floor = -1.0507009873554805 * 1.6732632423543772
    kept = ops.where(rand(ops.shape64(x)) < p, floor, x)
    return (kept - floor * p) / math.sqrt((1 - p) * (1 + p * floor**2))


def pad(
    x: Tensor, pad: Any, mode: str = "constant", value: float = 0.0, data_format: str = "NCHW", name: Name = None, *,
    pad_from_left_axis: bool = True,
) -> Tensor:  # fmt: skip
    """A pair for each axis from the first, or for each spatial axis from the last."""
    sizes = int_list(pad)
    if mode == "constant" and is_list(pad) and len(sizes) == 2 * x.ndim:
        if not pad_from_left_axis:
            sizes = [size for axis in reversed(range(x.ndim)) for size in sizes[2 * axis : 2 * axis + 2]]
        return _framed(x, sizes, float(value))
    rank = x.ndim - 2
    require(1 <= rank <= 3 and len(sizes) == 2 * rank, f"{len(sizes)} paddings do not fit a {x._type}")
    is_last = data_format not in ("NCHW", None) and Geometry(rank, data_format.upper()).is_last
    spare = list(range(2 - is_last, 5 - is_last - rank))
    layout = "NDHWC" if is_last else "NCDHW"
    wide = ops.unsqueeze(x, spare) if spare else x
    out = ops.pad3d(wide, sizes + [0, 0] * len(spare), mode=mode, pad_value=value, data_format=layout)
    return ops.squeeze(out, spare) if spare else out


def _framed(x: Tensor, sizes: list[Any], value: float) -> Tensor:
    """The op's paddings are attributes, so one that is a tensor is joined on as a block."""
    x = ops.pad(x, value, paddings=[0 if isinstance(size, Tensor) else size for size in sizes])
    for position, size in enumerate(sizes):
        if isinstance(size, Tensor):
            axis, is_after = divmod(position, 2)
            block = full([*x.shape[:axis], size, *x.shape[axis + 1 :]], value, x.dtype)
            x = ops.concat([x, block] if is_after else [block, x], axis)
    return x


def zeropad2d(x: Tensor, padding: Any, data_format: str = "NCHW", name: Name = None) -> Tensor:
    return pad(x, [padding] * 4 if isinstance(padding, int) else padding, data_format=data_format)


def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    squares = ops.sum(x1 * x1, [axis]) * ops.sum(x2 * x2, [axis])
    return ops.sum(x1 * x2, [axis]) / ops.sqrt(squares.clip(eps * eps))


def pairwise_distance(
    x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: Name = None
) -> Tensor:
    return ops.p_norm(x - y + epsilon, porder=p, axis=-1, epsilon=0.0, keepdim=keepdim)


def additive_mask(mask: Tensor, dtype: DType) -> Tensor:
    """A mask of bools or integers says what is attended to, and one of floats is added to the scores as it is."""
    cast = mask if mask.dtype == dtype else ops.cast(mask, dtype=dtype)
    return cast if mask.dtype.kind == "f" else (cast - 1.0) * 1e9


def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, p: float, training: bool, scale: float
) -> Tensor:
    """Of [batch, heads, positions, features]."""
    scores = ops.matmul(query * scale, key, transpose_y=True)
    if mask is not None:
        scores = scores + additive_mask(mask, scores.dtype)
    return dropout(ops.softmax(scores), p, training=training)


def _for_each_head(shared: Tensor, heads: Int) -> Tensor:
    repeated = ops.expand(ops.unsqueeze(shared, [3]), [-1, -1, -1, heads // shared.shape[2], -1])
    return ops.flatten(repeated, start_axis=2, stop_axis=3)


def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0,
    is_causal: bool = False, training: bool = True, name: Name = None, *, scale: float | None = None,
    enable_gqa: bool = True,
) -> Tensor:  # fmt: skip
    """Of [batch, positions, heads, features]. With `enable_gqa`, neighbouring heads may share a key and a value."""
    heads, shared = query._type.dims[2], key._type.dims[2]
    if enable_gqa and (heads != shared or heads is None):
        key, value = (_for_each_head(each, query.shape[2]) for each in (key, value))
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    query, key, value = (ops.transpose(each, perm=[0, 2, 1, 3]) for each in (query, key, value))
    if is_causal:
        causal = additive_mask(ops.tril(ones([query.shape[2], key.shape[2]], "bool")), query.dtype)
        attn_mask = causal if attn_mask is None else causal + additive_mask(attn_mask, query.dtype)
    weights = attention_weights(query, key, attn_mask, dropout_p, training, scale)
    return ops.transpose(ops.matmul(weights, value), perm=[0, 2, 1, 3])
