"""What a kernel with a window is told of its image at run time."""

from __future__ import annotations

from typing import NamedTuple

from newir.kernels.cpu.values import Int, View


class Geometry(NamedTuple):
    """`top` and `left` are the padding. Whatever a window covers outside the image is zero."""

    height: Int
    width: Int
    out_height: Int
    out_width: Int
    top: Int
    left: Int

    @staticmethod
    def of(image: View, out: View, top: Int, left: Int) -> Geometry:
        return Geometry(image.shape[1], image.shape[2], out.shape[1], out.shape[2], top, left)
