"""Layers that only remember the arguments of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from newir import tensor
from newir.dygraph import Tensor
from newir.nn import functional as F
from newir.nn.layer import Layer
from newir.tensor.arguments import per_axis
from newir.tensor.attributes import alias
from newir.tensor.spellings import renamed

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "AdaptiveAvgPool1D", "AdaptiveAvgPool2D", "AdaptiveAvgPool3D",
    "AdaptiveMaxPool1D", "AdaptiveMaxPool2D", "AdaptiveMaxPool3D", "AlphaDropout", "AvgPool1D", "AvgPool2D",
    "AvgPool3D", "BCELoss", "BCEWithLogitsLoss", "CTCLoss", "ChannelShuffle", "CosineEmbeddingLoss", "CosineSimilarity",
    "CrossEntropyLoss", "Dropout", "Dropout2D", "Dropout3D", "Flatten", "Fold", "Hardshrink", "Hardsigmoid",
    "Hardswish", "Hardtanh", "HingeEmbeddingLoss", "Identity", "KLDivLoss", "L1Loss", "LeakyReLU", "LocalResponseNorm",
    "LogSigmoid", "LogSoftmax", "MSELoss", "MarginRankingLoss", "MaxPool1D", "MaxPool2D", "MaxPool3D", "MaxUnPool2D",
    "Maxout", "Mish", "MultiLabelSoftMarginLoss", "NLLLoss", "Pad1D", "Pad2D", "Pad3D", "PairwiseDistance",
    "PixelShuffle", "PixelUnshuffle", "RReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Silu", "SmoothL1Loss",
    "SoftMarginLoss", "Softmax", "Softplus", "Softshrink", "Softsign", "Swish", "Tanh", "Tanhshrink", "ThresholdedReLU",
    "TripletMarginLoss", "TripletMarginWithDistanceLoss", "Unflatten", "Unfold", "Upsample", "UpsamplingBilinear2D",
    "UpsamplingNearest2D", "ZeroPad2D",
]  # fmt: skip


#: The layers in which Paddle's name for each setting has a `_` before it.
_PRIVATE = """
    AdaptiveAvgPool2D AdaptiveAvgPool3D AdaptiveMaxPool2D AdaptiveMaxPool3D CELU ChannelShuffle CosineSimilarity ELU
    GELU GLU Hardshrink Hardtanh LeakyReLU LogSoftmax Maxout NLLLoss Pad1D Pad2D Pad3D PixelShuffle PixelUnshuffle RReLU
    SELU Softmax Softplus Softshrink ThresholdedReLU ZeroPad2D
"""


def _paddles_name(layer: str, setting: str) -> str:
    if layer in _PRIVATE.split():
        return "_pad" if setting == "padding" else f"_{setting}"
    if layer.endswith(("Pool2D", "Pool3D")):
        return {"kernel_size": "ksize", "divisor_override": "divisor"}.get(setting, setting)
    return setting


class _Stateless(Layer):
    """Each argument of the constructor is an attribute, which may be changed, also under Paddle's name for it."""

    _function: ClassVar[Callable[..., Any]]
    _settings: ClassVar[tuple[str, ...]]
    __signature__: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            bound = type(self).__signature__.bind(*args, **renamed(kwargs, type(self).__signature__.parameters))
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{type(self).__signature__}: {error}") from None
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            setattr(self, name, value)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return type(self)._function(*inputs, **kwargs, **{name: getattr(self, name) for name in self._settings})

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._settings if name != "training")


def _layer(name: str, function: Callable[..., Any], inputs: int = 1, order: str | None = None, **defaults: Any) -> Any:
    """The constructor takes the function's parameters after its `inputs`, or those that `order` lists."""
    parameters = inspect.signature(function).parameters
    names = list(parameters)[inputs:] if order is None else order.split()
    settings = [each for each in names if each not in ("name", "training")]
    taken = [parameters[each].replace(default=defaults.get(each, parameters[each].default)) for each in settings]
    label = inspect.Parameter("name", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
    in_order = sorted([*taken, label], key=lambda parameter: parameter.kind)
    members = {
        **{each.name: each.default for each in taken if each.kind is each.KEYWORD_ONLY},  # an old pickle lacks these
        "__module__": __name__,
        "__doc__": function.__doc__,
        "__signature__": inspect.Signature([each.replace(annotation=each.empty) for each in in_order]),
        "_function": staticmethod(function),
        "_settings": (*settings, *({"training"} & parameters.keys())),
    }
    if name in _PRIVATE.split():
        members["_name"] = alias("name")
    members |= {_paddles_name(name, each): alias(each) for each in settings if _paddles_name(name, each) != each}
    return type(name, (_Stateless,), members)


def _padding(rank: int, layout: str) -> Callable[..., Tensor]:
    def pad(x: Tensor, padding: Any, mode: str = "constant", value: float = 0.0, data_format: str = layout) -> Tensor:
        return F.pad(x, per_axis(padding, 2 * rank, "padding"), mode, value, data_format)

    return pad


def _nearest(x: Tensor, size: Any = None, scale_factor: Any = None, data_format: str = "NCHW") -> Any:
    return F.interpolate(x, size, scale_factor, data_format=data_format)


def _bilinear(x: Tensor, size: Any = None, scale_factor: Any = None, data_format: str = "NCHW") -> Any:
    return F.interpolate(x, size, scale_factor, "bilinear", align_corners=True, data_format=data_format)


class Identity(Layer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class CTCLoss(Layer):
    def __init__(self, blank: int = 0, reduction: str = "mean") -> None:
        super().__init__()
        self.blank = blank
        self.reduction = reduction

    def forward(
        self, log_probs: Tensor, labels: Tensor, input_lengths: Tensor, label_lengths: Tensor,
        norm_by_times: bool = False,
    ) -> Tensor:  # fmt: skip
        return F.ctc_loss(log_probs, labels, input_lengths, label_lengths, self.blank, self.reduction, norm_by_times)


CELU = _layer("CELU", F.celu)
ELU = _layer("ELU", F.elu)
GELU = _layer("GELU", F.gelu)
GLU = _layer("GLU", F.glu)
Hardshrink = _layer("Hardshrink", F.hardshrink)
Hardsigmoid = _layer("Hardsigmoid", F.hardsigmoid, order="")
Hardswish = _layer("Hardswish", F.hardswish)
Hardtanh = _layer("Hardtanh", F.hardtanh)
LeakyReLU = _layer("LeakyReLU", F.leaky_relu)
LogSigmoid = _layer("LogSigmoid", F.log_sigmoid)
LogSoftmax = _layer("LogSoftmax", F.log_softmax, order="axis")
Maxout = _layer("Maxout", F.maxout)
Mish = _layer("Mish", F.mish)
RReLU = _layer("RReLU", F.rrelu)
ReLU = _layer("ReLU", F.relu)
ReLU6 = _layer("ReLU6", F.relu6)
SELU = _layer("SELU", F.selu)
Sigmoid = _layer("Sigmoid", F.sigmoid)
Silu = SiLU = _layer("Silu", F.silu)
Softmax = _layer("Softmax", F.softmax, order="axis")
Softplus = _layer("Softplus", F.softplus)
Softshrink = _layer("Softshrink", F.softshrink)
Softsign = _layer("Softsign", F.softsign)
Swish = _layer("Swish", F.swish)
Tanh = _layer("Tanh", F.tanh)
Tanhshrink = _layer("Tanhshrink", F.tanhshrink)
ThresholdedReLU = _layer("ThresholdedReLU", F.thresholded_relu)

AlphaDropout = _layer("AlphaDropout", F.alpha_dropout)
Dropout = _layer("Dropout", F.dropout)
Dropout2D = _layer("Dropout2D", F.dropout2d)
Dropout3D = _layer("Dropout3D", F.dropout3d)

AvgPool1D = _layer("AvgPool1D", F.avg_pool1d)
AvgPool2D = _layer("AvgPool2D", F.avg_pool2d)
AvgPool3D = _layer("AvgPool3D", F.avg_pool3d)
MaxPool1D = _layer("MaxPool1D", F.max_pool1d)
MaxPool2D = _layer("MaxPool2D", F.max_pool2d)
MaxPool3D = _layer("MaxPool3D", F.max_pool3d)
MaxUnPool2D = _layer("MaxUnPool2D", F.max_unpool2d, 2)
AdaptiveAvgPool1D = _layer("AdaptiveAvgPool1D", F.adaptive_avg_pool1d)
AdaptiveAvgPool2D = _layer("AdaptiveAvgPool2D", F.adaptive_avg_pool2d)
AdaptiveAvgPool3D = _layer("AdaptiveAvgPool3D", F.adaptive_avg_pool3d)
AdaptiveMaxPool1D = _layer("AdaptiveMaxPool1D", F.adaptive_max_pool1d)
AdaptiveMaxPool2D = _layer("AdaptiveMaxPool2D", F.adaptive_max_pool2d)
AdaptiveMaxPool3D = _layer("AdaptiveMaxPool3D", F.adaptive_max_pool3d)

ChannelShuffle = _layer("ChannelShuffle", F.channel_shuffle)
Flatten = _layer("Flatten", tensor.flatten, start_axis=1)
Fold = _layer("Fold", F.fold, order="output_sizes kernel_sizes dilations paddings strides")
LocalResponseNorm = _layer("LocalResponseNorm", F.local_response_norm)
Pad1D = _layer("Pad1D", _padding(1, "NCL"))
Pad2D = _layer("Pad2D", _padding(2, "NCHW"))
Pad3D = _layer("Pad3D", _padding(3, "NCDHW"))
PixelShuffle = _layer("PixelShuffle", F.pixel_shuffle)
PixelUnshuffle = _layer("PixelUnshuffle", F.pixel_unshuffle)
Unflatten = _layer("Unflatten", tensor.unflatten)
Unfold = _layer("Unfold", F.unfold, order="kernel_sizes dilations paddings strides")
Upsample = _layer("Upsample", F.interpolate)
UpsamplingBilinear2D = _layer("UpsamplingBilinear2D", _bilinear)
UpsamplingNearest2D = _layer("UpsamplingNearest2D", _nearest)
ZeroPad2D = _layer("ZeroPad2D", F.zeropad2d)

BCELoss = _layer("BCELoss", F.binary_cross_entropy, 2)
BCEWithLogitsLoss = _layer("BCEWithLogitsLoss", F.binary_cross_entropy_with_logits, 2)
CosineEmbeddingLoss = _layer("CosineEmbeddingLoss", F.cosine_embedding_loss, 3)
CosineSimilarity = _layer("CosineSimilarity", F.cosine_similarity, 2)
CrossEntropyLoss = _layer("CrossEntropyLoss", F.cross_entropy, 2)
HingeEmbeddingLoss = _layer("HingeEmbeddingLoss", F.hinge_embedding_loss, 2)
KLDivLoss = _layer("KLDivLoss", F.kl_div, 2)
L1Loss = _layer("L1Loss", F.l1_loss, 2)
MSELoss = _layer("MSELoss", F.mse_loss, 2)
MarginRankingLoss = _layer("MarginRankingLoss", F.margin_ranking_loss, 3)
MultiLabelSoftMarginLoss = _layer("MultiLabelSoftMarginLoss", F.multi_label_soft_margin_loss, 2)
NLLLoss = _layer("NLLLoss", F.nll_loss, 2)
PairwiseDistance = _layer("PairwiseDistance", F.pairwise_distance, 2)
SmoothL1Loss = _layer("SmoothL1Loss", F.smooth_l1_loss, 2)
SoftMarginLoss = _layer("SoftMarginLoss", F.soft_margin_loss, 2)
TripletMarginLoss = _layer("TripletMarginLoss", F.triplet_margin_loss, 3)
TripletMarginWithDistanceLoss = _layer("TripletMarginWithDistanceLoss", F.triplet_margin_with_distance_loss, 3)
