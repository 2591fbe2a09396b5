"""Programs with LoD or with gradients of loops, for `paddle_sequences.py`. This runs under Paddle 1.8 or 2.6."""

from functools import partial

import numpy as np
import paddle

RELEASE = int(paddle.__version__[0])
if RELEASE == 1:
    from paddle import fluid as base
    from paddle.fluid import layers
else:
    from paddle import base

    paddle.enable_static()

#: The LoD of each run.
FLAT = [[[0, 3, 4, 8]], [[0, 2]]]
WITH_EMPTY = [[[0, 3, 4, 8]], [[0, 0, 2, 2, 5, 5]]]
NESTED = [[[0, 2, 3], [0, 3, 4, 8]], [[0, 1, 1, 4], [0, 2, 2, 3, 6]]]
NESTED_FULL = [[[0, 2, 3], [0, 3, 4, 8]], [[0, 1, 4], [0, 2, 3, 4, 6]]]

PROGRAMS = {}
#: Paddle 2.6.2 builds these, but fails to run their gradients or gets them wrong.
UNANSWERED = ("loop_with_a_branch", "loop_that_stacks", "loop_converted_with_a_list")


def program(make=None, releases=(1, 2), name=None):
    if make is None:
        return partial(program, releases=releases, name=name)
    if RELEASE in releases:
        PROGRAMS[name or make.__name__] = make
    return make


def variants(releases=(1, 2), **settings):
    """A program for each keyword, whose value is the function's own keywords."""

    def register(make):
        for label, keywords in settings.items():
            program(partial(make, **keywords), releases, f"{make.__name__}_{label}")

    return register


class Inputs:
    """Declares a program's inputs, and draws their values for each run."""

    def __init__(self):
        self.values, self.random = {}, np.random.RandomState(0)

    def floats(self, *shape):
        return np.round(self.random.uniform(-1, 1, shape), 2).astype("float32")

    def given(self, arrays, lods=None, is_fixed=False):
        lods = lods or [[] for _ in arrays]
        shape = [dims[0] if len(set(dims)) == 1 else -1 for dims in zip(*(array.shape for array in arrays))]
        name, depth = f"x{len(self.values)}", len(lods[0])
        self.values[name] = list(zip(arrays, lods))
        data = base.data if RELEASE == 1 else paddle.static.data
        var = data(name, [-1, *shape[1:]], arrays[0].dtype.name, lod_level=depth)
        var.desc.set_shape(shape if is_fixed else [-1, *shape[1:]])
        var.stop_gradient = arrays[0].dtype.kind != "f"
        return var

    def rows(self, lods, *row):
        return self.given([self.floats(lod[-1][-1], *row) for lod in lods], lods)

    def tokens(self, lods, count, dtype="int64"):
        return self.given([self.random.randint(0, count, (lod[-1][-1], 1)).astype(dtype) for lod in lods], lods)

    def one_each(self, lods, *row):
        """A row for each sequence of the first level."""
        return self.given([self.floats(len(lod[0]) - 1, *row) for lod in lods])

    def dense(self, *shape):
        return self.given([self.floats(*shape), self.floats(*shape)], is_fixed=True)

    def ints(self, *values, dtype="int64"):
        return self.given([np.array(each, dtype) for each in values])

    def runs(self):
        return [dict(zip(self.values, run)) for run in zip(*self.values.values())]


def weight(*shape):
    create = layers.create_parameter if RELEASE == 1 else paddle.create_parameter
    return create(list(shape), "float32")


def op(op_type, inputs, outputs="Out", scratch="", dtype="float32", **attrs):
    """The variables in the slots `outputs` of a new op."""
    block = base.default_main_program().current_block()
    made = {
        slot: block.create_var(name=base.unique_name.generate(op_type), dtype=dtype)
        for slot in f"{outputs} {scratch}".split()
    }
    given = {slot: value for slot, value in inputs.items() if value is not None}
    block.append_op(type=op_type, inputs=given, outputs=made, attrs=attrs)
    return [made[slot] for slot in outputs.split()]


def with_gradients(outputs):
    """The outputs, and the gradients of every weight and input for a loss that is made from the first."""
    (loss,) = op("mean", {"X": op("sin", {"X": outputs[0]})})
    base.backward.append_backward(loss)
    block = base.default_main_program().global_block()
    sources = [var for var in block.vars.values() if var.persistable or var.is_data]
    return [*outputs, *(block.var(f"{var.name}@GRAD") for var in sources if block.has_var(f"{var.name}@GRAD"))]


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


# Whole models, as Paddle 1.x's model repositories write them.


def model(make):
    return program(make, releases=[1])


def trained(loss):
    base.optimizer.SGD(0.5).minimize(loss)
    return [loss, *base.default_main_program().all_parameters()]


def tagger_scores(words):
    features = layers.embedding(words, [9, 4])
    for _ in range(2):
        halves = [layers.dynamic_gru(layers.fc(features, 9), 3, is_reverse=reverse) for reverse in (False, True)]
        features = layers.concat(halves, axis=1)
    return layers.fc(features, 5)


@model
def lexical_analysis(x):
    scores = tagger_scores(x.tokens(WITH_EMPTY, 9))
    layers.create_parameter([7, 5], "float32", name="crfw")
    return [layers.crf_decoding(scores, base.ParamAttr(name="crfw"))]


@model
def lexical_analysis_training(x):
    scores = tagger_scores(x.tokens(FLAT, 9))
    return trained(layers.mean(layers.linear_chain_crf(scores, x.tokens(FLAT, 5), base.ParamAttr(name="crfw"))))


@model
def sentiment(x):
    embedded = layers.embedding(x.tokens(WITH_EMPTY, 9), [9, 4], padding_idx=0)
    convolved = base.nets.sequence_conv_pool(embedded, 3, 3, act="tanh", pool_type="max")
    forward, backward = (layers.dynamic_lstm(layers.fc(embedded, 8), 8, is_reverse=each)[0] for each in (False, True))
    ends = [layers.sequence_last_step(layers.tanh(forward)), layers.sequence_first_step(backward)]
    return [
        layers.fc([convolved, layers.concat(ends, axis=1), layers.sequence_pool(embedded, "sum")], 2, act="softmax")
    ]


@model
def click_through(x):
    shows = x.one_each(WITH_EMPTY, 2)
    slots = [layers.square(layers.embedding(x.tokens(WITH_EMPTY, 9), [9, 5], is_sparse=True)) for _ in range(2)]
    features = [layers.continuous_value_model(layers.sequence_pool(each, "sum"), shows) for each in slots]
    return [layers.fc(layers.concat([*features, x.one_each(WITH_EMPTY, 3)], axis=1), 1, act="sigmoid")]


@model
def text_recognition(x):
    images = x.given([x.floats(2, 1, 4, 6), x.floats(3, 1, 4, 9)])
    columns = layers.im2sequence(layers.conv2d(images, 2, 3, padding=1, act="relu"), filter_size=[4, 1])
    halves = [
        layers.dynamic_lstm(layers.fc(columns, 12), 12, is_reverse=each, use_peepholes=False)[0]
        for each in (False, True)
    ]
    scores = layers.scale(layers.fc(halves, 4), 5.0)
    return [layers.ctc_greedy_decoder(scores, blank=3), layers.softmax(scores)]


def attending_decoder(x):
    source, target = x.rows(FLAT, 3), x.rows([[[0, 2, 6, 7]], [[0, 3]]], 2)
    boot = layers.fc(layers.sequence_last_step(source), 3, act="tanh")
    rnn = layers.DynamicRNN()
    with rnn.block():
        word, encoded, state = rnn.step_input(target), rnn.static_input(source), rnn.memory(boot, need_reorder=True)
        total = rnn.memory(shape=[3], value=0.25)
        energies = layers.fc(layers.tanh(encoded + layers.sequence_expand(state, encoded)), 1)
        weights = layers.reshape(layers.sequence_softmax(energies), [-1])
        context = layers.sequence_pool(layers.elementwise_mul(encoded, weights, axis=0), "sum")
        new = layers.gru_unit(layers.fc([context, word], 9), state, 9)[0]
        rnn.update_memory(state, new)
        rnn.update_memory(total, total + new)
        rnn.output(new * total)
    return rnn()


@model
def dynamic_rnn(x):
    return [attending_decoder(x)]


@model
def dynamic_rnn_training(x):
    return trained(layers.mean(layers.square(attending_decoder(x))))


def paragraphs(x):
    outer = layers.DynamicRNN()
    with outer.block():
        sentence, summary = outer.step_input(x), outer.memory(shape=[2])
        inner = layers.DynamicRNN()
        with inner.block():
            word, state = inner.step_input(sentence), inner.memory(shape=[2])
            new = layers.fc([word, state], 2, act="tanh")
            inner.update_memory(state, new)
            inner.output(new)
        words = inner()
        merged = layers.fc([layers.sequence_last_step(words), summary], 2, act="tanh")
        outer.update_memory(summary, merged)
        outer.output(merged, words)
    return outer()


@model
def nested_rnn(x):
    return paragraphs(x.rows(NESTED_FULL, 3))


@variants(releases=[1], forward={"reverse": False}, backward={"reverse": True})
def static_rnn(x, reverse):
    steps, first = x.given([x.floats(4, 2, 3), x.floats(1, 2, 3)]), x.dense(2, 3)
    rnn = layers.StaticRNN()
    with rnn.step():
        word, state = rnn.step_input(steps), rnn.memory(first)
        new = layers.fc([word, state], 3, act="tanh")
        rnn.update_memory(state, new)
        rnn.output(new, word + state)
    rnn()[0].op._set_attr("reverse", reverse)
    return rnn()


@variants(releases=[1], rows={"lods": None}, sequences={"lods": FLAT})
def if_else(x, lods):
    rows = x.rows(lods, 2) if lods else x.one_each(FLAT, 2)
    branch = layers.IfElse(x.ints([[True], [False], [True]], [[False]], dtype="bool"))
    with branch.true_block():
        branch.output(layers.scale(branch.input(rows), 2.0))
    with branch.false_block():
        branch.output(layers.scale(branch.input(rows), -1.0))
    return branch()


@variants(releases=[1], cut_short={"steps": 3}, ended={"steps": 12})
def translation(x, steps):
    context = layers.fc(layers.sequence_pool(x.rows(FLAT, 3), "sum"), 4, act="tanh")
    lods = [[[0, 1, 2, 3]] * 2, [[0, 1]] * 2]
    first = x.given([np.ones((3, 1), "int64"), np.ones((1, 1), "int64")], lods)
    zeros = x.given([np.zeros((3, 1), "float32"), np.zeros((1, 1), "float32")], lods)
    step, limit = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", steps)
    states, ids, scores = (layers.array_write(each, step) for each in (context, first, zeros))
    going = layers.less_than(step, limit)
    with layers.While(going).block():
        last_ids, last_scores = layers.array_read(ids, step), layers.array_read(scores, step)
        state = layers.sequence_expand(layers.array_read(states, step), last_scores)
        state = layers.fc([state, layers.embedding(last_ids, [5, 3])], 4, act="tanh")
        best, candidates = layers.topk(layers.fc(layers.lod_reset(state, last_scores), 5, act="softmax"), 3)
        totals = layers.elementwise_add(layers.log(best), layers.reshape(last_scores, [-1]), axis=0)
        chosen = layers.beam_search(last_ids, last_scores, candidates, totals, 2, end_id=0)
        layers.increment(step)
        for value, array in zip((state, *chosen), (states, ids, scores)):
            layers.array_write(value, step, array)
        layers.logical_and(layers.less_than(step, limit), layers.logical_not(layers.is_empty(chosen[0])), out=going)
    return layers.beam_search_decode(ids, scores, 2, end_id=0)


@model
def transformer_decoding(x):
    """Its caches follow the beam by `gather`, and their batch is taken from the LoD."""
    lods = [[[0, 1, 2]] * 2] * 2
    first = x.given([np.ones((2, 1), "int64")] * 2, lods)
    zeros = x.given([np.zeros((2, 1), "float32")] * 2, lods)
    cache, parents = layers.assign(x.dense(2, 1, 3)), layers.assign(np.int32([0, 1]))
    step, limit = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", 4)
    ids, scores = layers.array_write(first, step), layers.array_write(zeros, step)
    going = layers.less_than(step, limit)
    with layers.While(going).block():
        last_ids, last_scores = layers.array_read(ids, step), layers.array_read(scores, step)
        embedded = layers.reshape(layers.embedding(last_ids, [6, 3]), [-1, 1, 3])
        kept = layers.gather(cache, parents)
        layers.assign(layers.concat([kept, embedded], axis=1), cache)
        bias = layers.fill_constant_batch_size_like(kept, [-1, 1], "float32", 0.5)
        best, candidates = layers.topk(layers.fc(layers.reduce_sum(cache, 1) + bias, 6, act="softmax"), 2)
        totals = layers.lod_reset(layers.elementwise_add(layers.log(best), last_scores, axis=0), last_ids)
        *chosen, origins = layers.beam_search(last_ids, last_scores, candidates, totals, 2, 0, return_parent_idx=True)
        layers.increment(step)
        layers.array_write(chosen[0], step, ids)
        layers.array_write(chosen[1], step, scores)
        layers.assign(origins, parents)
        layers.logical_and(layers.less_than(step, limit), layers.logical_not(layers.is_empty(chosen[0])), out=going)
    return layers.beam_search_decode(ids, scores, 2, end_id=0)


@model
def lod_through_branches(x):
    rows, flag = x.rows(FLAT, 2), x.ints([True], [False], dtype="bool")
    chosen = layers.cond(flag, lambda: layers.sequence_concat([rows, rows]), lambda: layers.sequence_reverse(rows))
    step, limit = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", 2)
    going, grown = layers.less_than(step, limit), layers.assign(rows)
    with layers.While(going).block():
        layers.assign(layers.sequence_concat([grown, rows]), grown)
        layers.less_than(layers.increment(step), limit, cond=going)
    return [chosen, grown, layers.sequence_pool(grown, "sum")]


def proposals(features, info, size, stride):
    anchors, variances = layers.anchor_generator(features, [size], [0.5, 2.0], [1.0] * 4, [stride, stride])
    scores, deltas = layers.conv2d(features, 2, 1, act="sigmoid"), layers.scale(layers.conv2d(features, 8, 1), 0.2)
    return layers.generate_proposals(scores, deltas, info, anchors, variances, 12, 5, nms_thresh=0.7, min_size=0.0)[:2]


@variants(releases=[1], plain={"pyramid": False}, pyramid={"pyramid": True})
def faster_rcnn(x, pyramid):
    features = x.given([x.floats(2, 2, 4, 4), x.floats(1, 2, 4, 4)])
    info = x.ints([[32, 32, 1.0], [28, 30, 2.0]], [[32, 30, 0.5]], dtype="float32")
    regions, scores = proposals(features, info, 12.0, 8.0)
    if pyramid:
        coarse = layers.pool2d(features, 2, pool_stride=2)
        large, large_scores = proposals(coarse, info, 24.0, 16.0)
        regions = layers.collect_fpn_proposals([regions, large], [scores, large_scores], 2, 3, 14)
        levels, restore = layers.distribute_fpn_proposals(regions, 2, 3, 3, 14)
        parts = [
            layers.roi_align(*each, 2, 2, scale) for *each, scale in zip((features, coarse), levels, (1 / 8, 1 / 16))
        ]
        pooled = layers.lod_reset(layers.gather(layers.concat(parts), restore), regions)
    else:
        pooled = layers.roi_pool(features, regions, 2, 2, 1 / 8)
    scale = layers.sequence_expand(layers.slice(info, [1], [2], [3]), regions)
    deltas = layers.reshape(layers.fc(pooled, 12), [-1, 3, 4])
    boxes = layers.box_coder(regions / scale, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size", False, axis=1)
    classes = layers.fc(pooled, 3, act="softmax")
    return [layers.multiclass_nms(layers.box_clip(boxes, info), classes, 0.2, -1, 6, 0.5, normalized=False), regions]


# Gradients of loops. The number of trips is an input, and the second run makes fewer.
# Those of Paddle 1.8 are right only for loops that keep their state in arrays.

if RELEASE == 1:
    while_loop, cond, tanh, matmul = layers.while_loop, layers.cond, layers.tanh, layers.matmul
    array_write, array_read, increment = layers.array_write, layers.array_read, layers.increment
else:
    while_loop, cond, tanh = paddle.static.nn.while_loop, paddle.static.nn.cond, paddle.tanh
    matmul, increment = paddle.matmul, paddle.increment
    array_write, array_read = paddle.tensor.array_write, paddle.tensor.array_read


def zero():
    counter = (layers.zeros if RELEASE == 1 else paddle.zeros)([1], "int64")
    counter.stop_gradient = True
    return counter


def counted(trips, body, *values):
    """The values after `trips` calls of `body(step, *values)`."""

    def trip(step, *values):
        following = body(step, *values)
        return [step + 1, *following]

    return while_loop(lambda step, *_: step < trips, trip, [zero(), *values])[1:]


def trips_in(x, *counts):
    return x.given([np.array([count]) for count in counts], is_fixed=True)


@program(releases=[2])
def loop_over_a_tensor(x):
    w = weight(3, 3)
    return with_gradients(counted(trips_in(x, 3, 1), lambda _, state: [tanh(matmul(state, w))], x.dense(2, 3) * 1.0))


@program(releases=[2])
def loop_over_two_tensors(x):
    w, first, second = weight(3, 3), x.dense(2, 3) * 1.0, x.dense(2, 3) * 2.0
    results = counted(trips_in(x, 3, 2), lambda _, a, b: [tanh(matmul(a, w) + b), a * b], first, second)
    return with_gradients([results[0] * results[1]])


@program(releases=[2])
def loop_with_an_unused_result(x):
    w, first, second = weight(3, 3), x.dense(2, 3) * 1.0, x.dense(2, 3) * 2.0
    results = counted(trips_in(x, 3, 2), lambda _, a, b: [tanh(matmul(a, w)), a + b], first, second)
    return with_gradients([results[1]])


@program
def loop_over_an_array(x):
    w, step, trips = weight(3, 3), zero(), trips_in(x, 3, 1)
    states = array_write(x.dense(2, 3), step)
    states.stop_gradient = False

    def trip(step, states):
        state = tanh(matmul(array_read(states, step), w))
        increment(step)
        return [step, array_write(state, step, states)]

    step, states = while_loop(lambda step, _: step < trips, trip, [step, states])
    return with_gradients([array_read(states, step)])


@program(releases=[2])
def loop_that_reads_its_step(x):
    w, inputs = weight(3, 3), x.dense(4, 3)

    def body(step, state):
        return [tanh(matmul(state + paddle.gather(inputs, step), w))]

    return with_gradients(counted(trips_in(x, 4, 2), body, x.dense(1, 3) * 1.0))


@program(releases=[2])
def loop_with_a_branch(x):
    w, v = weight(3, 3), weight(3)

    def body(step, state):
        return [cond(step % 2 == 0, lambda: tanh(matmul(state, w)), lambda: paddle.sin(state * v))]

    return with_gradients(counted(trips_in(x, 4, 3), body, x.dense(2, 3) * 1.0))


@program(releases=[2])
def loop_in_a_loop(x):
    w, v = weight(3, 3), weight(3)

    def body(step, state):
        (inner,) = counted(step + 1, lambda _, state: [tanh(matmul(state, w))], state * v)
        return [inner + state]

    return with_gradients(counted(trips_in(x, 3, 2), body, x.dense(2, 3) * 1.0))


@program(releases=[2])
def loop_in_a_branch(x):
    w, state, trips = weight(3, 3), x.dense(2, 3) * 1.0, trips_in(x, 3, 1)

    def looped():
        return counted(trips, lambda _, state: [tanh(matmul(state, w))], state * 2.0)[0]

    return with_gradients([cond(trips > 1, looped, lambda: matmul(state, w))])


@program(releases=[2])
def loop_with_a_stopped_gradient(x):
    w = weight(3, 3)

    def body(_, state):
        gate = paddle.cos(state)
        gate.stop_gradient = True
        return [tanh(matmul(state, w)) * gate]

    return with_gradients(counted(trips_in(x, 3, 2), body, x.dense(2, 3) * 1.0))


@program(releases=[2])
def loop_that_stacks(x):
    w, state = weight(3, 3), x.dense(2, 3) * 1.0
    history = paddle.tensor.create_array("float32")
    history.stop_gradient = False

    def body(step, state):
        state = tanh(matmul(state, w))
        array_write(state, step, history)
        return [state]

    counted(trips_in(x, 3, 2), body, state)
    return with_gradients([paddle.tensor.manipulation.tensor_array_to_tensor(history, 0, use_stack=True)[0]])


@program(releases=[2])
def loop_converted_with_a_list(x):
    """As dygraph-to-static writes a Python loop."""
    w, inputs, state = weight(3, 3), x.given([x.floats(4, 3), x.floats(2, 3)]), x.dense(3) * 1.0

    @paddle.jit.dy2static.program_translator.convert_to_static
    def recurrence(inputs, state, w):
        outputs = []
        for step in range(paddle.shape(inputs)[0]):
            state = paddle.tanh(paddle.matmul(state, w) + inputs[step])
            outputs.append(state)
        return paddle.concat(outputs) * state.sum()

    return with_gradients([recurrence(inputs, state, w)])


@program(releases=[2])
def loop_converted(x):
    w, inputs, state = weight(3, 3), x.given([x.floats(4, 3), x.floats(2, 3)]), x.dense(3) * 1.0

    @paddle.jit.dy2static.program_translator.convert_to_static
    def recurrence(inputs, state, w):
        total = paddle.zeros([3])
        total.stop_gradient = False
        for step in range(paddle.shape(inputs)[0]):
            state = paddle.tanh(paddle.matmul(state, w) + inputs[step])
            total = total + state * state
        return total + state

    return with_gradients([recurrence(inputs, state, w)])
