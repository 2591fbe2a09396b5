"""Programs of an op or a few with LoD, for `paddle_sequences.py`."""

import numpy as np
from sequence_building import (
    FLAT,
    NESTED,
    NESTED_FULL,
    WITH_EMPTY,
    op,
    program,
    variants,
    weight,
    with_gradients,
)

POOLINGS = ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST")


def pool(x, pooltype="SUM", **attrs):
    return op("sequence_pool", {"X": x}, scratch="MaxIndex", pooltype=pooltype, **attrs)[0]


@variants(empty={"lods": WITH_EMPTY}, nested={"lods": NESTED})
def sequence_pool(x, lods):
    rows = x.rows(lods, 2, 2)
    return [pool(rows, each, pad_value=0.5) for each in POOLINGS]


@program
def sequence_pool_twice(x):
    return [pool(pool(x.rows(NESTED, 3), "MAX"), "AVERAGE")]


@program
def sequence_pool_gradients(x):
    rows = x.rows(FLAT, 3)
    return with_gradients(op("concat", {"X": [pool(rows, each) for each in POOLINGS]}, axis=1))


@variants(empty={"lods": WITH_EMPTY}, nested={"lods": NESTED_FULL})
def sequence_softmax(x, lods):
    return op("sequence_softmax", {"X": x.rows(lods, 1)})


@variants(
    centred={"start": -1, "length": 3},
    ahead={"start": 1, "length": 2},
    behind={"start": -3, "length": 2},
    padded={"start": -2, "length": 5, "padding": 4, "lods": FLAT},
)
def sequence_conv(x, start, length, padding=0, lods=WITH_EMPTY):
    inputs = {
        "X": x.rows(lods, 2),
        "Filter": weight(2 * length, 3),
        "PaddingData": weight(padding, 2) if padding else None,
    }
    attrs = {"contextStart": start, "contextLength": length, "paddingTrainable": bool(padding)}
    outputs = op("sequence_conv", inputs, **attrs)
    return with_gradients(outputs) if start <= 0 < start + length else outputs  # Paddle's are wrong for the others


@program
def sequence_reverse(x):
    return with_gradients(op("sequence_reverse", {"X": x.rows(WITH_EMPTY, 2)}, "Y"))


@program
def sequence_concat(x):
    others = [[[0, 1, 3, 4]], [[0, 1, 1, 2, 4, 4]]]
    return op("sequence_concat", {"X": [x.rows(WITH_EMPTY, 2), x.rows(others, 2)]})


@program
def sequence_concat_gradients(x):
    return with_gradients(op("sequence_concat", {"X": [x.rows(FLAT, 2), x.rows([[[0, 1, 3, 4]], [[0, 3]]], 2)]}))


@program
def sequence_expand_rows(x):
    return with_gradients(op("sequence_expand", {"X": x.one_each(NESTED, 2), "Y": x.tokens(NESTED, 3)}, ref_level=0))


@program
def sequence_expand_sequences(x):
    sequences = x.rows([[[0, 1, 3, 4]], [[0, 2, 3, 3, 5]]], 2)
    return with_gradients(op("sequence_expand", {"X": sequences, "Y": x.tokens(NESTED, 3)}))


@program
def sequence_expand_as(x):
    return with_gradients(op("sequence_expand_as", {"X": x.one_each(WITH_EMPTY, 2), "Y": x.tokens(WITH_EMPTY, 3)}))


@program
def sequence_slice(x):
    spans = {"Offset": x.ints([[1], [0], [2]], [[1]]), "Length": x.ints([[2], [1], [1]], [[1]])}
    return with_gradients(op("sequence_slice", {"X": x.rows(FLAT, 2), **spans}))


@program
def sequence_reshape(x):
    return with_gradients(op("sequence_reshape", {"X": x.rows(WITH_EMPTY, 4)}, new_dim=2))


@variants(longest={"steps": -1, "padding": 1}, fixed={"steps": 6, "padding": 2})
def sequence_pad(x, steps, padding):
    inputs = {"X": x.rows(WITH_EMPTY, 2), "PadValue": weight(padding)}
    inputs["PadValue"].stop_gradient = True
    return with_gradients(op("sequence_pad", inputs, "Out Length", padded_length=steps))


@variants(rows={"shape": (3, 4, 2)}, column={"shape": (3, 4)})
def sequence_unpad(x, shape):
    lengths = x.given([np.array([2, 4, 1]), np.array([0, 3, 0])], is_fixed=True)
    return with_gradients(op("sequence_unpad", {"X": x.dense(*shape), "Length": lengths}))


@variants(empty={"lods": WITH_EMPTY}, nested={"lods": NESTED})
def sequence_erase(x, lods):
    return op("sequence_erase", {"X": x.tokens(lods, 4)}, dtype="int64", tokens=[1, 3])


@program
def sequence_enumerate(x):
    return op("sequence_enumerate", {"X": x.tokens(WITH_EMPTY, 9, "int32")}, dtype="int32", win_size=3, pad_value=-2)


@program
def sequence_scatter(x):
    inputs = {"X": x.one_each(WITH_EMPTY, 4), "Ids": x.tokens(WITH_EMPTY, 4), "Updates": x.rows(WITH_EMPTY, 1)}
    return op("sequence_scatter", inputs)


@program(releases=[1])
def sequence_topk_avg_pooling(x):
    rows, columns = x.rows([[[0, 2, 3]], [[0, 1]]], 1), x.rows([[[0, 3, 5]], [[0, 4]]], 1)
    inputs = {"X": x.rows([[[0, 12, 16]], [[0, 8]]], 1), "ROW": rows, "COLUMN": columns}
    return op("sequence_topk_avg_pooling", inputs, scratch="pos", topks=[1, 3], channel_num=2)


@program
def text_matching(x):
    left, right = x.rows(FLAT, 2), x.rows([[[0, 2, 6, 7]], [[0, 3]]], 2)
    (matches,) = op("match_matrix_tensor", {"X": left, "Y": right, "W": weight(2, 3, 2)}, scratch="Tmp", dim_t=3)
    sizes = {"InputChannel": 3, "OutputChannel": 2, "KernelH": 3, "KernelW": 2, "StrideW": 2}
    inputs = {"X": matches, "ROW": left, "COLUMN": right, "W": weight(2, 18)}
    return [matches, *op("var_conv_2d", inputs, scratch="Col", **sizes)]


@variants(sequences={"dense": False}, dense={"dense": True})
def row_conv(x, dense):
    return with_gradients(op("row_conv", {"X": x.dense(2, 4, 3) if dense else x.rows(FLAT, 3), "Filter": weight(3, 3)}))


@program
def lod_reset(x):
    rows = x.given([x.floats(8, 2), x.floats(8, 2)], [[[0, 3, 8]], [[0, 8]]])
    other = x.rows([[[0, 2, 3], [0, 3, 4, 8]], [[0, 1], [0, 8]]], 1)
    return [
        *op("lod_reset", {"X": rows, "Y": other}),
        *op("lod_reset", {"X": rows, "Y": x.ints([0, 1, 1, 8], [0, 8], dtype="int32")}),
        *op("lod_reset", {"X": rows}, target_lod=[0, 6, 8]),
        *op("lod_reset", {"X": rows}, target_lod=list(range(9)), append=True),
    ]


@variants(rates={"use_cvm": True}, dropped={"use_cvm": False})
def cvm(x, use_cvm):
    (counts,) = op("square", {"X": x.rows(FLAT, 4)})
    shows = x.one_each(FLAT, 2)
    shows.stop_gradient = True
    return with_gradients(op("cvm", {"X": counts, "CVM": shows}, "Y", use_cvm=use_cvm))


ODD = {"gate_activation": "tanh", "cell_activation": "relu", "candidate_activation": "sigmoid"}


@variants(
    peepholes={},
    plain={"use_peepholes": False, "is_reverse": True},
    states={"states": True, "is_reverse": True, "lods": FLAT},
    activations=ODD,
)
def lstm(x, states=False, use_peepholes=True, lods=WITH_EMPTY, **attrs):
    inputs = {"Input": x.rows(lods, 12), "Weight": weight(3, 12), "Bias": weight(1, 21 if use_peepholes else 12)}
    inputs.update({slot: x.one_each(lods, 3) for slot in ("H0", "C0") if states})
    return with_gradients(
        op("lstm", inputs, "Hidden Cell", "BatchGate BatchCellPreAct", use_peepholes=use_peepholes, **attrs)
    )


@variants(
    releases=[1],
    plain={},
    clipped={"cell_clip": 0.3, "proj_clip": 0.1, "is_reverse": True, "proj_activation": "identity"},
    activations={"proj_activation": "sigmoid", "states": True, **ODD},
)
def lstmp(x, states=False, **attrs):
    inputs = {"Input": x.rows(FLAT, 12), "Weight": weight(2, 12), "ProjWeight": weight(3, 2), "Bias": weight(1, 21)}
    inputs.update({slot: x.one_each(FLAT, size) for slot, size in (("H0", 2), ("C0", 3)) if states})
    return op("lstmp", inputs, "Projection Cell", "BatchGate BatchCellPreAct BatchHidden", **attrs)


@variants(
    plain={},
    origin={"origin_mode": True, "is_reverse": True, "state": True, "lods": FLAT},
    activations={"activation": "relu", "gate_activation": "tanh"},
)
def gru(x, state=False, lods=WITH_EMPTY, **attrs):
    inputs = {"Input": x.rows(lods, 9), "Weight": weight(3, 9), "Bias": weight(1, 9)}
    inputs["H0"] = x.one_each(lods, 3) if state else None
    return with_gradients(op("gru", inputs, "Hidden", "BatchGate BatchResetHiddenPrev BatchHidden", **attrs))


@variants(plain={}, origin={"origin_mode": True, "activation": 3, "gate_activation": 2})
def gru_unit(x, **attrs):
    inputs = {"Input": x.rows(FLAT, 9), "HiddenPrev": x.rows(FLAT, 3), "Weight": weight(3, 9), "Bias": weight(1, 9)}
    return with_gradients(op("gru_unit", inputs, "Hidden Gate ResetHiddenPrev", **attrs))


@program(releases=[1])
def lstm_unit(x):
    return with_gradients(op("lstm_unit", {"X": x.dense(2, 12), "C_prev": x.dense(2, 3)}, "H C", forget_bias=0.5))


@variants(plain={}, reverse={"is_reverse": True, "use_seq": False})
def fusion_gru(x, **attrs):
    inputs = {"X": x.rows(FLAT, 2), "WeightX": weight(2, 9), "WeightH": weight(3, 9), "Bias": weight(1, 9)}
    return op("fusion_gru", inputs, "Hidden", "ReorderedH0 XX BatchedInput BatchedOut", **attrs)


LSTM_SCRATCH = "XX BatchedInput BatchedHidden BatchedCell ReorderedH0 ReorderedC0"


@variants(peepholes={"use_peepholes": True}, reverse={"use_peepholes": False, "is_reverse": True})
def fusion_lstm(x, use_peepholes, **attrs):
    inputs = {"X": x.rows(FLAT, 2), "WeightX": weight(2, 12), "WeightH": weight(3, 12)}
    inputs["Bias"] = weight(1, 21 if use_peepholes else 12)
    return op("fusion_lstm", inputs, "Hidden Cell", f"{LSTM_SCRATCH} CheckedCell", use_peepholes=use_peepholes, **attrs)


@variants(plain={"extras": False}, scaled={"extras": True, **ODD})
def attention_lstm(x, extras, **attrs):
    inputs = {"X": x.rows(FLAT, 2), "C0": x.one_each(FLAT, 3), "AttentionWeight": weight(5, 1)}
    inputs.update(LSTMWeight=weight(5, 12), LSTMBias=weight(1, 12))
    if extras:
        inputs["H0"] = x.one_each(FLAT, 3)
        for slot, number in {"AttentionBias": 0.5, "AttentionScalar": 3.0, "AttentionScalarBias": -0.7}.items():
            inputs[slot] = x.given([np.float32([[number]])] * 2, is_fixed=True)
    return op("attention_lstm", inputs, "Hidden Cell", "AttentionedX AttentionFCOut LSTMX LSTMOUT", **attrs)


@program
def hashed(x):
    outputs = []
    for dtype, width in [("int32", 1), ("int32", 7), ("int32", 8), ("int32", 19), ("int64", 1), ("int64", 6)]:
        ids = x.given([x.random.randint(-9, 10**9, (lod[0][-1], width)).astype(dtype) for lod in FLAT], FLAT)
        outputs += op("hash", {"X": ids}, dtype=dtype, num_hash=3, mod_by=10007)
    return outputs


@program
def similarity_focus(x):
    scores = x.given([x.random.permutation(120).reshape(2, 3, 4, 5).astype("float32") for _ in range(2)], is_fixed=True)
    return [op("similarity_focus", {"X": scores}, axis=axis, indexes=[0, 2])[0] for axis in (1, 2, 3)]


@program
def fused_embedding_fc_lstm(x):
    inputs = {"Ids": x.tokens(FLAT, 5), "Embeddings": weight(5, 12), "WeightH": weight(3, 12), "Bias": weight(1, 12)}
    return op("fused_embedding_fc_lstm", inputs, "Hidden Cell", LSTM_SCRATCH, use_peepholes=False)


@program
def fused_poolings(x):
    slots = [op("square", {"X": x.rows(FLAT, 4)})[0] for _ in range(2)]
    return [
        *op("fusion_seqpool_concat", {"X": slots}, pooltype="SQRT"),
        *op("fusion_seqpool_cvm_concat", {"X": slots, "CVM": x.one_each(FLAT, 2)}),
        *op("fused_embedding_seq_pool", {"W": weight(5, 2), "Ids": x.tokens(FLAT, 5)}, padding_idx=1),
    ]


@program
def fused_sequence_layers(x):
    rows = x.rows(FLAT, 2)
    convolution = {"X": rows, "Filter": weight(6, 3), "Bias": weight(1, 3)}
    layer = {"X": [rows, x.rows([[[0, 1, 2, 3]], [[0, 1]]], 3)], "FCWeight": weight(5, 2), "FCBias": weight(1, 2)}
    return [
        *op("fusion_seqconv_eltadd_relu", convolution, scratch="ColMat", contextLength=3, contextStart=-1),
        *op("fusion_seqexpand_concat_fc", layer, scratch="FCOut", fc_activation="tanh"),
    ]


@variants(path={"label": False}, checked={"label": True})
def crf_decoding(x, label):
    transition, lengths = weight(6, 4), x.ints([2, 5, 0], [1, 3, 3])
    packed = {"Emission": x.rows(WITH_EMPTY, 4), "Label": x.tokens(WITH_EMPTY, 4) if label else None}
    labels = x.given([x.random.randint(0, 4, (3, 5)) for _ in range(2)]) if label else None
    padded = {"Emission": x.dense(3, 5, 4), "Length": lengths, "Label": labels}
    return [
        op("crf_decoding", {**each, "Transition": transition}, "ViterbiPath", dtype="int64")[0]
        for each in (packed, padded)
    ]


@program
def linear_chain_crf(x):
    inputs = {"Emission": x.rows(WITH_EMPTY, 4), "Transition": weight(6, 4), "Label": x.tokens(WITH_EMPTY, 4)}
    return with_gradients(op("linear_chain_crf", inputs, "LogLikelihood", "Alpha EmissionExps TransitionExps"))


@program
def linear_chain_crf_padded(x):
    labels = x.given([x.random.randint(0, 4, (3, 5)) for _ in range(2)])
    inputs = {"Emission": x.dense(3, 5, 4), "Transition": weight(6, 4), "Label": labels}
    inputs["Length"] = x.ints([[2], [4], [0]], [[1], [5], [3]])
    return op("linear_chain_crf", inputs, "LogLikelihood Alpha EmissionExps TransitionExps")


@program
def chunk_eval(x):
    lods, outputs = [[[0, 25, 25, 60]], [[0, 40]]], []
    slots = "Precision Recall F1-Score NumInferChunks NumLabelChunks NumCorrectChunks"
    for scheme, parts in {"IOB": 2, "IOE": 2, "IOBES": 4, "plain": 1}.items():
        inputs = {slot: x.tokens(lods, 2 * parts + 1) for slot in ("Inference", "Label")}
        outputs += op("chunk_eval", inputs, slots, num_chunk_types=2, chunk_scheme=scheme)
    padded = {slot: x.given([x.random.randint(0, 5, (2, 30)) for _ in range(2)]) for slot in ("Inference", "Label")}
    padded["SeqLength"] = x.ints([30, 9], [0, 20])
    return outputs + op("chunk_eval", padded, slots, num_chunk_types=2, excluded_chunk_types=[0])


@variants(
    merged={"lods": WITH_EMPTY},
    unmerged={"lods": WITH_EMPTY, "merge_repeated": False, "blank": 1},
    nested={"lods": NESTED},
    nothing={"lods": FLAT, "count": 1},
)
def ctc_align(x, lods, count=3, **attrs):
    return op("ctc_align", {"Input": x.tokens(lods, count)}, "Output", dtype="int64", **attrs)


@program
def ctc_losses(x):
    labels = x.given([np.int32([[1], [2], [1], [2], [2]]), np.int32([[2]])], [[[0, 2, 3, 5]], [[0, 1]]])
    return with_gradients(op("warpctc", {"Logits": x.rows(FLAT, 3), "Label": labels}, "Loss", "WarpCTCGrad"))


@program
def edit_distance(x):
    inputs = {"Hyps": x.tokens(WITH_EMPTY, 3), "Refs": x.tokens([[[0, 1, 3, 4]], [[0, 1, 2, 3, 5, 6]]], 3)}
    return op("edit_distance", inputs, scratch="SequenceNum", normalized=True)


@program(releases=[1])
def position_encoding(x):
    return op("add_position_encoding", {"X": x.rows(WITH_EMPTY, 4)}, alpha=0.5, beta=2.0)


@program
def batch_of_sequences(x):
    inputs = {"Input": x.rows(NESTED, 2)}
    return [op("fill_constant_batch_size_like", inputs, shape=[-1, 2], value=1.0, input_dim_idx=at)[0] for at in (0, 1)]


@program
def im2sequence(x):
    images = x.given([x.floats(2, 2, 3, 5), x.floats(1, 2, 4, 4)])
    return op("im2sequence", {"X": images}, kernels=[2, 2], strides=[1, 2], paddings=[0, 1, 0, 0])


@program
def im2sequence_ragged(x):
    inputs = {"X": x.dense(2, 1, 4, 6), "Y": x.ints([[8, 12], [8, 12]], [[8, 7], [5, 12]], dtype="float32")}
    return op("im2sequence", inputs, kernels=[2, 2], strides=[1, 1], out_stride=[2, 2])


@variants(totals={"is_accumulated": True}, probabilities={"is_accumulated": False}, ties={"ties": True})
def beam_search(x, ties=False, **attrs):
    lods = [[[0, 2, 5], [0, 1, 2, 3, 4, 5]], [[0, 2, 2, 4], [0, 2, 2, 3, 4]]]
    before = x.given([np.int64([[1], [0], [2], [3], [4]]), np.int64([[0], [0], [0], [2]])], lods)
    scores = [np.abs(x.floats(rows, 4)) + 0.01 for rows in (5, 4)]
    scores = x.given([np.round(each) if ties else each for each in scores], lods)
    inputs = {"pre_ids": before, "pre_scores": x.rows(lods, 1), "scores": scores}
    return op("beam_search", inputs, "selected_ids selected_scores parent_idx", level=0, beam_size=3, end_id=0, **attrs)


@program
def kept_and_dropped(x):
    """Which outputs keep their input's LoD."""
    rows, shapes = x.rows(NESTED, 2, 2), {"scratch": "XShape"}
    (matrix,) = op("reshape2", {"X": rows}, shape=[-1, 4], **shapes)
    normalized = op("layer_norm", {"X": matrix}, "Y", "Mean Variance")
    return [
        matrix,
        *normalized,
        *op("mul", {"X": matrix, "Y": weight(4, 2)}),
        *op("transpose2", {"X": rows}, axis=[0, 2, 1], **shapes),
        *op("unsqueeze2", {"X": matrix}, axes=[1], **shapes),
        *op("concat", {"X": [matrix, matrix]}, axis=0),
        *op("concat", {"X": [matrix, matrix]}, axis=1),
        *op("slice", {"Input": matrix}, axes=[1], starts=[0], ends=[2]),
        *op("slice", {"Input": matrix}, axes=[0], starts=[0], ends=[2]),
        *op("reduce_sum", {"X": rows}, dim=[1]),
        *op("reduce_sum", {"X": rows}, dim=[0]),
        *op("top_k", {"X": matrix}, "Out Indices", k=2),
        *op("sum", {"X": [matrix, matrix]}),
        *op("lookup_table", {"W": weight(3, 2), "Ids": x.tokens(NESTED, 3)}),
        *op("prelu", {"X": matrix, "Alpha": weight(1)}, mode="all"),
        *op("pad", {"X": matrix}, paddings=[0, 0, 1, 1]),
        *op("one_hot_v2", {"X": x.tokens(NESTED, 3)}, depth=3),
    ]
