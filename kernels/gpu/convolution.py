"""A convolution and its two gradients. Images are NHWC, and filters `[height, width, inputs of a group, outputs]`.

Each is a product on cuBLAS, with the windows laid out as the rows of a matrix (im2col). A depthwise one would make that
product too thin, and is computed directly. As in the reference, the *responses* have a pixel for each position of the
window, so they are the input of a transposed convolution.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from newir.ir.rules.windows import Window
from newir.kernels.gpu.elementwise import PLAIN, Epilogue, dense, plan_epilogue, plan_items, reshaped, zeros
from newir.kernels.gpu.gemm import plan_gemm
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.reduction import Terms, plan_terms
from newir.kernels.gpu.source import Argument, Extent, Struct, View

SCRATCH = 2**25  # floats of windows at a time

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

_DEPTHWISE = """
    Int n = item;
    const Int output = s.outputs.take(n), group = s.groups.take(n), x = s.x.count.take(n), y = s.y.count.take(n);
    float value = 0;
    for (int ty = 0; ty < {height}; ++ty)
      for (int tx = 0; tx < {width}; ++tx) {{
        const float weight = filter[((ty * {width} + tx) * s.groups + group) * s.outputs + output];
        value += weight * s.read(image, n, s.y.pixel(y, ty), s.x.pixel(x, tx), group);
      }}"""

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
        const Int window = ((n * s.y.count + row) * s.x.count + column) * s.groups + group;
        {}
      }}
    }}"""
_COL2IM = _SPREAD.format("value += windows[(window * s.y.size * s.x.size + tap) * s.inputs + input];")
_DEPTHWISE_SPREAD = _SPREAD.format(
    """for (Int i = 0; i < s.outputs; ++i)
          value += responses[window * s.outputs + i] * filter[(tap * s.groups + group) * s.outputs + i];"""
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


def _parts(p: Planner, count: int, *shape: int) -> Iterator[tuple[int, View]]:
    """Take `count` things of `shape` a scratchful at a time: the index of the first, and room for them."""
    fitting = max(SCRATCH // math.prod(shape), 1)
    step = min(fitting, count)
    scratch = p.empty((step, *shape))
    for first in range(0, count, step):
        yield first, scratch.narrowed(0, 0, min(step, count - first))


def _windows(p: Planner, image: View, g: Geometry) -> Iterator[tuple[int, View]]:
    """Runs of windows: the first one's row in the responses, and their `[groups, rows, depth]`."""
    if g.is_pointwise:
        yield 0, _by_group(p, image, g.rows, g.groups)
        return
    image = dense(p, image)
    for first, scratch in _parts(p, g.rows, g.groups, g.depth):
        plan_items(p, "im2col", _IM2COL, scratch, image=image, s=g.argument(), first=first)
        yield first, scratch.moved(1, 0)


def plan_convolution(p: Planner, image: View, filter: View, g: Geometry, epilogue: Epilogue = PLAIN) -> View:
    if g.is_empty:
        return plan_epilogue(p, zeros(p, g.responses), epilogue)
    out = p.empty(g.responses)
    if g.is_depthwise:
        height, width = g.filter[:2]
        body = _DEPTHWISE.format(height=height, width=width)
        given = {"image": dense(p, image), "filter": dense(p, filter)}
        return plan_items(p, "depthwise", body, out, epilogue, s=g.argument(), **given)
    responses = _by_group(p, out, g.rows, g.groups)
    weights = _by_group(p, filter, g.depth, g.groups)
    for first, windows in _windows(p, image, g):
        plan_gemm(p, responses.narrowed(1, first, windows.shape[1]), windows, weights)
    return plan_epilogue(p, out, epilogue)


def plan_transposed_convolution(
    p: Planner, responses: View, filter: View, g: Geometry, epilogue: Epilogue = PLAIN
) -> View:
    """Spread each response over its window. This is also the gradient of a convolution's image."""
    if g.is_empty:
        return plan_epilogue(p, zeros(p, g.image), epilogue)
    out = p.empty(g.image)
    if g.is_depthwise:
        given = {"responses": dense(p, responses), "filter": dense(p, filter)}
        return plan_items(p, "depthwise_transpose", _DEPTHWISE_SPREAD, out, epilogue, s=g.argument(), **given)
    rows = _by_group(p, responses, g.rows, g.groups)
    weights = _by_group(p, filter, g.depth, g.groups).moved(1, 2)
    if g.is_pointwise:
        plan_gemm(p, _by_group(p, out, g.rows, g.groups), rows, weights)
        return plan_epilogue(p, out, epilogue)
    batch = g.image[0]
    pixels = g.rows // batch
    for first, windows in _parts(p, batch, pixels, g.groups, g.depth):
        count = windows.shape[0]
        part = rows.narrowed(1, first * pixels, count * pixels)
        plan_gemm(p, _by_group(p, windows, count * pixels, g.groups), part, weights)
        if count == batch:
            return plan_items(p, "col2im", _COL2IM, out, epilogue, windows=windows, s=g.argument())
        plan_items(p, "col2im", _COL2IM, out.narrowed(0, first, count), windows=windows, s=g.argument())
    return plan_epilogue(p, out, epilogue)


def plan_filter_grad(p: Planner, image: View, responses: View, g: Geometry) -> View:
    if g.is_empty:
        return zeros(p, g.filter)
    if g.is_depthwise:
        given: dict[str, Argument] = {"image": dense(p, image), "responses": dense(p, responses), "s": g.argument()}
        terms = Terms("tap_sums", _TAP_TERM, given, elements=math.prod(g.filter), length=g.rows)
        return plan_terms(p, terms).view(g.filter)
    out = p.empty(g.filter)
    sums = _by_group(p, out, g.depth, g.groups)
    rows = _by_group(p, responses, g.rows, g.groups)
    for first, windows in _windows(p, image, g):
        plan_gemm(p, sums, windows.moved(1, 2), rows.narrowed(1, first, windows.shape[1]), adds=first > 0)
    return out
