"""A convolution and its two gradients. Images are NHWC, and filters `[height, width, inputs of a group, outputs]`.

A convolution is a product whose left operand is the image's windows, which are read where they lie. A depthwise one
would make that product too thin, and is computed directly. As in the reference, the *responses* have a pixel for each
position of the window, so they are the input of a transposed convolution.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from newir.ir.formulas import argument
from newir.ir.rules.windows import Window
from newir.kernels.gpu.elementwise import PLAIN, Epilogue, dense, plan_epilogue, plan_items, reshaped, zeros
from newir.kernels.gpu.gemm import plan_matmul, plan_product
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.reduction import Terms, plan_terms
from newir.kernels.gpu.source import LANES, Argument, Extent, Struct, View
from newir.kernels.gpu.tiles import Lines, Product, lines_of
from newir.kernels.windows import DotName

SCRATCH = 2**25  # floats of windows at a time

_WINDOWS = """
// An image's windows, as the lines of a product. Whatever is past the last line or tap lies above the image.
struct Windows {
  struct Axis { Extent count, size; Int extent, stride, dilation, before, pitch; } y, x;
  Extent inputs;
  Int images, image_pitch, channel_pitch;
  static constexpr Int OUTSIDE = -(Int(1) << (8 * sizeof(Int) - 2));
  __device__ Spot line(Int n) const {
    const Int column = x.count.take(n) * x.stride - x.before, row = y.count.take(n) * y.stride - y.before;
    return {n * image_pitch + row * y.pitch + column * x.pitch, n < images ? row : OUTSIDE, column};
  }
  __device__ Spot tap(Int k) const {
    const Int channel = inputs.take(k), column = x.size.take(k) * x.dilation, row = k * y.dilation;
    return {row * y.pitch + column * x.pitch + channel * channel_pitch, k < y.size ? row : OUTSIDE, column};
  }
  __device__ bool holds(Spot line, Spot tap) const {
    const Int row = line.y + tap.y, column = line.x + tap.x;
    return is_within(row, y.extent) && is_within(column, x.extent);
  }
};
"""

_SLIDING = """
// A window's course along one axis: `count` positions over `extent` pixels.
struct Course {
  Extent extent, count, size, stride;
  Int dilation, before;
  // These two give -1 where there is none.
  __device__ Int pixel(Int position, Int tap) const {
    const Int found = position * stride + tap * dilation - before;
    return found >= 0 && found < extent ? found : -1;
  }
  __device__ Int position(Int pixel, Int tap) const {
    Int found = pixel + before - tap * dilation;
    return found >= 0 && !stride.take(found) && found < count ? found : -1;
  }
};

struct Sliding {
  Course y, x;
  Extent channels, groups, inputs, outputs;  // the last two are of one group
  __device__ float read(const float* image, Int n, Int row, Int column, Int channel) const {
    return row < 0 || column < 0 ? 0.0f : image[((n * y.extent + row) * x.extent + column) * channels + channel];
  }
};
"""

_IM2COL = """
    Int n = item;
    const Int input = s.inputs.take(n), tx = s.x.size.take(n), ty = s.y.size.take(n), group = s.groups.take(n);
    n += first;
    const Int x = s.x.count.take(n), y = s.y.count.take(n);
    const float value = s.read(image, n, s.y.pixel(y, ty), s.x.pixel(x, tx), group * s.inputs + input);"""

# There are several lanes only if each group has one output.
_DEPTHWISE = """
    Int n = item * LANES;
    const Int output = s.outputs.take(n), group = s.groups.take(n), x = s.x.count.take(n), y = s.y.count.take(n);
    Vector<float, LANES> value = {{}};
#pragma unroll {unrolled}
    for (int ty = 0; ty < {height}; ++ty)
#pragma unroll {unrolled}
      for (int tx = 0; tx < {width}; ++tx) {{
        const Int row = s.y.pixel(y, ty), column = s.x.pixel(x, tx);
        Vector<float, LANES> weight, pixel = {{}};
        weight.load(filter + ((ty * {width} + tx) * s.groups + group) * s.outputs + output);
        if (row >= 0 && column >= 0)
          pixel.load(image + ((n * s.y.extent + row) * s.x.extent + column) * s.channels + group);
        for (int lane = 0; lane < LANES; ++lane) value[lane] += weight[lane] * pixel[lane];
      }}"""
_MOST_UNROLLED = 7  # taps along an axis

# Each pixel gathers from the windows that cover it, so there are no atomics and a result is the same on every run.
_SPREAD = """
    Int n = item;
    const Int input = s.inputs.take(n), group = s.groups.take(n), x = s.x.extent.take(n), y = s.y.extent.take(n);
    float value = 0;
    for (Int ty = 0; ty < s.y.size; ++ty) {{
      const Int row = s.y.position(y, ty);
      for (Int tx = 0; tx < s.x.size && row >= 0; ++tx) {{
        const Int column = s.x.position(x, tx), tap = ty * s.x.size + tx;
        if (column < 0) continue;
        const Int window = (n * s.y.count + row) * s.x.count + column;
        {}
      }}
    }}"""
_COL2IM = _SPREAD.format(
    "value += windows[((group * group_windows + window) * s.y.size * s.x.size + tap) * s.inputs + input];"
)
_DEPTHWISE_SPREAD = _SPREAD.format(
    """for (Int i = 0; i < s.outputs; ++i)
          value += responses[(window * s.groups + group) * s.outputs + i]
                   * filter[(tap * s.groups + group) * s.outputs + i];"""
)

_TAP_TERM = """
      Int ty = element, n = index;
      const Int output = s.outputs.take(ty), group = s.groups.take(ty), tx = s.x.size.take(ty);
      const Int x = s.x.count.take(n), y = s.y.count.take(n);
      const float response = responses[(index * s.groups + group) * s.outputs + output];
      const float term = response * s.read(image, n, s.y.pixel(y, ty), s.x.pixel(x, tx), group);"""


class Geometry(NamedTuple):
    """The shapes of the image and the responses, and how the filter's window moves."""

    image: tuple[int, ...]
    responses: tuple[int, ...]
    windows: Sequence[Window]
    groups: int

    @property
    def filter(self) -> tuple[int, ...]:
        """The filter's shape."""
        return (*(window.size for window in self.windows), self.image[3] // self.groups, self.responses[3])

    @property
    def depth(self) -> int:
        """The elements of one group's window."""
        height, width, inputs, _ = self.filter
        return height * width * inputs

    @property
    def rows(self) -> int:
        """The windows of the whole batch."""
        batch, height, width, _ = self.responses
        return batch * height * width

    @property
    def is_depthwise(self) -> bool:
        return self.image[3] == self.groups > 1

    @property
    def is_pointwise(self) -> bool:
        """Whether the image is its own matrix of windows."""
        return self.image[:3] == self.responses[:3] and all(map(_takes_each_pixel_alone, self.windows))

    @property
    def is_empty(self) -> bool:
        return 0 in self.image or 0 in self.responses

    def argument(self) -> Struct:
        fields: list[int] = []
        for extent, count, w in zip(self.image[1:3], self.responses[1:3], self.windows):
            fields += [*map(Extent, (extent, count, w.size, w.stride)), w.dilation, w.before]
        channels = self.image[3]
        inputs = channels // self.groups
        outputs = self.responses[3] // self.groups
        fields += map(Extent, (channels, self.groups, inputs, outputs))
        return Struct("Sliding", _SLIDING, fields)


def _takes_each_pixel_alone(window: Window) -> bool:
    return window.size == 1 and window.stride == 1 and window.before == 0


def _by_group(p: Planner, x: View, rows: int, groups: int) -> View:
    """`[groups, rows, columns]` of something that is `[rows, groups, columns]`."""
    return reshaped(p, x, (rows, groups, x.size // (rows * groups))).moved(1, 0)


def _parts(count: int, floats_each: int) -> Iterator[tuple[int, int]]:
    """Take so many things a scratchful at a time: the index of the first, and how many."""
    step = max(SCRATCH // floats_each, 1)
    return ((first, min(step, count - first)) for first in range(0, count, step))


def _window_lines(image: View, g: Geometry) -> Lines:
    """For each group, the windows of the whole batch."""
    batch, height, width, channels = image.shape
    inputs = channels // g.groups
    fields: list[int] = []
    for extent, count, pitch, w in zip((height, width), g.responses[1:3], image.strides[1:3], g.windows):
        fields += [Extent(count), Extent(w.size), extent, w.stride, w.dilation, w.before, pitch]
    fields += [Extent(inputs), batch, image.strides[0], image.strides[3]]
    has_vectors = image.narrowed(3, 0, inputs).has_vectors
    return Lines(image, g.rows, Struct("Windows", _WINDOWS, fields), [inputs * image.strides[3]], has_vectors)


def _plan_depthwise(p: Planner, image: View, filter: View, g: Geometry, epilogue: Epilogue) -> View:
    height, width = g.filter[:2]
    image = dense(p, image)
    filter = dense(p, filter)
    lanes = LANES if g.responses[3] == g.groups and image.has_vectors and filter.has_vectors else 1
    body = _DEPTHWISE.format(height=height, width=width, unrolled=_MOST_UNROLLED)
    return plan_items(p, "depthwise", body, g.responses, epilogue, lanes, s=g.argument(), image=image, filter=filter)


def plan_convolution(p: Planner, image: View, filter: View, g: Geometry, dot: DotName, epilogue: Epilogue) -> View:
    """The product is fastest if the filter lies in memory with its outputs first."""
    if g.is_empty:
        return plan_epilogue(p, zeros(p, g.responses), epilogue)
    if g.is_depthwise:
        return _plan_depthwise(p, image, filter, g, epilogue)
    weights = reshaped(p, filter.moved(3, 0), (g.groups, g.responses[3] // g.groups, g.depth))
    if g.is_pointwise and g.groups == 1 and image.reshaped((g.rows, g.depth)):
        return plan_matmul(p, image, weights.picked(0, 0).moved(0, 1), dot, epilogue)
    product = Product(_window_lines(image, g), lines_of(weights), g.depth, (g.groups,), dot, g.responses, True)
    return plan_product(p, product, epilogue)


def plan_transposed_convolution(
    p: Planner, responses: View, filter: View, g: Geometry, dot: DotName, epilogue: Epilogue
) -> View:
    """Spread each response over its window. This is also the gradient of a convolution's image."""
    if g.is_empty:
        return plan_epilogue(p, zeros(p, g.image), epilogue)
    if g.is_depthwise:
        given = {"responses": dense(p, responses), "filter": dense(p, filter)}
        return plan_items(p, "depthwise_transpose", _DEPTHWISE_SPREAD, g.image, epilogue, s=g.argument(), **given)
    weights = _by_group(p, filter, g.depth, g.groups).moved(1, 2)
    if g.is_pointwise and g.groups == 1:
        return plan_matmul(p, responses, weights.picked(0, 0), dot, epilogue)
    rows = _by_group(p, responses, g.rows, g.groups)
    batch = g.image[0]
    pixels = g.rows // batch
    parts = list(_parts(batch, pixels * g.groups * g.depth))
    scratch = p.empty((parts[0][1] * pixels * g.groups * g.depth,))

    def spread(first: int, count: int, into: Epilogue) -> View:
        room = Epilogue(out=scratch.view((g.groups, count * pixels, g.depth)))
        windows = plan_matmul(p, rows.narrowed(1, first * pixels, count * pixels), weights, dot, room)
        given: dict[str, Argument] = {"windows": windows, "group_windows": count * pixels, "s": g.argument()}
        return plan_items(p, "col2im", _COL2IM, (count, *g.image[1:]), into, **given)

    if len(parts) == 1:
        return spread(0, batch, epilogue)
    out = p.empty(g.image)
    for first, count in parts:
        spread(first, count, Epilogue(out=out.narrowed(0, first, count)))
    return plan_epilogue(p, out, epilogue)


def _laid_out_windows(p: Planner, image: View, g: Geometry) -> Iterator[tuple[int, View]]:
    """Runs of windows (im2col): the first one's row in the responses, and their `[groups, rows, depth]`."""
    if g.is_pointwise:
        yield 0, _by_group(p, image, g.rows, g.groups)
        return
    image = dense(p, image)
    parts = list(_parts(g.rows, g.groups * g.depth))
    scratch = p.empty((parts[0][1], g.groups, g.depth))
    for first, count in parts:
        room = scratch.narrowed(0, 0, count)
        plan_items(p, "im2col", _IM2COL, room.shape, Epilogue(out=room), image=image, s=g.argument(), first=first)
        yield first, room.moved(1, 0)


def plan_filter_grad(p: Planner, image: View, responses: View, g: Geometry) -> View:
    if g.is_empty:
        return zeros(p, g.filter)
    if g.is_depthwise:
        given: dict[str, Argument] = {"image": dense(p, image), "responses": dense(p, responses), "s": g.argument()}
        terms = Terms("tap_sums", _TAP_TERM, given, elements=math.prod(g.filter), length=g.rows)
        return plan_terms(p, terms).view(g.filter)
    rows = _by_group(p, responses, g.rows, g.groups)
    adding = PLAIN
    for first, windows in _laid_out_windows(p, image, g):
        sums = plan_matmul(p, windows.moved(1, 2), rows.narrowed(1, first, windows.shape[1]), "f32", adding)
        adding = Epilogue(argument(0) + argument(1), [sums], out=sums)
    return reshaped(p, sums.moved(0, 1), g.filter)
