"""Interpolation of NHWC images, by tables of each output position's sources and their weights."""

from __future__ import annotations

from collections.abc import Mapping

from newir.kernels.gpu.elementwise import Epilogue, dense, plan_items
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.source import Extent, View

_RESIZE = """
    Int n = item;
    const Int channel = channels.take(n), x = columns.take(n), y = rows.take(n);
    const auto within = [](long long source, Int extent) { return Bits(source) < Bits(extent) ? Int(source) : 0; };
    float value = 0;
    for (Int tx = x * taps; tx < (x + 1) * taps; ++tx) {
      float down = 0;
      for (Int ty = y * taps; ty < (y + 1) * taps; ++ty) {
        const Int pixel = (n * height + within(ys[ty], height)) * width + within(xs[tx], width);
        down += y_weights[ty] * image[pixel * channels + channel];
      }
      value += x_weights[tx] * down;
    }"""


def plan_resize(p: Planner, image: View, tables: Mapping[str, View], epilogue: Epilogue) -> View:
    """The tables are the sources and the weights of each axis, dense and `[positions, taps]`."""
    batch, height, width, channels = image.shape
    rows, taps = tables["ys"].shape
    columns = tables["xs"].shape[0]
    shape = (batch, rows, columns, channels)
    sizes = {"height": height, "width": width, "taps": taps}
    extents = {"rows": Extent(rows), "columns": Extent(columns), "channels": Extent(channels)}
    return plan_items(p, "resize", _RESIZE, shape, epilogue, image=dense(p, image), **tables, **sizes, **extents)
