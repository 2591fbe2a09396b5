"""See inside a model. docs/debugging.md walks through these, and the commands of the same names."""

from newir.debug.comparison import Diff, TensorDiff, diff
from newir.debug.dumps import dump, dump_passes, opt
from newir.debug.profiler import KernelTime, Profile, profile
from newir.debug.viewer import view

__all__ = ["Diff", "KernelTime", "Profile", "TensorDiff", "diff", "dump", "dump_passes", "opt", "profile", "view"]
