"""Ops of rare families that no function of `tests/functions/calls.txt` reaches."""

import numpy as np
import pytest

from tests.differential.grids import FLOATS, Cases, Draw, case, grid
from tests.differential.oracle import compare
from tests.programs import Legacy

cases = Cases()


@cases("warpctc", (2, 3))
def warpctc(draw):
    for attrs in grid(blank=[0, 4], norm_by_times=[False, True]):
        lengths = {"LogitsLength": np.array([7, 3, 5, 2]), "LabelLength": np.array([3, 0, 4, 4])}
        inputs = {"Logits": draw((7, 4, 5)), "Label": draw((4, 4), "int32", 1, 4), **lengths}
        yield case(inputs, ["Loss", "WarpCTCGrad"], **attrs)


@cases("warprnnt", (2, 3))
def warprnnt(draw):
    for attrs in grid(blank=[0, 3], fastemit_lambda=[0.0, 0.1]):
        lengths = {"input_lengths": np.int32([4, 2]), "label_lengths": np.int32([2, 1])}
        yield case(
            {"input": draw((2, 4, 3, 4)), "label": draw((2, 2), "int32", 1, 3), **lengths},
            ["loss", "warprnntgrad"],
            **attrs,
        )


@cases("edit_distance")
def edit_distance(draw):
    for normalized in (False, True):
        inputs = {"Hyps": draw((4, 6), "int64", 0, 3), "Refs": draw((4, 5), "int64", 0, 3)}
        lengths = {"HypsLength": np.array([6, 0, 3, 5]), "RefsLength": np.array([5, 2, 1, 4])}
        yield case(inputs | lengths, ["Out", "SequenceNum"], normalized=normalized)


@cases("yolov3_loss")
def yolov3_loss(draw):
    for attrs in grid(anchor_mask=[[0, 1], [2, 1]], use_label_smooth=[False, True], ignore_thresh=[0.2, 0.7]):
        boxes = draw((2, 5, 4), low=0.05, high=0.9) * np.float32([1, 1, 1, 1, 0])[:, None]
        inputs = {"X": draw((2, 16, 4, 4), low=-1, high=1), "GTBox": boxes, "GTLabel": draw((2, 5), "int32", 0, 3)}
        inputs |= {"GTScore": draw((2, 5), low=0, high=1)} if attrs["use_label_smooth"] else {}
        anchors = [20, 30, 70, 40, 90, 100]
        yield case(
            inputs, ["Loss", "ObjectnessMask", "GTMatchMask"], anchors=anchors, class_num=3, scale_x_y=1.1, **attrs
        )


def regions(draw, count):
    corners = draw((count, 2), low=0, high=30)
    return np.concatenate([corners, corners + draw((count, 2), low=5, high=30)], 1)


@cases("retinanet_detection_output", (1, 2))
def retinanet_detection_output(draw):
    for attrs in grid(nms_top_k=[6, 100], keep_top_k=[5, 100], nms_eta=[1.0, 0.9]):
        inputs = {
            "BBoxes": [draw((2, count, 4), low=-0.5, high=0.5) for count in (12, 4)],
            "Scores": [draw((2, count, 3), low=0, high=1) for count in (12, 4)],
            "Anchors": [regions(draw, count) for count in (12, 4)],
            "ImInfo": np.float32([[50, 60, 1.5], [60, 40, 1]]),
        }
        yield case(inputs, score_threshold=0.3, nms_threshold=0.6, **attrs)


@cases("box_decoder_and_assign", (1, 2))
def box_decoder_and_assign(draw):
    for classes in (1, 3):
        inputs = {"PriorBox": regions(draw, 6), "PriorBoxVar": draw(4, low=0, high=1)}
        inputs |= {"TargetBox": draw((6, 4 * classes)), "BoxScore": draw((6, classes), low=-2, high=1)}
        yield case(inputs, ["DecodeBox", "OutputAssignBox"], box_clip=1.5)


@cases("locality_aware_nms", (1, 2))
def locality_aware_nms(draw):
    boxes = np.repeat(regions(draw, 8), 3, 0).reshape(2, 12, 4) + draw((2, 12, 4), low=-2, high=2)
    for shapes in (boxes, boxes[..., [0, 1, 2, 1, 2, 3, 0, 3]]):
        for attrs in grid(score_threshold=[9.0, 0.3], keep_top_k=[2, -1]):
            inputs = {"BBoxes": shapes, "Scores": draw((2, 1, 12), low=0, high=1)}
            yield case(inputs, nms_top_k=5, nms_threshold=0.4, normalized=False, **attrs)


@cases("hierarchical_sigmoid", (2, 3))
def hierarchical_sigmoid(draw):
    tree = {"PathTable": np.array([[0, 2, -1], [0, 1, 3]]), "PathCode": np.array([[0, 1, -1], [1, 1, 0]])}
    for more in ({}, {"Bias": draw((5, 1))}, tree):
        inputs = {"X": draw((2, 3)), "W": draw((5, 3)), "Label": np.array([[0], [5]]), **more}
        yield case(inputs, ["Out", "PreOut"], num_classes=6)


@cases("add_position_encoding")
def add_position_encoding(draw):
    for width in (2, 8):
        yield case({"X": draw((2, 5, width))}, alpha=0.5, beta=2.0)


@cases("data_norm", (2,))
def data_norm(draw):
    for attrs in grid(slot_dim=[-1, 1, 3], enable_scale_and_shift=[False, True]):
        totals = {slot: draw(6, low=1) for slot in ("BatchSize", "BatchSum", "BatchSquareSum", "scale_w", "bias")}
        yield case({"X": np.round(draw((5, 6), low=-1, high=1)), **totals}, ["Y", "Means", "Scales"], **attrs)


@cases("bpr_loss teacher_student_sigmoid_loss modified_huber_loss fsp", (1, 2))
def old_losses(draw):
    labels = np.float32([[-2], [-1], [0.3], [1.6]])
    yield {
        "bpr_loss": case({"X": draw((4, 5)), "Label": draw((4, 1), "int64", 0, 5)}, ["Y"]),
        "teacher_student_sigmoid_loss": case({"X": draw((4, 1)), "Label": labels}, ["Y"]),
        "modified_huber_loss": case(
            {"X": draw((9, 1)), "Y": np.floor(draw((9, 1), low=0, high=2))}, ["Out", "IntermediateVal"]
        ),
        "fsp": case({"X": draw((2, 3, 2, 4)), "Y": draw((2, 2, 2, 4))}),
    }[draw.op]


@cases("dequantize_log lookup_table_dequant tdm_child c_embedding", (2, 3))
def tables(draw):
    tree = np.array([[0, 0, 0, 1, 2], [0, 1, 0, 3, 0], [7, 1, 0, 0, 0], [8, 2, 1, 0, 0]])
    yield {
        "dequantize_log": case({"X": draw((3, 4), "int8", -128, 128), "Dict": draw(128)}),
        "lookup_table_dequant": case({"W": draw((5, 4)), "Ids": draw((4, 1), "int64", 0, 5)}, padding_idx=2),
        "tdm_child": case({"X": np.array([[0], [1], [2]]), "TreeInfo": tree}, ["Child", "LeafMask"], child_nums=2),
        "c_embedding": case({"W": draw((3, 2)), "Ids": draw((2, 4), "int64", 0, 7)}, start_index=2),
    }[draw.op]


@cases("dropout_nd", (2,))
def dropout_nd(draw):
    for mode in ("upscale_in_train", "downgrade_in_infer"):
        yield case({"X": draw((2, 3))}, axis=[1], is_test=True, dropout_prob=0.25, dropout_implementation=mode)


@cases("stft", (2, 3))
def stft(draw):
    for attrs in grid(onesided=[True], normalized=[False, True]):  # Paddle fails on two sides
        yield case({"X": draw((2, 12)), "Window": draw(5)}, n_fft=5, hop_length=3, **attrs)


@cases("graph_send_recv graph_send_ue_recv", (2, 3))
def messages(draw):
    for dtype in (*FLOATS, "int32"):
        for attrs in grid(reduce_op=["SUM", "MEAN", "MAX", "MIN"], out_size=[[0], [7]]):
            inputs = {
                "X": draw((5, 2, 1), dtype),
                "Src_index": draw(8, "int32", 0, 5),
                "Dst_index": draw(8, "int32", 0, 4),
            }
            inputs |= {"Y": draw((8, 1, 3), dtype)} if draw.op == "graph_send_ue_recv" else {}
            yield case(inputs, ["Out", "Dst_count"][: 1 + (attrs["reduce_op"] == "MEAN")], **attrs)


@cases("elementwise_add elementwise_mul elementwise_div matmul_v2 kron", (2, 3))
def complex_with_real(draw):
    for left, right in [("complex64", "float32"), ("float64", "complex64"), ("float32", "complex128")]:
        yield case({"X": draw((2, 2), left), "Y": draw((2, 2), right)}, op_device="")


@cases("solve", (2, 3))
def solve(draw):
    for left, right in [((3, 3, 3), (3, 3)), ((2, 3, 3), (2, 3)), ((2, 3, 3), (3, 3)), ((2, 1, 3, 3), (2, 1, 3))]:
        yield case({"X": draw(left, "float64"), "Y": draw(right, "float64")})


test_agrees_with_paddle = cases.as_test()


@pytest.mark.paddle
@pytest.mark.parametrize("no_trans", [False, True])
def test_deformable_pooling(no_trans):
    legacy, draw = Legacy(), Draw("", 2)
    inputs = {"Input": legacy.feed(draw((2, 24, 9, 11))), "Trans": legacy.feed(draw((3, 4, 2, 3)))}
    inputs["ROIs"] = legacy.op("lod_reset", {"X": regions(draw, 3)}, target_lod=[0, 1, 3])
    attrs = {"output_dim": 4, "group_size": [2, 3], "pooled_height": 4, "pooled_width": 3, "part_size": [2, 3]}
    attrs |= {"no_trans": no_trans, "spatial_scale": 0.23, "sample_per_part": 2, "trans_std": 0.1}
    compare(legacy.fetch(*legacy.op("deformable_psroi_pooling", inputs, ["Output", "TopCount"], **attrs)), atol=1e-4)
