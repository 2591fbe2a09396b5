"""Matrix products: on the tiled kernel, which has an epilogue and can be part of a graph, or else on cuBLAS."""

from __future__ import annotations

import math

import numpy as np

from newir.ir.types import F32
from newir.kernels.gpu import tiling
from newir.kernels.gpu.cublas import plan_cublas
from newir.kernels.gpu.dots import DOTS
from newir.kernels.gpu.elementwise import PLAIN, Epilogue, plan_epilogue, reshaped, zeros
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.source import View
from newir.kernels.gpu.tiles import Lines, Product, lines_of, plan_tiles
from newir.kernels.windows import DotName
from newir.support.errors import require


def _require_operand(p: Planner, right: Lines, dot: DotName) -> None:
    require(dot == "f32" or (dot in DOTS and p.card.has_tensor_cores), f"this GPU cannot multiply {dot}")
    held = right.view.dtype
    require(held == DOTS[dot].held and (held == F32 or right.has_vectors), "the weights are packed for another kernel")


def plan_product(p: Planner, product: Product, epilogue: Epilogue) -> View:
    """On the tiled kernel."""
    _require_operand(p, product.right, product.dot)
    problem = tiling.Problem(product.matrices, product.left.number, product.right.number, product.depth, product.dot)
    return plan_tiles(p, product, tiling.best_tiling(problem, p.card), epilogue)


def plan_matmul(p: Planner, x: View, y: View, dot: DotName = "f32", epilogue: Epilogue = PLAIN) -> View:
    """The product of the last two axes. The axes before those broadcast."""
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    rows, depth = x.shape[-2:]
    columns = y.shape[-1]
    shape = (*batch, rows, columns)
    if not (x.size and y.size):
        return plan_epilogue(p, zeros(p, shape), epilogue)
    if y.size == depth * columns:  # one large product is faster than a batch of them
        rows *= math.prod(batch)
        batch = ()
        x = reshaped(p, x, (rows, depth))
        y = y.view(y.shape[-2:], y.strides[-2:])
    x = x.broadcast((*batch, rows, depth))
    y = y.broadcast((*batch, depth, columns))
    count = math.prod(batch)
    right = lines_of(y.moved(-1, -2))
    _require_operand(p, right, dot)
    if not tiling.suits_cublas(tiling.Problem(count, rows, columns, depth, dot), p.card):
        return plan_product(p, Product(lines_of(x), right, depth, batch, dot, shape), epilogue)
    out = epilogue.destination(p, shape) if epilogue.is_plain and epilogue.suits_dense else p.empty(shape)
    operands = reshaped(p, x, (count, rows, depth)), reshaped(p, y, (count, depth, columns))
    plan_cublas(p, out.view((count, rows, columns)), *operands, dot)
    return plan_epilogue(p, out, epilogue)
