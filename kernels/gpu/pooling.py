"""Pooling of NHWC images, and its gradient."""

from __future__ import annotations

from collections.abc import Sequence

from newir.kernels.gpu.elementwise import dense, plan_items
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.source import Argument, Extent, Struct, View
from newir.kernels.windows import Bins

_BINS = """
// The `count` bins of an axis of `extent` pixels. With a `size` of 0 they are adaptive: they share the axis out.
struct Bins {
  static constexpr float LOWEST = -3.40282347e38f;
  Extent extent, count;
  Int size, stride, before, exclusive;
  __device__ static Int down(Int a, Int b, Int c) { return (long long)a * b / c; }
  __device__ static Int up(Int a, Int b, Int c) { return ((long long)a * b + c - 1) / c; }
  __device__ Int start(Int bin) const { return size ? most(bin * stride - before, 0) : down(bin, extent, count); }
  __device__ Int stop(Int bin) const {
    return size ? least(bin * stride - before + size, extent) : up(bin + 1, extent, count);
  }
  __device__ float divisor(Int bin) const {
    return exclusive ? stop(bin) - start(bin) : least(size, extent + 2 * before - bin * stride);
  }
  // The bins that hold a pixel.
  __device__ Int first(Int pixel) const {
    return size ? most(pixel + before - size + stride, 0) / stride : down(pixel, count, extent);
  }
  __device__ Int end(Int pixel) const {
    return size ? least((pixel + before) / stride + 1, count) : up(pixel + 1, count, extent);
  }
};
"""

_POOL = """
    Int n = item;
    const Int channel = channels.take(n), x = xs.count.take(n), y = ys.count.take(n);
    const Int left = xs.start(x), right = xs.stop(x), bottom = ys.stop(y);
    float value = {start};
    for (Int row = ys.start(y); row < bottom; ++row)
      for (Int column = left; column < right; ++column) {{
        const float pixel = image[((n * ys.extent + row) * xs.extent + column) * channels + channel];
        value = {combined};
      }}"""
# As in the reference: only a sliding maximum has a floor, and only an adaptive one's gradient looks past a NaN.
_MAX_POOL = _POOL.format(start="ys.size ? Bins::LOWEST : -infinity()", combined="maximum(value, pixel)")
_PEAKS = _POOL.format(start="Bins::LOWEST", combined="ys.size || pixel == pixel ? maximum(value, pixel) : value")
_MEAN_POOL = _POOL.format(start="0", combined="value + pixel") + "\n    value /= ys.divisor(y) * xs.divisor(x);"

_UNPOOL = """
    Int n = item;
    const Int channel = channels.take(n), x = xs.extent.take(n), y = ys.extent.take(n);
    float value = 0;
    for (Int by = ys.first(y); by < ys.end(y); ++by)
      for (Int bx = xs.first(x); bx < xs.end(x); ++bx) {{
        const Int bin = ((n * ys.count + by) * xs.count + bx) * channels + channel;{}
      }}"""
_MEAN_UNPOOL = _UNPOOL.format("\n        value += dout[bin] / (ys.divisor(by) * xs.divisor(bx));")
_MAX_UNPOOL = _UNPOOL.format("""
        bool is_first = image[item] == peaks[bin] && (ys.size || image[item] > Bins::LOWEST);
        for (Int row = ys.start(by); is_first && row <= y; ++row)
          for (Int column = xs.start(bx); is_first && column < (row < y ? xs.stop(bx) : x); ++column)
            is_first = image[item + ((row - y) * xs.extent + column - x) * channels] != peaks[bin];
        if (is_first) value += dout[bin];""")


def bins(extent: int, count: int, course: Bins, before: int) -> Struct:
    """The argument that describes the `count` windows along an axis of `extent` pixels."""
    return Struct("Bins", _BINS, [Extent(extent), Extent(count), course.size, course.stride, before, course.exclusive])


def plan_pool(p: Planner, image: View, shape: Sequence[int], ys: Struct, xs: Struct, is_max: bool) -> View:
    given: dict[str, Argument] = {"image": dense(p, image), "ys": ys, "xs": xs, "channels": Extent(shape[3])}
    if is_max:
        return plan_items(p, "max_pool", _MAX_POOL, shape, **given)
    return plan_items(p, "mean_pool", _MEAN_POOL, shape, **given)


def plan_unpool(p: Planner, dout: View, image: View, ys: Struct, xs: Struct, is_max: bool) -> View:
    """The gradient of pooling. The first of a bin's maxima takes all of that bin's."""
    dout = dense(p, dout)
    given: dict[str, Argument] = {"ys": ys, "xs": xs, "channels": Extent(image.shape[3])}
    if not is_max:
        return plan_items(p, "mean_unpool", _MEAN_UNPOOL, image.shape, dout=dout, **given)
    given["image"] = dense(p, image)
    peaks = plan_items(p, "peaks", _PEAKS, dout.shape, **given)
    return plan_items(p, "max_unpool", _MAX_UNPOOL, image.shape, dout=dout, peaks=peaks, **given)
