"""Stands in for `paddle.jit`: convert eager code to programs, and save and load those."""

from newir.jit import library, open_sizes  # noqa: F401  (they only register)
from newir.jit.function import (
    StaticFunction,
    enable_to_static,
    ignore_module,
    not_to_static,
    set_dynamic_shape,
    to_static,
)
from newir.jit.loading import TranslatedLayer, load
from newir.jit.paddle_bridge import from_paddle
from newir.jit.saving import save
from newir.support.errors import ConversionError

__all__ = [
    "ConversionError",
    "StaticFunction",
    "TranslatedLayer",
    "enable_to_static",
    "from_paddle",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "set_dynamic_shape",
    "to_static",
]
