"""cuBLAS's products on host addresses, column-major, with the argument checks that its manual lists."""

import ctypes

import numpy as np

FLOAT32, FLOAT16, BFLOAT16 = 0, 2, 14
FULL, TF32 = 68, 77


def _matrices(transposed, rows, columns, count, address, data_type, leading, step):
    """op(A) of each matrix, which is `rows` by `columns`."""
    dtype = np.dtype({FLOAT32: "float32", FLOAT16: "float16", BFLOAT16: "uint16"}[data_type])
    size = dtype.itemsize
    assert transposed in (0, 1) and address % size == 0 and address > 0 and step >= 0
    stored = (columns, rows) if transposed else (rows, columns)
    assert max(stored[0], 1) <= leading < 2**31, "CUBLAS_STATUS_INVALID_VALUE"
    span = (count - 1) * step + (stored[1] - 1) * leading + stored[0]
    memory = (ctypes.c_char * (size * span)).from_address(address)
    found = np.ndarray((count, *stored), dtype, memory, strides=(size * step, size, size * leading))
    if data_type == BFLOAT16:
        found = (found.astype("uint32") << 16).view("float32")
    return found.swapaxes(1, 2) if transposed else found


def _operand(matrices, compute):
    wide = matrices.astype("float32")
    return (
        np.where(np.isnan(wide), wide, ((wide.view("uint32") + 0x1000) >> 13 << 13).view("float32"))
        if compute == TF32
        else wide
    )


def gemmStridedBatchedEx(handle, ta, tb, m, n, k, alpha, *rest):
    a, b, beta, c, (count, compute, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    assert all(type(size) is int and 0 < size < 2**31 for size in (m, n, k, count)) and algorithm == -1
    assert a[1] == b[1] and c[1] == FLOAT32 and compute in ((FULL, TF32) if a[1] == FLOAT32 else (FULL,))
    alpha, beta = (ctypes.c_float.from_address(address).value for address in (alpha, beta))
    out = _matrices(0, m, n, count, *c)
    assert count == 1 or c[3] >= (n - 1) * c[2] + m, "the results overlap"
    a, b = _operand(_matrices(ta, m, k, count, *a), compute), _operand(_matrices(tb, k, n, count, *b), compute)
    with np.errstate(all="ignore"):
        product = alpha * (b.swapaxes(1, 2) @ a.swapaxes(1, 2)).swapaxes(1, 2)
        out[...] = product + beta * out if beta else product
