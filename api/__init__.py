"""Run PaddlePaddle programs without Paddle."""

import importlib.util
from typing import TYPE_CHECKING, Any

from newir import device
from newir.device import get_device, is_compiled_with_cuda, set_device
from newir.executor.device import Device, DeviceType
from newir.executor.options import CompileOptions
from newir.ir.core import TensorSpec
from newir.places import CPUPlace, CUDAPlace
from newir.support.collector import collector_paused
from newir.support.errors import (
    DeviceError,
    Error,
    FeedError,
    LimitError,
    ModelFileError,
    NonFiniteError,
    OpError,
    OptionError,
    ParseError,
    RunTimeoutError,
    TranslationError,
    UnsupportedError,
    VerifyError,
)
from newir.support.flags import flags_guard, get_flags, set_flags
from newir.support.limits import get_limits, set_limits

if TYPE_CHECKING:
    from newir import extend, inference
    from newir.compiled.model import CompiledModel, load_compiled
    from newir.lod import LoDTensor, create_lod_tensor
    from newir.model import Model, load_model
    from newir.quantizing import quantize

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "CompileOptions",
    "CompiledModel",
    "Device",
    "DeviceError",
    "DeviceType",
    "Error",
    "FeedError",
    "LimitError",
    "LoDTensor",
    "Model",
    "ModelFileError",
    "NonFiniteError",
    "OpError",
    "OptionError",
    "ParseError",
    "RunTimeoutError",
    "TensorSpec",
    "TranslationError",
    "UnsupportedError",
    "VerifyError",
    "create_lod_tensor",
    "device",
    "extend",
    "flags_guard",
    "get_device",
    "get_flags",
    "get_limits",
    "inference",
    "is_compiled_with_cuda",
    "load_compiled",
    "load_model",
    "quantize",
    "set_device",
    "set_flags",
    "set_limits",
]
#: Names that live in a subpackage, beside all those of `newir.tensor`.
_HOMES = {
    "CompiledModel": "compiled.model",
    "load_compiled": "compiled.model",
    "DataParallel": "distributed",
    "LoDTensor": "lod",
    "create_lod_tensor": "lod",
    "Model": "model",
    "load_model": "model",
    "quantize": "quantizing",
    **dict.fromkeys(["Tensor", "enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled"], "tensor"),
}


def __dir__() -> list[str]:
    """With the names that are not yet imported, for completion."""
    import pkgutil

    modules = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    return sorted({*globals(), *__all__, *_HOMES, *modules, *importlib.import_module("newir.tensor").__all__})


def __getattr__(name: str) -> Any:
    """Each part is imported when it is first used."""
    if name == "__version__":
        return importlib.import_module("newir.release").VERSION
    if not name.isidentifier() or name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    with collector_paused():  # declaring the ops makes many objects, none of them garbage
        home = importlib.import_module(f"{__name__}.{_HOMES.get(name, 'tensor')}")
    if name not in home.__all__:
        from newir.absent import missing

        missing(__name__, name, [*__all__, *home.__all__])
    return globals().setdefault(name, getattr(home, name))
