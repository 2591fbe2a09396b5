"""What the kernels of every device know of a convolution's or a pooling's window. Images are NHWC."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

#: What is multiplied. See each device's `dots.py`: only a CPU has AMX and the levels, and only a GPU the last two.
DotName: TypeAlias = Literal["f32", "bf16", "amx", "u8", "i8", "i16", "tf32", "f16"]


class Taps(NamedTuple):
    """A filter's window along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


class Filter(NamedTuple):
    """What a convolution's code is specialised on. `inputs` and `outputs` are the channels of one group."""

    inputs: int
    outputs: int
    groups: int = 1
    y: Taps = Taps()
    x: Taps = Taps()
    vectors: int = 0  # across a CPU's register tile, or 0 for the usual number
    dot: DotName = "f32"
    tile: tuple[int, int] = (1, 1)  # the outputs of one of Winograd's tiles

    @property
    def depth(self) -> int:
        return self.y.size * self.x.size * self.inputs

    @property
    def channels(self) -> int:
        """Of the input."""
        return self.inputs * self.groups

    @property
    def is_pointwise(self) -> bool:
        """Whether, without padding, it is a matrix that multiplies each pixel."""
        return self.groups == 1 and self.y == self.x == Taps()


class Bins(NamedTuple):
    """A pooling's windows along one axis. With a size of 0 they are adaptive: they share the axis out between them."""

    size: int = 0
    stride: int = 1
    #: Whether an average leaves the padding out.
    exclusive: bool = True
