"""Special functions."""

from newir.translator.table import row

row("erfinv", "pd.erfinv", x="X")

for _name in ("i0", "i0e", "i1", "i1e"):
    row(_name, f"pd.{_name}", x="x", outputs=["out"])

row("nextafter", "pd.nextafter", x="x", y="y", outputs=["out"])
