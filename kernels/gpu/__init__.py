"""Kernels for NVIDIA GPUs: matrix products on cuBLAS, and the rest generated as CUDA C++.

`launches` declares the kernels that a program can name. Each family's module has the text of its grids and the
functions that plan them. The text depends on formulas, element types and a depthwise window, while every size and
stride is an argument. Nothing here imports CuPy.
"""
