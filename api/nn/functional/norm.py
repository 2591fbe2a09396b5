"""Normalisation."""

from __future__ import annotations

from typing import Any

from newir.dygraph import Tensor, apply, expect_shape, no_grad, ops, rebind
from newir.tensor.arguments import Ints, Name, axis_list, choice, int_list, refuse

__all__ = [
    "batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize", "rms_norm",
]  # fmt: skip


def layout_of(data_format: str) -> str:
    """These ops spell the layouts of every rank as those of images."""
    choice("data_format", data_format, ["NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"])
    return "NCHW" if data_format[1] == "C" else "NHWC"


def batch_norm(
    x: Tensor, running_mean: Tensor, running_var: Tensor, weight: Tensor | None = None, bias: Tensor | None = None,
    training: bool = False, momentum: float = 0.9, epsilon: float = 1e-5, data_format: str = "NCHW",
    use_global_stats: bool | None = None, name: Name = None,
) -> Any:  # fmt: skip
    """With the batch's statistics, it updates the running ones in place. `use_global_stats` outranks `training`."""
    is_stored = not training if use_global_stats is None else use_global_stats
    attrs = {"is_test": is_stored, "momentum": momentum, "epsilon": epsilon, "data_format": layout_of(data_format)}
    out, mean, variance, _, _ = apply("pd.batch_norm", x, running_mean, running_var, weight, bias, **attrs)
    if not is_stored:
        with no_grad():
            rebind(running_mean, mean)
            rebind(running_var, variance)
    return out


def layer_norm(
    x: Tensor, normalized_shape: Any, weight: Tensor | None = None, bias: Tensor | None = None, epsilon: float = 1e-5,
    name: Name = None,
) -> Tensor:  # fmt: skip
    sizes = int_list(normalized_shape)
    known = {axis: size for axis, size in enumerate(sizes, -len(sizes)) if not isinstance(size, Tensor)}
    expect_shape(x, f"the shape of layer_norm's input must end in {sizes}", sizes=known)
    vectors = [each if each is None or each.ndim == 1 else ops.reshape(each, [-1]) for each in (weight, bias)]
    return ops.layer_norm(x, *vectors, epsilon=epsilon, begin_norm_axis=x.ndim - len(sizes))[0]


def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float = 1e-5, name: Name = None
) -> Any:
    """As in Paddle 3, it gives the result and the inverse of the root mean square."""
    return apply("pd.rms_norm", input, weight, normalized_shape=axis_list(normalized_shape), epsilon=eps)


def group_norm(
    x: Tensor, num_groups: int, epsilon: float = 1e-5, weight: Tensor | None = None, bias: Tensor | None = None,
    data_format: str = "NCHW", name: Name = None,
) -> Tensor:  # fmt: skip
    return ops.group_norm(x, weight, bias, epsilon=epsilon, groups=num_groups, data_format=layout_of(data_format))[0]


def instance_norm(
    x: Tensor, running_mean: Any = None, running_var: Any = None, weight: Tensor | None = None,
    bias: Tensor | None = None, use_input_stats: bool = True, momentum: float = 0.9, eps: float = 1e-5,
    data_format: str = "NCHW", name: Name = None,
) -> Tensor:  # fmt: skip
    """As in Paddle, there are no running statistics."""
    refuse(
        not use_input_stats or layout_of(data_format) != "NCHW",
        "instance_norm with the channels last or stored statistics",
    )
    return ops.instance_norm(x, weight, bias, epsilon=eps)[0]


def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, data_format: str = "NCHW",
    name: Name = None,
) -> Tensor:  # fmt: skip
    axis = 1 if layout_of(data_format) == "NCHW" else x.ndim - 1
    paddings = [0, 0] * axis + [size // 2, (size - 1) // 2] + [0, 0] * (x.ndim - axis - 1)
    squares = ops.pad(ops.square(x), 0.0, paddings=paddings)
    near = ops.add_n([ops.slice(squares, [at], [at + x.shape[axis]], axes=[axis]) for at in range(size)])
    return x / (near * (alpha / size) + k) ** beta


def normalize(x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, name: Name = None) -> Tensor:
    return x / ops.maximum(ops.p_norm(x, porder=p, axis=axis, epsilon=epsilon, keepdim=True), epsilon)
