"""The parts of `paddle.framework` and `paddle.base` that model code reads, each with its meaning in eager mode."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from newir import CPUPlace, CUDAPlace, get_device
from newir.as_paddle.flags import get_flags, set_flags
from newir.as_paddle.legacy_ops import LayerHelper
from newir.dygraph import Parameter, Tensor, is_tracing, no_grad
from newir.places import Place, as_place
from newir.tensor import ParamAttr, get_default_dtype, in_dynamic_mode, load, save, seed, set_default_dtype
from newir.tensor.dtypes import as_dtype

__all__ = [
    "CPUPlace", "CUDAPlace", "EagerParamBase", "LayerHelper", "ParamAttr", "Parameter", "Variable", "check_dtype",
    "check_type", "check_variable_and_dtype", "convert_dtype", "convert_np_dtype_to_dtype_", "get_default_dtype",
    "get_flags", "in_declarative_mode", "in_dygraph_mode", "in_dynamic_mode", "in_dynamic_or_pir_mode", "in_pir_mode",
    "in_to_static_mode", "load", "no_grad", "save", "seed", "set_default_dtype", "set_flags", "use_pir_api",
]  # fmt: skip

Variable = Tensor
EagerParamBase = Parameter
in_dygraph_mode = in_dynamic_mode
in_declarative_mode = in_to_static_mode = in_pir_mode = is_tracing
convert_np_dtype_to_dtype_ = as_dtype


def in_dynamic_or_pir_mode() -> bool:
    """Whether ops can be called as functions, which in newir they always can."""
    return True


def use_pir_api() -> bool:
    """As in Paddle 3, whose JSON programs newir reads."""
    return True


def enable_static() -> None:
    """Deployment scripts call this before they make a predictor, which needs no mode. `static.data` is refused."""


def disable_signal_handler() -> None:
    """newir installs none."""


def get_cudnn_version() -> None:
    """newir does not use cuDNN."""


def _current_expected_place() -> Place:
    return as_place(get_device())


def convert_dtype(dtype: object) -> str:
    return as_dtype(dtype).name


def check_type(*arguments: object, **keywords: object) -> None:
    """Paddle checks only while it builds a static program. Each op of newir's checks its own operands."""


check_dtype = check_variable_and_dtype = check_type


def scope_of_static_ops(label: object = None) -> AbstractContextManager[None]:
    """Paddle marks the ops that are built inside, with a name, a device or a precision. Eager ops take no mark."""
    return nullcontext()


def _stride_in_no_check_dy2st_diff() -> AbstractContextManager[None]:
    """Paddle suspends a check that newir does not need, since views behave alike when converted."""
    return nullcontext()


_no_check_dy2st_diff = _stride_in_no_check_dy2st_diff


def amp_state() -> None:
    """The settings of mixed precision, which is never on."""
