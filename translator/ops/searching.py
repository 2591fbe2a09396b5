"""Ops that find and count values."""

from newir.ir.builder import Builder
from newir.translator.legacy.program import DTYPE_CODES
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import Form, OpWriter, Written, refuse, writer

row("searchsorted", "pd.searchsorted", sorted_sequence="SortedSequence", values="Values")
row("bincount", "pd.bincount", x="X", weights="Weights", minlength=Mutable("minlength", default=0))
row("histogram", "pd.histogram", input="X", weight="Weight")
row("unique_consecutive", "pd.unique_consecutive", x="X", outputs=["Out", "Index", "Counts"])


@handler("unique", "unique_with_counts", ignore=["return_index", "return_inverse", "return_counts"])
def unique(b: Builder, op: OpReader) -> Outputs:
    """Unsorted is the op of 1.x, which has no axis."""
    is_sorted = op.attr("is_sorted", False)
    axis = op.ints("axis", [])
    attrs = {"axis": axis if is_sorted else [], "dtype": op.dtype(default=3), "is_sorted": is_sorted}
    out, first, inverse, counts = b.call("pd.unique", op.input("X"), **attrs)
    return {"Out": out, "Indices": first, "Index": inverse, "Counts": counts, "Count": counts}


@writer("pd.unique")
def write_unique(b: Builder, op: OpWriter) -> Written:
    wanted = dict.fromkeys(("return_index", "return_inverse", "return_counts"), True)
    if op.attrs["is_sorted"]:
        return op.form("unique", x="X", given=wanted, outputs=["Out", "Indices", "Index", "Counts"])
    refuse(op.results[1].users, "first positions in an unsorted unique")
    return Form(
        "unique_with_counts", {"X": op["x"]}, {"dtype": DTYPE_CODES[op.attrs["dtype"]]}, ["Out", "", "Index", "Count"]
    )


@writer("pd.unique_consecutive")
def write_unique_consecutive(b: Builder, op: OpWriter) -> Written:
    return op.as_row("unique_consecutive", given={"return_inverse": True, "return_counts": True})
