"""Factorisations of matrices, and what they tell."""

from newir.ir.builder import Builder
from newir.ir.types import I32
from newir.translator.reader import OpReader
from newir.translator.releases import rank_above
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import OpWriter, Written, refuse, writer

_EIGEN = ["Eigenvalues", "Eigenvectors"]
_LSTSQ = ["Solution", "Residuals", "Rank", "SingularValues"]

row("cholesky_solve", "pd.cholesky_solve", x="X", y="Y")
row("eig", "pd.eig", x="X", outputs=_EIGEN)
row("eigh", "pd.eigh", x="X", outputs=_EIGEN)
row("eigvals", "pd.eigvals", x="X")
row("eigvalsh", "pd.eigh", x="X", outputs=_EIGEN)
row("lu_unpack", "pd.lu_unpack", x="X", y="Pivots", outputs=["Pmat", "L", "U"])
row("qr", "pd.qr", x="X", outputs=["Q", "R"])
row("slogdeterminant", "pd.slogdet", x="Input")
row("svd", "pd.svd", x="X", outputs=["U", "S", "VH"])


@handler("lu")
def lu(b: Builder, op: OpReader) -> Outputs:
    """Before 3.x, the status of a single matrix has the shape [1]."""
    out, pivots, infos = b.call("pd.lu", op.input("X"), pivot=op.attr("pivots", True))
    if op.release < 3 and infos.tensor.rank == 0:
        infos = b.unsqueeze(infos, [0])
    return {"Out": out, "Pivots": pivots, "Infos": infos}


@handler("lstsq")
def lstsq(b: Builder, op: OpReader) -> Outputs:
    operands = op.input("X"), op.input("Y"), op.mutable("RcondTensor", attr="rcond", default=0.0)
    found = b.call("pd.lstsq", *operands, driver=op.attr("driver", "gels"), full_rank_residuals=op.release == 3)
    return dict(zip(_LSTSQ, found))


@handler("matrix_rank")
def matrix_rank(b: Builder, op: OpReader) -> Outputs:
    """The rank is an int32 before 3.x."""
    x = op.input("X")
    tolerance = op.mutable("TolTensor", attr="tol", default=0.0)
    tolerance = None if op.attr("use_default_tol", True) else tolerance
    rank = rank_above(b, x, tolerance, hermitian=op.attr("hermitian", False))
    return {"Out": rank if op.release == 3 else b.cast(rank, dtype=I32)}


@writer("pd.lu")
def write_lu(b: Builder, op: OpWriter) -> Written:
    if op["x"].tensor.rank == 2:  # as a batch of one, for the sake of the status's shape
        return [b.squeeze(each, [0]) for each in b.call("pd.lu", b.unsqueeze(op["x"], [0]))]
    return op.form("lu", x="X", pivot="pivots", outputs=["Out", "Pivots", "Infos"])


@writer("pd.lstsq")
def write_lstsq(b: Builder, op: OpWriter) -> Written:
    residuals = op.results[1]
    rcond = op["rcond"].tensor.item
    differs = op.attrs["full_rank_residuals"] and op.attrs["driver"] != "gels" and residuals.tensor.shape != (0,)
    refuse(differs and residuals.users, "lstsq whose residuals depend on the rank")
    refuse(rcond is None, "lstsq whose rcond is not known before the run")
    ignored = ["rcond", "full_rank_residuals"]
    return op.form("lstsq", x="X", y="Y", outputs=_LSTSQ, ignore=ignored, given={"rcond": float(rcond)})


@writer("pd.svdvals")
def write_svdvals(b: Builder, op: OpWriter) -> Written:
    return list(b.call("pd.svd", op["x"])[1:2])
