"""`set_flags` and `get_flags`, which also take those of Paddle's flags that tune a part that newir does not have."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from newir.support import flags as newir_flags

#: None of these changes a result. Each has the value that it was last given.
_inert: dict[str, object] = {
    "FLAGS_allocator_strategy": "auto_growth",
    "FLAGS_conv_workspace_size_limit": 512,
    "FLAGS_cudnn_batchnorm_spatial_persistent": False,
    "FLAGS_cudnn_deterministic": False,
    "FLAGS_cudnn_exhaustive_search": False,
    "FLAGS_eager_delete_tensor_gb": 0.0,
    "FLAGS_enable_pir_api": True,
    "FLAGS_fraction_of_gpu_memory_to_use": 0.92,
    "FLAGS_gemm_use_half_precision_compute_type": False,
    "FLAGS_max_inplace_grad_add": 0,
    "FLAGS_use_mkldnn": False,
    "FLAGS_use_onednn": False,
    "FLAGS_use_stride_kernel": True,
}


def set_flags(flags: Mapping[str, object]) -> None:
    newir_flags.set_flags({name: value for name, value in flags.items() if name not in _inert})
    _inert.update({name: value for name, value in flags.items() if name in _inert})


def get_flags(flags: str | Iterable[str]) -> dict[str, object]:
    names = [flags] if isinstance(flags, str) else flags
    return {name: _inert[name] if name in _inert else newir_flags.flag(name) for name in names}
