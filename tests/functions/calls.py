"""Evaluate a line of `calls.txt` with Paddle or with newir as `P`. This file also runs under Paddle's own Python.

In a line, `f(2, 3)`, `d(...)` and `c(...)` are seeded tensors of float32, float64 and complex64.
`t(...)` lists a tensor, and `i(...)` one of integers.
"""

from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def calls_in(path):
    return [line for line in path.read_text().splitlines() if line and not line.startswith("#")]


LINES = calls_in(HERE / "calls.txt")


def flat(found):
    return [leaf for each in found for leaf in flat(each)] if isinstance(found, (list, tuple)) else [found]


def drawn(rng, shape, dtype):
    real, imaginary = rng.normal(size=(2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def evaluate(library, line, tensor):
    """The line's results. `tensor` turns each of its input arrays into what it computes with."""
    rng = np.random.default_rng(0)
    names = {
        "P": library,
        "F": library.nn.functional,
        "L": library.linalg,
        "G": library.geometric,
        "S": library.signal,
        "inf": np.inf,
        "nan": np.nan,
    }
    for letter, dtype in {"f": "float32", "d": "float64", "c": "complex64"}.items():
        names[letter] = lambda *shape, dtype=dtype: tensor(drawn(rng, shape, dtype))
    names["t"] = lambda values, dtype="float32": tensor(np.array(values, dtype))
    names["i"] = lambda *values, dtype="int64": tensor(np.array(values, dtype))
    return flat(eval(line, names))


def eagerly(library, line):
    """The line's inputs, its results, and unless it ends in `# no gradient` the gradients of their weighted sum."""
    arrays, leaves = [], []

    def leaf(array):
        arrays.append(array)
        leaves.append(library.to_tensor(array, stop_gradient=array.dtype.kind not in "fc" or "# no gradient" in line))
        return leaves[-1]

    results, rng, terms = evaluate(library, line, leaf), np.random.default_rng(1), []
    values = [each.numpy() for each in results]
    for result, value in zip(results, values):
        if value.dtype.kind in "fc" and "# no gradient" not in line:
            product = result * library.to_tensor(drawn(rng, value.shape, value.dtype))
            terms.append((library.real(product) if value.dtype.kind == "c" else product).sum().astype("float64"))
    if terms:
        sum(terms[1:], terms[0]).backward()
    return arrays, values, [each.grad.numpy() for each in leaves if not each.stop_gradient]
