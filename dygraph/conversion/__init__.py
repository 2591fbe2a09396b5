"""Convert eager Python to one IR program, by rewriting its syntax and tracing the result.

Read the modules in this order:

1. `source`, `exits` and `syntax` rewrite a function, so that its control flow and its calls go through `runtime`.
2. `control` runs a branch or a loop as Python if it can, and otherwise traces each path into a region.
3. `snapshot` undoes what a path did to Python's objects, and `merging` joins the paths' values as SSA's phi nodes do.
4. `values`, `numbers`, `lists` and `arrays` stand for the Python values that are *dynamic*: known only at run time.
5. `conversion` traces one call. `guards` decides whether a later call may use its program, and `replay` runs that.
"""
