"""What a predictor is made from."""

from __future__ import annotations

import enum
import operator
import os
from collections.abc import Callable
from typing import Any, TypeAlias

from newir.support.errors import OptionError
from newir.translator.opening import File

PathLike: TypeAlias = str | os.PathLike[str]


class PrecisionType(enum.IntEnum):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


_GPU_PRECISIONS = {PrecisionType.Half: "float16", PrecisionType.Bfloat16: "bfloat16"}


class PlaceType(enum.IntEnum):
    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


def _accepted(self: object, *args: Any, **kwargs: Any) -> None:
    """Tunes Paddle's internals, and has no effect here."""


def _switch(name: str, fixed: bool | None = None) -> Callable[..., None]:
    def switch(self: Config, x: bool = True) -> None:
        """Tunes Paddle's internals. It can be read back, and has no other effect here."""
        self._switches = self._switches | {name: bool(x) if fixed is None else fixed}

    return switch


def _state(name: str, default: bool = False) -> Callable[..., bool]:
    return lambda self: bool(self._switches.get(name, default))


def _other_device(name: str) -> Callable[..., None]:
    def enable(self: Config, *args: Any, **kwargs: Any) -> None:
        self._device = name

    return enable


class PassBuilder:
    """Paddle's list of passes, which is empty here."""

    append_pass = append_analysis_pass = delete_pass = insert_pass = set_passes = turn_on_debug = _accepted

    def all_passes(self) -> list[str]:
        return []

    analysis_passes = all_passes

    def debug_string(self) -> str:
        return ""


class Config:
    """`Config(graph, params)`, `Config(folder)`, `Config(folder, prefix)`, or `Config(other)` for a copy."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, model: PathLike | Config | None = None, params: PathLike | None = None) -> None:
        self._folder = self._graph = self._params = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._device, self._gpu_id, self._pool_mb, self._threads = "cpu", 0, 100, 1
        self.precision = self._gpu_precision = "float32"
        self._switches: dict[str, bool] = {}
        if isinstance(model, Config):
            vars(self).update(vars(model))
        elif model is not None:
            self.set_model(model, params)

    def set_model(self, model: PathLike, params: PathLike | None = None) -> None:
        model, self._buffers = os.fspath(model), None
        if params is None:
            self._folder, self._graph, self._params = model, "", ""
        elif os.path.isdir(model):
            self._folder, self._graph, self._params = "", os.path.join(model, params), ""
        else:
            self._folder, self._graph, self._params = "", model, os.fspath(params)

    def set_prog_file(self, path: PathLike) -> None:
        self._graph, self._buffers = os.fspath(path), None

    def set_params_file(self, path: PathLike) -> None:
        self._params = os.fspath(path)

    def set_model_buffer(self, prog_buffer: bytes, prog_size: int, params_buffer: bytes, params_size: int) -> None:
        self._buffers = _contents(prog_buffer, prog_size), _contents(params_buffer, params_size)

    def model_dir(self) -> str:
        return self._folder

    def prog_file(self) -> str:
        return self._graph

    def params_file(self) -> str:
        return self._params

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    @property
    def files(self) -> tuple[File, File | None]:
        """The model and its params, as `load_model` takes them."""
        model, params = self._buffers or (self._graph or self._folder, self._params)
        if not model:
            raise OptionError("the Config names no model; give it one with set_model or set_model_buffer")
        return model, params or None

    @property
    def device(self) -> str:
        return f"gpu:{self._gpu_id}" if self.use_gpu() else self._device

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: PrecisionType = PrecisionType.Float32
    ) -> None:
        self._device, self._pool_mb, self._gpu_id = "gpu", memory_pool_init_size_mb, device_id
        self._gpu_precision = _GPU_PRECISIONS.get(precision_mode, "float32")

    def disable_gpu(self) -> None:
        self._device = "cpu" if self.use_gpu() else self._device

    def use_gpu(self) -> bool:
        return self._device == "gpu"

    def use_xpu(self) -> bool:
        return self._device == "xpu"

    def gpu_device_id(self) -> int:
        return self._gpu_id

    def memory_pool_init_size_mb(self) -> int:
        return self._pool_mb

    def fraction_of_gpu_memory_for_pool(self) -> float:
        """No memory is set aside before it is needed."""
        return 0.0

    def xpu_device_id(self) -> int:
        return 0

    def enable_custom_device(self, device_type: str, *args: Any, **kwargs: Any) -> None:
        self._device = device_type

    enable_xpu, enable_npu, enable_ipu = map(_other_device, ("xpu", "npu", "ipu"))

    def set_cpu_math_library_num_threads(self, cpu_math_library_num_threads: int) -> None:
        self._threads = operator.index(cpu_math_library_num_threads)

    def cpu_math_library_num_threads(self) -> int:
        return self._threads

    def enable_mkldnn_bfloat16(self, *args: Any, **kwargs: Any) -> None:
        """Compile with `precision="bfloat16"`."""
        self.precision = "bfloat16"

    enable_onednn_bfloat16 = enable_mkldnn_bfloat16

    def pass_builder(self) -> PassBuilder:
        return PassBuilder()

    def summary(self) -> str:
        model = "in memory" if self._buffers else self._graph or self._folder
        rows = {"model": model, "params": self._params, "device": self.device, "threads": self._threads}
        return "\n".join(f"{name}: {value}" for name, value in rows.items() if value != "")

    switch_ir_optim, ir_optim = _switch("ir_optim"), _state("ir_optim", True)
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _switch("feed_fetch"), _state("feed_fetch")
    switch_specify_input_names, specify_input_name = _switch("input_names"), _state("input_names")
    enable_new_ir, new_ir_enabled = _switch("new_ir"), _state("new_ir")
    disable_glog_info, glog_info_disabled = _switch("quiet", True), _state("quiet")
    enable_mkldnn = enable_onednn = _switch("onednn", True)
    disable_mkldnn = disable_onednn = _switch("onednn", False)
    mkldnn_enabled = onednn_enabled = _state("onednn")

    # Engines that Paddle hands parts of a model to. None is ever in use.
    tensorrt_engine_enabled = tensorrt_dynamic_shape_enabled = tuned_tensorrt_dynamic_shape = _state("engine")
    lite_engine_enabled = onnxruntime_enabled = openvino_engine_enabled = _state("engine")
    mkldnn_int8_enabled = onednn_int8_enabled = shape_range_info_collected = _state("engine")
    tensorrt_dla_enabled = tensorrt_inspector_enabled = tensorrt_varseqlen_enabled = _state("engine")
    tensorrt_explicit_quantization_enabled = trt_allow_build_at_runtime = use_opencl = _state("engine")

    def tensorrt_precision_mode(self) -> PrecisionType:
        return PrecisionType.Float32

    def tensorrt_optimization_level(self) -> int:
        """Paddle's default."""
        return 3

    def shape_range_info_path(self) -> str:
        """No such file is read or written."""
        return ""

    # Passes, memory and logging.
    delete_pass = enable_custom_passes = set_optimization_level = switch_ir_debug = enable_cinn = _accepted
    enable_memory_optim = enable_new_executor = enable_profile = _accepted
    enable_save_optim_model = set_optim_cache_dir = use_optimized_model = _accepted
    # oneDNN.
    set_mkldnn_cache_capacity = set_mkldnn_op = disable_mkldnn_fc_passes = _accepted
    set_onednn_cache_capacity = set_onednn_op = disable_onednn_fc_passes = _accepted
    # Lower precision. A quantised model runs in int8 without being asked.
    enable_mkldnn_int8 = enable_onednn_int8 = _accepted
    set_bfloat16_op = enable_low_precision_io = _accepted
    exp_disable_mixed_precision_ops = exp_enable_mixed_precision_ops = _accepted
    # Other engines, and the settings of other devices.
    enable_tensorrt_engine = enable_tensorrt_memory_optim = enable_tensorrt_varseqlen = enable_tensorrt_dla = _accepted
    enable_tensorrt_inspector = enable_tensorrt_explicit_quantization = set_tensorrt_optimization_level = _accepted
    enable_tuned_tensorrt_dynamic_shape = set_trt_dynamic_shape_info = collect_shape_range_info = _accepted
    exp_disable_tensorrt_ops = exp_disable_tensorrt_subgraph = mark_trt_engine_outputs = _accepted
    exp_disable_tensorrt_dynamic_shape_ops = exp_specify_tensorrt_subgraph_precision = _accepted
    enable_onnxruntime = disable_onnxruntime = enable_ort_optimization = _accepted
    enable_lite_engine = enable_openvino_engine = enable_dlnne = enable_opencl = exp_enable_use_cutlass = _accepted
    set_xpu_config = set_xpu_device_id = set_ipu_config = load_ipu_config = set_ipu_custom_info = _accepted


def _contents(buffer: bytes, size: int) -> bytes:
    if isinstance(buffer, str):
        raise OptionError("set_model_buffer takes the contents of the files as bytes, got a str")
    data = buffer if isinstance(buffer, bytes) else memoryview(buffer).tobytes()
    if not 0 <= size <= len(data):
        raise OptionError(f"a buffer of {len(data)} bytes cannot have the size {size}")
    return data[:size]
