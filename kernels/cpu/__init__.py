"""The CPU's kernels, generated as LLVM IR for the host's vector width, and the interpreter that launches them.

Each family's module has its kernels, which are Python functions that write code, and `emit_*` functions that put
their launches into a program. A kernel is specialised on its keyword arguments, and told its sizes at run time.
"""
