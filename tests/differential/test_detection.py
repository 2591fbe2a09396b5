"""Seeded combinations of attributes. Paddle must run every one: a refusal fails the test."""

import numpy as np
import pytest

from tests.detections import boxes
from tests.differential.oracle import compare, compare_op
from tests.programs import Legacy

pytestmark = pytest.mark.paddle


def cases(*releases, count=12):
    return pytest.mark.parametrize(("release", "seed"), [(each, seed) for each in releases for seed in range(count)])


def start(seed):
    rng = np.random.default_rng(seed)
    return rng, lambda *choices: choices[rng.integers(len(choices))]


def counts(rng, images, least=0):
    return rng.integers(least, 6, images).astype("int32") + (np.arange(images, dtype="int32") == 0)


def nms_attrs(pick):
    return {
        "score_threshold": pick(0.0, 0.3, 0.3, 0.7, 2.0),
        "nms_top_k": pick(-1, 3, 40, 1000),
        "keep_top_k": pick(-1, 1, 7, 60, 1000),
        "background_label": pick(-1, 0, 2),
        "normalized": pick(True, False),
    }


@cases(1, 2, 3, count=30)
def test_multiclass_nms(release, seed):
    rng, pick = start(seed)
    attrs = nms_attrs(pick) | {"nms_threshold": pick(0.1, 0.4, 0.7, 0.9), "nms_eta": pick(1.0, 1.0, 0.99, 0.7)}
    images, count, dtype = pick(1, 3), pick(1, 20, 400), pick("float32", "float64")
    scores = np.round(rng.uniform(0, 1, (images, 3, count)), pick(1, 5)).astype(dtype)  # coarse ones tie
    found = np.round(boxes(rng, images, count, span=12, dtype=dtype), pick(0, 5))  # and these are empty or touch
    found[:, ::7] = found[:, ::7, pick([0, 1, 2, 3], [2, 1, 0, 3])]
    versions = {"": ["Out"], "2": ["Out", "Index"], "3": ["Out", "Index", "NmsRoisNum"]}
    version = pick(*{1: ["", "2"], 2: ["", "2", "3"], 3: ["", "3"]}[release])
    compare_op(
        f"multiclass_nms{version}", {"BBoxes": found, "Scores": scores}, versions[version], release=release, **attrs
    )


@cases(1, 2, 3, count=8)
def test_multiclass_nms_of_polygons(release, seed):
    rng, pick = start(seed)
    corners = pick(4, 4, 8, 16)
    angles = (np.arange(corners) + rng.uniform(0, 1, (2, 40, corners))) * 2 * np.pi / corners
    points = np.stack([np.cos(angles), np.sin(angles)], axis=-1) * rng.uniform(2, 5, (2, 40, corners, 1))
    polygons = (points + rng.uniform(5, 15, (2, 40, 1, 2))).reshape(2, 40, -1).astype("float32")
    inputs = {"BBoxes": polygons, "Scores": rng.uniform(0, 1, (2, 3, 40)).astype("float32")}
    compare_op("multiclass_nms", inputs, ["Out"], release=release, nms_threshold=pick(0.1, 0.4), **nms_attrs(pick))


@cases(2, 3)
def test_multiclass_nms_by_region(release, seed):
    rng, pick = start(seed)
    sizes = counts(rng, 3) * 4
    scores = np.round(rng.uniform(0, 1, (sizes.sum(), 3)), pick(1, 5)).astype("float32")
    inputs = {"BBoxes": boxes(rng, sizes.sum(), 3, span=9), "Scores": scores, "RoisNum": sizes}
    compare_op("multiclass_nms3", inputs, ["Out", "Index", "NmsRoisNum"], release=release, **nms_attrs(pick))


@cases(1, 2, 3)
def test_matrix_nms(release, seed):
    rng, pick = start(seed)
    attrs = nms_attrs(pick) | {"use_gaussian": pick(True, False), "gaussian_sigma": pick(0.5, 2.0)}
    found = boxes(rng, 2, 30, span=12)
    found[:, 5] = found[:, 6]
    inputs = {"BBoxes": found, "Scores": rng.uniform(0, 1, (2, 3, 30)).astype("float32")}
    outputs = ["Out", "Index", "RoisNum"][: 2 + (release > 1)]
    compare_op("matrix_nms", inputs, outputs, release=release, post_threshold=pick(0.0, 0.2), **attrs)


@cases(2, 3, count=8)
def test_nms(release, seed):
    rng, pick = start(seed)
    found = np.round(boxes(rng, pick(1, 30, 500), span=9, dtype=pick("float32", "float64")), pick(0, 5))
    compare_op("nms", {"Boxes": found}, ["KeepBoxesIdxs"], release=release, iou_threshold=pick(0.0, 0.3, 0.75, 1.0))


def prior_inputs(pick):
    dtype = pick("float32", "float64")
    inputs = {"Input": np.zeros((1, 2, pick(1, 4), pick(3, 5)), dtype), "Image": np.zeros((1, 3, 37, 50), dtype)}
    attrs = dict(zip(("step_w", "step_h"), pick((0.0, 0.0), (8.0, 6.5), (0.0, 4.0))))
    return inputs, attrs | {"clip": pick(True, False), "offset": pick(0.5, 0.2), "variances": [0.1, 0.2, 0.3, 0.4]}


@cases(1, 2, 3)
def test_prior_box(release, seed):
    _, pick = start(seed)
    inputs, attrs = prior_inputs(pick)
    attrs |= {"min_sizes": [4.0, 15.0], "aspect_ratios": pick([1.0], [2.0, 0.5, 3.0], [2.0, 1.0, 2.0])}
    attrs |= pick({}, {"max_sizes": [9.0, 30.0]}) | pick({}, {"flip": False})
    attrs["min_max_aspect_ratios_order"] = pick(True, False)
    compare_op("prior_box", inputs, ["Boxes", "Variances"], release=release, **attrs)


@cases(1, 2)
def test_density_prior_box(release, seed):
    _, pick = start(seed)
    inputs, attrs = prior_inputs(pick)
    attrs |= {"fixed_sizes": [4.0, 15.0], "fixed_ratios": pick([1.0], [2.0, 0.5]), "densities": pick([1, 1], [3, 2])}
    attrs["flatten_to_2d"] = pick(True, False)
    compare_op("density_prior_box", inputs, ["Boxes", "Variances"], release=release, **attrs)


@cases(1, 2, 3, count=6)
def test_anchor_generator(release, seed):
    _, pick = start(seed)
    inputs = {"Input": np.zeros((1, 2, 3, 4), pick("float32", "float64"))}
    attrs = {"anchor_sizes": [32.0, 50.0], "aspect_ratios": pick([0.5, 1.0, 2.0], [0.3, 1.5]), "offset": pick(0.5, 0.1)}
    attrs |= {"stride": pick([16.0, 16.0], [4.0, 4.0], [7.0, 12.0]), "variances": [0.1, 0.2, 0.3, 0.4]}
    compare_op("anchor_generator", inputs, ["Anchors", "Variances"], release=release, **attrs)


@cases(1, 2, 3)
def test_box_coder(release, seed):
    rng, pick = start(seed)
    code, axis = pick("encode", "decode", "decode"), pick(0, 1)
    targets = boxes(rng, 3, span=9) if code == "encode" else boxes(rng, *[(3, 5), (5, 3)][axis])
    inputs, attrs = {"PriorBox": boxes(rng, 5, span=9), "TargetBox": targets}, {"box_normalized": pick(True, False)}
    if seed % 3 == 1:
        inputs["PriorBoxVar"] = rng.uniform(0.1, 1, (5, 4)).astype("float32")
    elif seed % 3 == 2:
        attrs["variance"] = [0.1, 0.2, 0.3, 0.4]
    compare_op("box_coder", inputs, ["OutputBox"], release=release, code_type=f"{code}_center_size", axis=axis, **attrs)


@cases(1, 2, count=4)
def test_iou_similarity_and_polygons(release, seed):
    rng, _ = start(seed)
    x, y = (rng.integers(0, 6, (count, 4)).astype("float32") for count in (9, 7))
    compare_op("iou_similarity", {"X": x, "Y": y}, release=release, box_normalized=bool(seed % 2))
    compare_op("polygon_box_transform", {"Input": boxes(rng, 2, 4, 3)}, ["Output"], release=release)


@cases(1, 2, 3)
def test_yolo_box(release, seed):
    rng, pick = start(seed)
    attrs = {"anchors": [10, 13, 33, 23, 60, 90], "class_num": pick(1, 4), "conf_thresh": pick(0.0, 0.4, 1.5)}
    attrs |= {"downsample_ratio": pick(8, 32), "clip_bbox": pick(True, False), "scale_x_y": pick(1.0, 1.2)}
    if release > 1:
        attrs |= {"iou_aware": pick(True, False), "iou_aware_factor": pick(0.5, 0.2)}
    shape = (2, 3 * (5 + attrs["class_num"] + attrs.get("iou_aware", 0)), 3, pick(3, 5))
    inputs = {"X": rng.standard_normal(shape).astype("float32"), "ImgSize": np.array([[90, 70], [33, 120]], "int32")}
    compare_op("yolo_box", inputs, ["Boxes", "Scores"], release=release, atol=1e-4, **attrs)


@cases(1, 2, 3, count=24)
def test_roi_pooling(release, seed):
    rng, pick = start(seed)
    name, dtype = ["roi_align", "roi_pool", "psroi_pool"][seed % (2 if release == 1 else 3)], pick("float32", "float64")
    attrs = {"pooled_height": pick(1, 2, 7), "pooled_width": pick(1, 3), "spatial_scale": pick(1.0, 0.5, 0.25)}
    sizes, channels = counts(rng, 3), 2
    if name == "roi_align":
        attrs |= {"sampling_ratio": pick(-1, 0, 1, 3)} | ({"aligned": pick(True, False)} if release > 1 else {})
    elif name == "psroi_pool":
        attrs["output_channels"], channels = 2, 2 * attrs["pooled_height"] * attrs["pooled_width"]
    regions = np.round(boxes(rng, sizes.sum(), span=30, dtype=dtype) * 2, pick(0, 5)) / 2 - 3
    regions[0, 2] = regions[0, 0]
    inputs = {"X": np.round(rng.standard_normal((3, channels, 9, 11)), 1).astype(dtype), "ROIs": regions}
    inputs |= {"RoisLod": np.cumsum([0, *sizes])} if release == 1 else {"RoisNum": sizes}
    compare_op(name, inputs, ["Out", "Argmax"][: 1 + (name == "roi_pool")], release=release, **attrs)


@cases(1, 2, 3, count=16)
def test_generate_proposals(release, seed):
    rng, pick = start(seed)
    first = release == 1 or (release == 2 and seed % 2)
    images = np.array([[50, 60, 1.5], [40, 30, 0.8]], "float32")
    inputs = {
        "Scores": rng.uniform(0, 1, (2, 3, 8, 9)).astype("float32"),
        "BboxDeltas": rng.standard_normal((2, 12, 8, 9)).astype("float32") * pick(0.2, 4),
        "Anchors": boxes(rng, 8, 9, 3, span=60),
        "Variances": rng.uniform(0.5, 1, (8, 9, 3, 4)).astype("float32"),
    } | ({"ImInfo": images} if first else {"ImShape": images[:, :2]})
    attrs = {"pre_nms_topN": pick(0, 50, 999), "post_nms_topN": pick(0, 9, 999), "nms_thresh": pick(0.3, 0.8)}
    attrs |= {"min_size": pick(0.0, 8.0) if release == 1 else pick(0.0, 8.0, 45.0), "eta": pick(1.0, 0.9)}
    attrs |= {} if first else {"pixel_offset": pick(True, False)}
    outputs = ["RpnRois", "RpnRoiProbs", "RpnRoisLod" if release == 1 else "RpnRoisNum"]
    compare_op("generate_proposals" + ("" if first else "_v2"), inputs, outputs, release=release, atol=1e-4, **attrs)


@cases(2, 3, count=6)
def test_pyramid_levels(release, seed):
    rng, pick = start(seed)
    sizes = counts(rng, 3, least=1)
    inputs = {"FpnRois": boxes(rng, sizes.sum(), span=500), "RoisNum": sizes}
    attrs = {"min_level": 2, "max_level": 5, "refer_level": 4, "refer_scale": 224, "pixel_offset": pick(True, False)}
    outputs = {"MultiFpnRois": 4, "MultiLevelRoIsNum": 4, "RestoreIndex": 1}
    compare_op("distribute_fpn_proposals", inputs, outputs, release=release, **attrs)

    levels = [counts(rng, 2, least=3) for _ in range(3)]
    inputs = {
        "MultiLevelRois": [boxes(rng, each.sum()) for each in levels],
        "MultiLevelScores": [rng.uniform(0, 1, (each.sum(), 1)).round(pick(1, 5)).astype("float32") for each in levels],
        "MultiLevelRoIsNum": levels,
    }
    compare_op("collect_fpn_proposals", inputs, ["FpnRois", "RoisNum"], release=release, post_nms_topN=pick(16, 99))


@cases(1, 2, count=2)
def test_box_clip(release, seed):
    """Paddle needs LoD on the boxes, which suppression gives them."""
    rng, _ = start(seed)
    legacy = Legacy(release)
    image = legacy.feed(np.array([[45, 61, 2]], "float32"))
    inputs = {"BBoxes": boxes(rng, 1, 8, span=60), "Scores": rng.uniform(0, 1, (1, 2, 8)).astype("float32")}
    rows = legacy.op("multiclass_nms", inputs, score_threshold=0.0, nms_top_k=-1, keep_top_k=-1)
    corners = legacy.op("slice", {"Input": rows}, axes=[1], starts=[2], ends=[6])
    clipped = legacy.op("box_clip", {"Input": corners, "ImInfo": image}, ["Output"])
    compare(legacy.fetch(clipped))
