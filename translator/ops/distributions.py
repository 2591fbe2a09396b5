"""Draws from distributions, and those that overwrite a tensor."""

from newir.ir.builder import Builder
from newir.ir.rules.adjoints import dims_of
from newir.ir.rules.shapes import axes_in
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler, row

row("dirichlet", "pd.dirichlet", x="Alpha")
row("exponential", "pd.exponential", x="X", lam="lambda")
row("gumbel_softmax", "pd.gumbel_softmax", x="X")
row("poisson", "pd.poisson", x="X")


@handler("gaussian_inplace")
def gaussian_inplace(b: Builder, op: OpReader) -> Outputs:
    x = op.input("x")
    settings = {"mean": op.attr("mean", 0.0), "std": op.attr("std", 1.0), "seed": op.attr("seed", 0)}
    return {"out": b.gaussian(b.shape64(x), **settings, dtype=x.tensor.dtype)}


@handler("uniform_random_inplace", ignore=["diag_num", "diag_step", "diag_val"])  # which Paddle's CPU kernel ignores
def uniform_inplace(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    low = op.attr("min", -1.0)
    high = op.attr("max", 1.0)
    return {"Out": b.uniform(b.shape64(x), low, high, seed=op.attr("seed", 0), dtype=x.tensor.dtype)}


@handler("random")
def random(b: Builder, op: OpReader) -> Outputs:
    x = op.input("x")
    return {"out": b.cast(b.randint(b.shape64(x), low=op.attr("from"), high=op.attr("to")), dtype=x.tensor.dtype)}


@handler("sampling_id", ignore=["min", "max", "seed"])
def sampling_id(b: Builder, op: OpReader) -> Outputs:
    """For each row of probabilities, the position of a draw."""
    return {"Out": b.reshape(b.multinomial(op.input("X"), 1), [-1])}


@handler("dropout_nd")
def dropout_nd(b: Builder, op: OpReader) -> Outputs:
    """The mask varies only along `axis`, if that lists any axes."""
    x = op.input("X")
    axes = op.ints("axis", [])
    varying = axes_in(axes, x.tensor.rank) if axes else range(x.tensor.rank)
    shape = [dim if axis in varying else 1 for axis, dim in enumerate(dims_of(b, x))]
    factors, mask = b.call(
        "pd.dropout",
        b.full_with_tensor(1, shape, dtype=x.tensor.dtype),
        op.optional("Seed"),
        op.attr("dropout_prob", 0.5),
        is_test=op.attr("is_test", False),
        mode=op.attr("dropout_implementation", "downgrade_in_infer"),
        seed=op.attr("seed", 0),
        fix_seed=op.attr("fix_seed", False),
    )
    return {"Out": b.multiply(x, factors), "Mask": mask}
