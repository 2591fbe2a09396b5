"""What a back end is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from newir.executor.runtime.frame import Frame, Weights
from newir.ir.core import Program

if TYPE_CHECKING:
    from newir.executor.runtime.probe import Probe
    from newir.ir.passes.manager import Pass

#: Runs a program once, from the frame's feeds to its outputs. Threads may share it.
Executable: TypeAlias = Callable[[Frame], object]


class Settings(NamedTuple):
    """How to run a program. See `CompileOptions` for the first two."""

    threads: int | None = None
    mode: str = "default"
    probe: Probe | None = None
    #: Whether results are short-lived, as those of a training step are, so that their memory is worth keeping.
    recycles: bool = False


class Backend(Protocol):
    """The references, the CPU's generated kernels, or CUDA's."""

    @property
    def device(self) -> str: ...

    @property
    def fusion(self) -> Sequence[Pass]:
        """Its own passes on the IR, which follow those that know no device."""

    def lower(self, program: Program, exports_all: bool = False) -> Program:
        """To the kernel dialect. With `exports_all`, every variable of the user's file is also made a tensor."""

    @property
    def scheduling(self) -> Sequence[Pass]:
        """Its passes on the kernel dialect."""

    def executable(self, program: Program, weights: Weights, settings: Settings) -> Executable: ...
