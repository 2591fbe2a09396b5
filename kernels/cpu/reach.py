"""Which rows of its image a kernel needs for some rows of its result. A band of them is then a launch of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from newir.kernels.cpu.deconvolution import plain_filter
from newir.kernels.cpu.dots import DOTS
from newir.kernels.windows import Filter, Taps


class Reach(NamedTuple):
    """Without a window, each pixel of the image makes its own results, and there is no padding."""

    window: Taps | None
    weight_bytes: int = 0
    #: The rows of the result that one row of the image makes.
    spread: int = 1

    @property
    def stride(self) -> int:
        return self.window.stride if self.window else 1

    @property
    def overlap(self) -> int:
        """The rows that the windows of two neighbouring bands share. It is negative if some row is in neither."""
        return self.window.span - self.window.stride if self.window else 0


def reach_of(kernel: str, settings: Mapping[str, Any]) -> Reach | None:
    """None unless a pixel has the same bits in any band. With Winograd's tiles, it would not."""
    match kernel:
        case "cpu.gemm" if settings["rows"] != "windows":
            return Reach(None, _weight_bytes(settings["f"]))
        case "cpu.gemm" | "cpu.depthwise" | "cpu.narrow" | "cpu.shifted" | "cpu.stem":
            return Reach(settings["f"].y, _weight_bytes(settings["f"]))
        case "cpu.upsample":
            return Reach(None, _weight_bytes(plain_filter(settings["f"])), settings["f"].y.stride)
        case "cpu.pool" if settings["y"].size and settings["y"].exclusive:
            return Reach(Taps(settings["y"].size, settings["y"].stride))
    return None


def _weight_bytes(f: Filter) -> int:
    return f.groups * f.depth * f.outputs * DOTS[f.dot].weight.itemsize
