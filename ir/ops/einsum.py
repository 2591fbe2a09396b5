"""Einstein summation."""

import re
import string
from collections import Counter
from typing import TYPE_CHECKING

from newir.ir.rules.adjoints import Gradients, dim_of, sum_to
from newir.ir.rules.shapes import broadcast, same_dim, same_dtype, show
from newir.ir.runtime.sums import accumulator
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import Tensor, TensorList, Xp
from newir.ir.types import Array, Dim, Shape, TensorType
from newir.support.errors import OpError, require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def _terms(equation: str) -> tuple[list[str], str]:
    """The operands' terms and the result's. Without an arrow, the labels that occur once are kept, in sorted order."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(all(map(_TERM.fullmatch, [*terms, result])), f"cannot read the equation {equation!r}")
    counts = Counter(filter(str.isalpha, left))
    if not arrow:
        result = "..." * ("." in left) + "".join(sorted(label for label, count in counts.items() if count == 1))
    kept = result.replace(".", "")
    valid = len(set(kept)) == len(kept) and set(kept) <= counts.keys()
    require(valid, f"each label of the result must be an operand's and occur once, got {equation!r}")
    return terms, result


def _labelled(term: str, shape: Shape) -> tuple[dict[str, Dim], Shape]:
    """The dimension of each label, and those that the ellipsis stands for."""
    before, dots, after = term.partition("...")
    spare = len(shape) - len(before) - len(after)
    require(spare >= 0 if dots else spare == 0, f"the term {term!r} does not fit the shape {show(shape)}")
    start, stop = len(before), len(before) + spare
    dims: dict[str, Dim] = {}
    for label, dim in zip(before + after, shape[:start] + shape[stop:]):
        dims[label] = same_dim(dims.get(label), dim, f"the dimensions of {label!r}")
    return dims, shape[start:stop]


@op(
    "pd.einsum",
    samples=[
        sample([f32[2, 3, 4], f32[1, 5, 4]], equation="bqd,bkd->bqk"),
        sample([f32[2, 3, 4], f32[4]], equation="...i,i"),
        sample([f64[2, 3, 3]], equation="...ii->i"),
    ],
)
def einsum(x: TensorList, *, equation: str) -> Tensor:
    """As NumPy's, except that an ellipsis which the result lacks is summed over."""
    terms, result = _terms(equation)
    require(len(terms) == len(x), f"the equation {equation!r} takes {len(terms)} operands, got {len(x)}")
    found = [_labelled(term, each.dims) for term, each in zip(terms, x)]
    sizes: dict[str, Shape] = {}
    for dims, _ in found:
        for label, dim in dims.items():
            try:
                sizes[label] = broadcast(sizes.get(label, ()), (dim,)) or ()
            except OpError:
                raise OpError(f"the dimensions of {label!r} must be equal, got {sizes[label][0]} and {dim}") from None
    sizes["."] = broadcast(*(spare for _, spare in found)) or ()
    return TensorType(same_dtype(*x), tuple(dim for label in result.replace("...", ".") for dim in sizes[label]))


@einsum.reference
def _einsum_reference(xp: Xp, x: list[Array], *, equation: str) -> Array:
    terms, result = _terms(equation)
    if len(x) == 1 and not set(terms[0]) <= set(result):  # a plain sum, which no BLAS call keeps from drifting
        x = [x[0].astype(accumulator(x[0].dtype, x[0].size), copy=False)]
    if "." in result:
        return xp.einsum(f"{','.join(terms)}->{result}", *x, optimize=len(x) > 1)
    out = xp.einsum(f"{','.join(terms)}->...{result}", *x, optimize=len(x) > 1)
    return xp.sum(out, axis=tuple(range(out.ndim - len(result)))) if out.ndim > len(result) else out


@einsum.gradient
def _einsum_gradient(b: "Builder", dout: "Value", x: list["Value"], *, equation: str) -> Gradients:
    """An operand's term and the result's change places. Ones bring the labels that only that operand has, and
    an identity matrix ties each repeat of a label to its first."""
    terms, result = _terms(equation)
    unused = [label for label in string.ascii_letters if label not in equation]
    counts = [each.tensor.rank - len(term.replace("...", "")) for term, each in zip(terms, x)]
    spare = "".join(unused.pop() for _ in range(max(counts)))
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, counts)]
    found = []
    for index, (term, operand) in enumerate(zip(terms, x)):
        factors = [(result.replace("...", spare), dout), *(pair for i, pair in enumerate(zip(terms, x)) if i != index)]
        labels = ""
        for axis, label in enumerate(term):
            labels += unused[axis] if label in labels else label
            if labels[-1] != label:
                factors.append((label + labels[-1], b.eye(dim_of(b, operand, axis), -1, dtype=dout.tensor.dtype)))
        names, values = zip(*factors, (labels, b.full_like(operand, 1)))
        found.append(sum_to(b, b.einsum(values, equation=f"{','.join(names)}->{labels}"), operand))
    return {"x": found}
