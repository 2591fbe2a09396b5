"""What the detection ops share, in terms of `xp`. A box is (left, top, right, bottom).

`pixel` is 1 where coordinates count whole pixels, so that a box includes its right and bottom edges, and otherwise 0.
"""

from collections.abc import Callable

from newir.ir.rules.shapes import same_dim
from newir.ir.signature import Xp
from newir.ir.types import Array, TensorType
from newir.support.errors import require
from newir.support.limits import timed

_BLOCK = 128  # boxes that suppression settles at a time


def check_boxes(boxes: TensorType, name: str) -> None:
    require(boxes.rank > 0, f"{name} cannot be 0-D")
    same_dim(boxes.dims[-1], 4, f"the last dimension of {name} and the number of a box's coordinates")


def image_of_each(xp: Xp, counts: Array | None, rows: int, images: int | None = None) -> Array:
    """The image that each of `rows` boxes is in, from the number in each image. With no counts, there is one image."""
    if counts is None:
        require(images in (None, 1), f"{images} images need the number of boxes in each, as an input or as LoD")
        return xp.zeros(rows, "int64")
    sizes = counts.ravel().tolist()
    require(images in (None, len(sizes)), f"there are {images} images, but counts of boxes for {len(sizes)}")
    require(sum(sizes) == rows and min(sizes, default=0) >= 0, f"the counts {sizes} do not add up to {rows} boxes")
    return xp.repeat(xp.arange(len(sizes)), sizes)


def round_away(xp: Xp, x: Array) -> Array:
    """Round to whole numbers. As in C, a half goes away from zero."""
    whole = xp.trunc(x)
    return whole + xp.trunc(2 * (x - whole))


def centres_and_sizes(boxes: Array, pixel: int) -> tuple[Array, Array]:
    sizes = boxes[..., 2:] - boxes[..., :2] + pixel
    return boxes[..., :2] + sizes / 2, sizes


def decode(xp: Xp, anchors: Array, offsets: Array, pixel: int) -> Array:
    """Move each anchor by a fraction of its size, and scale it by the exponentials of the last two offsets."""
    centres, sizes = centres_and_sizes(anchors, pixel)
    centres = offsets[..., :2] * sizes + centres
    halves = xp.exp(offsets[..., 2:]) * sizes / 2
    return xp.concatenate([centres - halves, centres + halves - pixel], axis=-1)


def clip_to(xp: Xp, boxes: Array, height_and_width: Array, pixel: int) -> Array:
    return xp.maximum(xp.minimum(boxes, xp.tile(height_and_width[..., ::-1], 2) - pixel), 0)


def area(xp: Xp, boxes: Array, pixel: int) -> Array:
    """Each box's area. It is zero for a box that is inside out."""
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    return xp.where(xp.minimum(width, height) < 0, 0, (width + pixel) * (height + pixel))


def with_areas(xp: Xp, boxes: Array, pixel: int) -> Array:
    """Each box followed by its area, as `jaccard` takes them."""
    return xp.concatenate([boxes, area(xp, boxes, pixel)[:, None]], axis=1)


def jaccard(xp: Xp, first: Array, second: Array, pixel: int) -> Array:
    """Intersection over union of every pair, zero for those that do not touch.

    Suppression spends its time here, so this works in place, and masks by arithmetic and not by `where`.
    """
    a, b = first.T[:, :, None], xp.ascontiguousarray(second.T)
    apart = (b[0] > a[2]) | (b[2] < a[0]) | (b[1] > a[3]) | (b[3] < a[1])
    shared = xp.minimum(a[2], b[2])
    height = xp.minimum(a[3], b[3])
    shared -= xp.maximum(a[0], b[0])
    height -= xp.maximum(a[1], b[1])
    if pixel:
        shared += 1
        height += 1
    shared *= height
    shared *= ~apart
    union = a[4] + b[4]
    union -= shared
    union += apart
    shared /= union
    return shared


def signed_iou(xp: Xp, first: Array, second: Array, pixel: int, epsilon: float = 0) -> Array:
    """Intersection over union of every pair, with no care for boxes that are inside out."""
    a, b = first.T[:, :, None], xp.ascontiguousarray(second.T)
    width = xp.maximum(xp.minimum(a[2], b[2]) - xp.maximum(a[0], b[0]) + pixel, 0)
    shared = width * xp.maximum(xp.minimum(a[3], b[3]) - xp.maximum(a[1], b[1]) + pixel, 0)
    one, other = ((box[2] - box[0] + pixel) * (box[3] - box[1] + pixel) for box in (a, b))
    return shared / (one + other - shared + epsilon)


def polygon_iou(xp: Xp, first: Array, second: Array) -> Array:
    """Intersection over union of every pair of simple polygons, each given as x, y, x, y and so on.

    A polygon is the signed sum of the regions under its edges. So two share the signed sum, over pairs of edges, of
    the area under the lower of the two.
    """

    def edges(polygons: Array) -> tuple[Array, Array]:
        """As [(left, right, slope, intercept, sign), polygons, edges], and each polygon's area."""
        x, y = polygons[:, 0::2].astype("float64"), polygons[:, 1::2].astype("float64")
        next_x, next_y = xp.roll(x, -1, axis=1), xp.roll(y, -1, axis=1)
        signed = ((next_x - x) * (y + next_y)).sum(axis=1) / 2
        slope = (next_y - y) / xp.where(next_x == x, 1, next_x - x)
        sign = xp.sign((next_x - x) * signed[:, None])
        return xp.stack([xp.minimum(x, next_x), xp.maximum(x, next_x), slope, y - slope * x, sign]), xp.abs(signed)

    a, areas = edges(first)
    b, other_areas = edges(second)
    shared = xp.zeros((len(first), len(second)))
    for edge in xp.moveaxis(a, -1, 0)[..., None, None]:
        left, right = xp.maximum(edge[0], b[0]), xp.minimum(edge[1], b[1])
        middle = ((edge[2] + b[2]) * (left + right) / 2 + edge[3] + b[3]) / 2
        start, end = ((edge[2] - b[2]) * x + edge[3] - b[3] for x in (left, right))
        span = xp.abs(start) + xp.abs(end)
        gap = xp.where(start * end < 0, (start * start + end * end) / span, span) / 2  # the mean distance between them
        shared += (edge[4] * b[4] * xp.maximum(right - left, 0) * (middle - gap / 2)).sum(axis=-1)
    ratios = shared / (areas[:, None] + other_areas - shared)
    return xp.where(ratios > 1e-9, ratios, 0).astype(first.dtype)  # for those apart, the sum cancels only roughly


def best_first(xp: Xp, scores: Array, count: int = -1) -> Array:
    """The positions of the `count` highest scores, or of all if it is negative. Equal scores keep their order."""
    if not 0 < count < len(scores):
        return xp.argsort(-scores, kind="stable")[: None if count < 0 else count]
    falling = -scores
    near = xp.flatnonzero(~(falling > xp.partition(falling, count - 1)[count - 1]))
    return near[xp.argsort(falling[near], kind="stable")[:count]]


def suppress(
    xp: Xp,
    boxes: Array,
    overlap: Callable[[Array, Array], Array],
    threshold: float,
    eta: float = 1,
    groups: Array | None = None,
    enough: int = -1,
) -> Array:
    """Greedy suppression: the positions of the boxes that overlap no earlier kept box by more than the threshold.

    Boxes compete only within their group; `groups` is sorted. While the threshold is above 0.5, each box that is kept
    multiplies its group's by an `eta` below 1. If `enough` is not negative, only the first so many are wanted.
    """
    groups = xp.zeros(len(boxes), "int64") if groups is None else groups
    limits = [boxes.dtype.type(threshold)]  # by the number of boxes kept so far
    while eta < 1 and limits[-1] > 0.5 and len(limits) < len(boxes):
        limits.append(limits[-1] * boxes.dtype.type(eta))
    kept = xp.zeros(0, "int64")
    for start in timed(range(0, len(boxes), _BLOCK)):
        if 0 <= enough <= len(kept):
            break
        block = xp.arange(start, min(start + _BLOCK, len(boxes)))
        rivals = kept[groups[kept] == groups[start]]  # no other group reaches back before the block
        worst = xp.full(len(block), -xp.inf, boxes.dtype)
        if len(rivals):
            first = block[groups[block] == groups[start]]
            worst[: len(first)] = overlap(boxes[first], boxes[rivals]).max(axis=1)
            alive = worst <= limits[0]
            block, worst = block[alive], worst[alive]
        own = boxes[block]
        places = xp.arange(len(block), dtype="int16")
        firsts = xp.searchsorted(groups[block], groups[block]).astype("int16")  # of each box's group
        # [i, j] says that box i comes before box j in its group.
        before = (firsts <= places[:, None]) & (places[:, None] < places)
        overlaps = overlap(own, own)
        if len(limits) == 1:
            keep = _settle(xp, before & ~(overlaps <= limits[0]))
        else:
            earlier = xp.where(groups[block] == groups[start], len(rivals), 0)
            keep = _settle_adaptive(xp, before, overlaps, worst, earlier, xp.asarray(limits))
        kept = xp.concatenate([kept, block[keep]])
    return kept if enough < 0 else kept[:enough]


def _settle(xp: Xp, beats: Array) -> Array:
    """Which boxes are kept, where `beats[i, j]` says that box i, if it is kept, suppresses box j."""
    return _fixed_point(xp, len(beats), lambda keep: ~beats[keep].any(axis=0))


def _settle_adaptive(xp: Xp, before: Array, overlaps: Array, worst: Array, earlier: Array, limits: Array) -> Array:
    """`_settle` for a threshold that falls with each box that is kept.

    `worst` is each box's greatest overlap with the boxes kept in earlier blocks, and `earlier` is their number.
    """

    def revise(keep: Array) -> Array:
        limit = limits[xp.minimum(earlier + before[keep].sum(axis=0), len(limits) - 1)]
        return (worst <= limit) & ~(before[keep] & ~(overlaps[keep] <= limit)).any(axis=0)

    return _fixed_point(xp, len(before), revise)


def _fixed_point(xp: Xp, count: int, revise: Callable[[Array], Array]) -> Array:
    """Revise the mask until it stays. A box depends only on earlier ones, so each round settles one more at least."""
    keep = xp.ones(count, "bool")
    while ((revised := revise(keep)) != keep).any():
        keep = revised
    return keep
