"""The conversion of Python to IR, which `newir.jit` offers to users."""
