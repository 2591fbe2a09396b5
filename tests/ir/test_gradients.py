"""Every op's gradient, on each of its samples, against finite differences in float64."""

from contextlib import suppress

import numpy as np
import pytest

from newir.ir.autodiff.reverse import gradients
from newir.ir.builder import Builder
from newir.ir.core import Program
from newir.ir.samples import Random
from newir.ir.schema import OPS
from newir.ir.types import F64, ListType, TensorType, compatible
from newir.support.errors import GradientError
from newir.support.randomness import seed
from tests.programs import assert_same, run_ir

STEP = 1e-6
#: The floating-point operands that are given no gradient, as in Paddle.
UNTRAINED = {
    "pd.batch_norm": {"mean", "variance"},
    "pd.bce_loss": {"label"},
    "pd.cross_entropy": {"label"},
    "pd.cross_entropy_with_softmax": {"label"},
    "pd.gammaincc": {"x"},
    "pd.kldiv_loss": {"label"},
    "pd.label_smooth": {"prior_dist"},
    "pd.nll_loss": {"weight"},
    "pd.psroi_pool": {"boxes"},
    "pd.roi_align": {"boxes"},
    "pd.roi_pool": {"boxes"},
    "pd.sigmoid_cross_entropy_with_logits": {"label", "pos_weight"},
    "pd.spectral_norm": {"u", "v"},
}
#: The ops from floats to floats that are constant, or that nothing trains through.
WITHOUT_GRADIENT = """
    lod.beam_search lod.im2sequence lod.linear_chain_crf_grad lod.match_matrix_tensor lod.merge lod.reorder
    lod.running lod.sequence_pool_grad lod.sequence_topk_avg_pooling lod.split lod.var_conv_2d pd.arange
    pd.bernoulli pd.bincount pd.box_clip pd.box_coder pd.box_decoder_and_assign pd.ceil pd.collect_fpn_proposals
    pd.deformable_conv_grad pd.deformable_psroi_pooling pd.dirichlet pd.distribute_fpn_proposals pd.exponential
    pd.floor pd.floor_divide pd.full_like pd.generate_proposals pd.grid_sample_grad pd.interp_grad pd.iou_similarity
    pd.lstsq pd.lu pd.matrix_nms pd.merge_neighbours pd.multiclass_nms3 pd.poisson pd.polygon_box_transform
    pd.pool_grad pd.recurrence_grad pd.retinanet_detection_output pd.rint pd.roi_grad pd.round pd.rows_or_marker
    pd.sign pd.similarity_focus lod.attention_lstm
    pd.spp_grad pd.standard_gamma pd.trunc pd.viterbi_decode pd.xshape pd.yolo_box
""".split()  # noqa: SIM905
#: Samples in which the factors are not unique, or one is missing.
REFUSED = ("pd.qr-2", "pd.qr-3", "pd.svd-2")


def is_float(item):
    return any(map(is_float, item)) if isinstance(item, list) else isinstance(item, Random) and item.dtype.kind == "f"


def forward(name, sample, *, sized):
    """The program so far, its feed, and its floating-point inputs and results."""
    program, feed, rng = Program(), {}, np.random.default_rng(0)
    b = Builder(program.block)

    def operand(item):
        if isinstance(item, list) and any(isinstance(each, Random) for each in item):
            return [operand(each) for each in item]
        if isinstance(item, np.ndarray) and item.dtype.kind == "f":
            return item.astype(F64)
        if not isinstance(item, Random):
            return item
        values = np.asarray(rng.uniform(item.low, item.high, item.shape))
        if item.dtype.kind != "f":
            values = values > 0 if item.dtype.kind == "b" else np.floor(values)
            values = np.asarray(np.abs(values) if item.dtype.kind == "u" else values).astype(item.dtype)
        feed[key := f"x{len(feed)}"] = values
        return b.data(name=key, dtype=values.dtype, shape=item.shape if sized else [-1] * len(item.shape))

    operands = list(map(operand, sample.operands))
    found = b.call(name, *operands, **sample.attrs)
    held = [value for slot, value in zip(OPS[name].operands, operands) if slot.name in UNTRAINED.get(name, ())]
    results = list(found) if isinstance(found, tuple) else [found]
    if name not in WITHOUT_GRADIENT and (derivative := OPS[name].derivative):
        takes = derivative.rule.__code__.co_varnames  # results whose gradient it does not take are statistics
        results = [value for value, result in zip(results, derivative.results) if f"d{result}" in takes] or results
    results = [each for value in results for each in (b.elements(value) if type(value.type) is ListType else [value])]
    results = [value for value in results if isinstance(value.type, TensorType) and value.type.dtype == F64]
    sources = [op.result for op in program.input_ops if op.result.type.kind == "f" and op.result not in held]
    return program, feed, sources, results


def run(program, feed, **options):
    seed(0)
    return run_ir(program, feed, **options)


def fetch(program, values):
    for col, value in enumerate(values):
        Builder(program.block).fetch(value, name=f"y{col}", col=col)


#: Each sample from floats to floats. They are chosen by their types alone, so an op that loses its rule stays here.
SAMPLES = {
    f"{name}-{index}": (name, sample)
    for name, definition in sorted(OPS.items())
    for index, sample in enumerate(definition.samples)
    if is_float(list(sample.operands)) and forward(name, sample, sized=True)[3]
    if "quantize_dequantize" not in name  # a straight-through estimate is no derivative
    if name != "pd.select_input"  # its gradient is a branch, which test_autodiff.py covers
}
DIFFERENTIABLE = [key for key, (name, _) in SAMPLES.items() if name not in WITHOUT_GRADIENT and key not in REFUSED]


@pytest.mark.parametrize("key", [key for key in SAMPLES if key not in DIFFERENTIABLE])
def test_what_is_listed_as_having_no_gradient_has_none(key):
    program, _, sources, results = forward(*SAMPLES[key], sized=True)
    b = Builder(program.block)
    with suppress(GradientError):
        assert not any(gradients(b, {result: b.full_like(result, 1) for result in results}, sources))


@pytest.mark.parametrize("key", DIFFERENTIABLE)
def test_gradient(key):
    name, sample = SAMPLES[key]
    primal, feed, _, results = forward(name, sample, sized=True)
    fetch(primal, results)
    rng = np.random.default_rng(1)
    weights = {f"w{i}": np.asarray(rng.normal(size=y.shape)) for i, y in enumerate(run(primal, feed, enabled=False))}

    def loss(key, step):
        outputs = run(primal, feed | {key: np.asarray(feed[key] + step)}, enabled=False)
        return sum((y * weight).sum() for y, weight in zip(outputs, weights.values()))

    def backward(sized, **options):
        program, _, sources, results = forward(name, sample, sized=sized)
        b = Builder(program.block)
        seeds = {
            result: b.data(name=key, dtype=F64, shape=weight.shape if sized else [-1] * weight.ndim)
            for result, (key, weight) in zip(results, weights.items())
        }
        found = gradients(b, seeds, sources)
        found = [each or b.full_like(source, 0) for each, source in zip(found, sources)]
        assert all(compatible(each.type, source.type) for each, source in zip(found, sources))
        fetch(program, found)
        return dict(zip((each.owner.attrs["name"] for each in sources), run(program, feed | weights, **options)))

    got = backward(True, enabled=False)
    for key, gradient in got.items():
        assert (gradient.dtype, gradient.shape) == (F64, feed[key].shape)
        direction = rng.normal(size=gradient.shape)
        slope = (loss(key, STEP * direction) - loss(key, -STEP * direction)) / (2 * STEP)
        np.testing.assert_allclose((gradient * direction).sum(), slope, rtol=1e-5, atol=1e-6, err_msg=key)
    if name != "pd.unbind":  # its size says how many results it has
        assert_same(list(backward(False, backend="reference").values()), list(got.values()))
