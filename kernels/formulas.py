"""Where the plugins of release 0.1.0 find the table of formulas."""

from newir.ir.formula_table import FORMULAS

__all__ = ["FORMULAS"]
