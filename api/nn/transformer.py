"""Attention and transformers. Sequences are [batch, positions, features]."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from newir.dygraph import Tensor, ops
from newir.nn import functional as F
from newir.nn.container import LayerList
from newir.nn.functional.common import additive_mask, attention_weights
from newir.nn.layer import Layer
from newir.nn.linear import Linear
from newir.nn.norm import LayerNorm
from newir.nn.stateless import Dropout
from newir.support.errors import require
from newir.tensor import ParamAttr, full, zeros
from newir.tensor.arguments import Int, is_list, refuse
from newir.tensor.dtypes import as_dtype

__all__ = [
    "MultiHeadAttention", "Transformer", "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder",
    "TransformerEncoderLayer",
]  # fmt: skip


def attention_bias(attn_mask: Tensor | None, dtype: Any) -> Tensor | None:
    """What to add to the scores. A mask of bools or integers says which positions may be seen."""
    return None if attn_mask is None else additive_mask(attn_mask, as_dtype(dtype))


class MultiHeadAttention(Layer):
    class Cache(NamedTuple):
        """The keys and values so far, to which each call adds."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that take the place of a call's."""

        k: Tensor
        v: Tensor

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, kdim: int | None = None, vdim: int | None = None,
        need_weights: bool = False, weight_attr: Any = None, bias_attr: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        require(
            0 < num_heads <= embed_dim and embed_dim % num_heads == 0, f"{embed_dim} features make no {num_heads} heads"
        )
        self.embed_dim = embed_dim
        self.kdim = kdim or embed_dim
        self.vdim = vdim or embed_dim
        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads
        self.dropout = dropout
        self.need_weights = need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(size, embed_dim, weight_attr, bias_attr) for size in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def _heads(self, x: Tensor) -> Tensor:
        return ops.transpose(ops.reshape(x, [0, 0, self.num_heads, self.head_dim]), perm=[0, 2, 1, 3])

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def gen_cache(self, key: Tensor, value: Any = None, type: Any = Cache) -> Any:
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, value))
        if value is None:
            key, value = (zeros([key.shape[0], self.num_heads, 0, self.head_dim], key.dtype) for _ in range(2))
        return self.Cache(key, value)

    def _prepare_qkv(self, query: Tensor, key: Tensor, value: Tensor, cache: Any = None) -> tuple[Any, ...]:
        """The projections, as [batch, heads, positions, features], and then the cache if there is one.

        Subclasses override this to encode positions.
        """
        q = self._heads(self.q_proj(query))
        k, v = cache if isinstance(cache, self.StaticCache) else self.compute_kv(key, value)
        if isinstance(cache, self.Cache):
            k, v = cache = self.Cache(ops.concat([cache.k, k], 2), ops.concat([cache.v, v], 2))
        return (q, k, v) if cache is None else (q, k, v, cache)

    def forward(
        self, query: Tensor, key: Any = None, value: Any = None, attn_mask: Any = None, cache: Any = None
    ) -> Any:
        """Gives the output, then the weights if they are needed, then the cache if there is one."""
        key = query if key is None else key
        value = query if value is None else value
        if cache is None:
            q, k, v = self._prepare_qkv(query, key, value, cache)
        else:
            q, k, v, cache = self._prepare_qkv(query, key, value, cache)
        weights = attention_weights(q, k, attn_mask, self.dropout, self.training, self.head_dim**-0.5)
        mixed = ops.transpose(ops.matmul(weights, v), perm=[0, 2, 1, 3])
        outputs = [self.out_proj(ops.reshape(mixed, [0, 0, self.embed_dim]))]
        if self.need_weights:
            outputs.append(weights)
        if cache is not None:
            outputs.append(cache)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def attr_for_each(attr: Any, count: int) -> list[Any]:
    if is_list(attr):
        require(len(attr) == count, f"this layer takes one attr or a list of {count}, got {len(attr)}")
        return [ParamAttr._to_attr(each) for each in attr]
    attr = ParamAttr._to_attr(attr)
    return [attr and dataclasses.replace(attr, name=attr.name and f"{attr.name}_{index}") for index in range(count)]


class _Block(Layer):
    """Attention, once or twice, and then a two-layer network. Each has a norm, dropout and a shortcut around it."""

    _attentions: tuple[str, ...]

    def __init__(
        self, d_model: int, nhead: int, dim_feedforward: int, dropout: float = 0.1, activation: str = "relu",
        attn_dropout: float | None = None, act_dropout: float | None = None, normalize_before: bool = False,
        weight_attr: Any = None, bias_attr: Any = None, layer_norm_eps: float = 1e-5,
    ) -> None:  # fmt: skip
        self._config = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        stages = len(self._attentions) + 1
        *attrs, last = zip(attr_for_each(weight_attr, stages), attr_for_each(bias_attr, stages))
        for name, (weight, bias) in zip(self._attentions, attrs):
            rate = dropout if attn_dropout is None else attn_dropout
            self.add_sublayer(name, MultiHeadAttention(d_model, nhead, rate, weight_attr=weight, bias_attr=bias))
        self.linear1 = Linear(d_model, dim_feedforward, *last)
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, *last)
        for stage in range(stages):
            self.add_sublayer(f"norm{stage + 1}", LayerNorm(d_model, layer_norm_eps))
        for stage in range(stages):
            self.add_sublayer(f"dropout{stage + 1}", Dropout(dropout))
        self.activation = getattr(F, activation)
        self.normalize_before = normalize_before

    def _stage(self, number: int, x: Tensor, body: Callable[[Tensor], Any]) -> tuple[Tensor, Any]:
        """The result, and the cache if the body gave one."""
        norm = getattr(self, f"norm{number}")
        found = body(norm(x) if self.normalize_before else x)
        change, cache = found if isinstance(found, tuple) else (found, None)
        x = x + getattr(self, f"dropout{number}")(change)
        return x if self.normalize_before else norm(x), cache

    def _network(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Block):
    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Any = None, cache: Any = None) -> Any:
        src, cache = self._stage(1, src, lambda x: self.self_attn(x, x, x, src_mask, cache))
        src, _ = self._stage(2, src, self._network)
        return src if cache is None else (src, cache)

    def gen_cache(self, src: Tensor) -> Any:
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    _attentions = ("self_attn", "cross_attn")

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Any = None, memory_mask: Any = None, cache: Any = None
    ) -> Any:
        growing, static = cache or (None, None)
        tgt, growing = self._stage(1, tgt, lambda x: self.self_attn(x, x, x, tgt_mask, growing))
        tgt, static = self._stage(2, tgt, lambda x: self.cross_attn(x, memory, memory, memory_mask, static))
        tgt, _ = self._stage(3, tgt, self._network)
        return tgt if cache is None else (tgt, (growing, static))

    def gen_cache(self, memory: Tensor) -> Any:
        return self.self_attn.gen_cache(memory), self.cross_attn.gen_cache(
            memory, memory, MultiHeadAttention.StaticCache
        )


class _Stack(Layer):
    def __init__(self, layer: Any, num_layers: int, norm: Layer | None) -> None:
        """The layers after the first are made anew, with weights of their own."""
        super().__init__()
        self.layers = LayerList(type(layer)(**layer._config) if index else layer for index in range(num_layers))
        self.num_layers = num_layers
        self.norm = norm

    def _through(self, x: Tensor, cache: Any, **others: Any) -> Any:
        caches = []
        for index, layer in enumerate(self.layers):
            x, kept = (layer(x, **others), None) if cache is None else layer(x, **others, cache=cache[index])
            caches.append(kept)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, caches)


class TransformerEncoder(_Stack):
    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Any = None, cache: Any = None) -> Any:
        return self._through(src, cache, src_mask=src_mask)

    def gen_cache(self, src: Tensor) -> list[Any]:
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Any = None, memory_mask: Any = None, cache: Any = None
    ) -> Any:
        return self._through(tgt, cache, memory=memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches)) if do_zip else caches


class Transformer(Layer):
    def __init__(
        self, d_model: int = 512, nhead: int = 8, num_encoder_layers: int = 6, num_decoder_layers: int = 6,
        dim_feedforward: int = 2048, dropout: float = 0.1, activation: str = "relu", attn_dropout: float | None = None,
        act_dropout: float | None = None, normalize_before: bool = False, weight_attr: Any = None,
        bias_attr: Any = None, custom_encoder: Layer | None = None, custom_decoder: Layer | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        refuse(
            is_list(weight_attr) or is_list(bias_attr),
            "lists of attrs for a Transformer; give a custom encoder and decoder",
        )
        sizes = d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout, normalize_before

        def built(stack: Any, block: Any, count: int) -> Any:
            return stack(block(*sizes, weight_attr, bias_attr), count, LayerNorm(d_model))

        self.encoder = custom_encoder or built(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        self.decoder = custom_decoder or built(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.d_model = d_model
        self.nhead = nhead

    def forward(
        self, src: Tensor, tgt: Tensor, src_mask: Any = None, tgt_mask: Any = None, memory_mask: Any = None
    ) -> Any:
        return self.decoder(tgt, self.encoder(src, src_mask=src_mask), tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: Int) -> Tensor:
        return ops.triu(full([length, length], float("-inf")), diagonal=1)
