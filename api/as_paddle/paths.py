"""Where newir has what Paddle keeps under another path. `paddle.X` is `newir.X` with no entry here."""

_FRAMEWORK = ("newir.as_paddle.framework",)

#: For a module of Paddle's, the modules of newir's that hold its names.
MODULES: dict[str, tuple[str, ...]] = {
    "paddle._C_ops": ("newir.as_paddle.c_ops",),
    "paddle._legacy_C_ops": ("newir.as_paddle.legacy_ops",),
    "paddle.base": _FRAMEWORK,
    "paddle.base.core": ("newir.device", "newir.places"),
    "paddle.base.data_feeder": _FRAMEWORK,
    "paddle.base.dygraph": _FRAMEWORK,
    "paddle.base.dygraph.base": _FRAMEWORK,
    "paddle.base.framework": _FRAMEWORK,
    "paddle.base.layer_helper": _FRAMEWORK,
    "paddle.base.param_attr": _FRAMEWORK,
    "paddle.common_ops_import": _FRAMEWORK,
    "paddle.distributed": ("newir.as_paddle.distributed",),
    "paddle.distributed.parallel": ("newir.as_paddle.distributed", "newir.distributed"),
    "paddle.framework": _FRAMEWORK,
    "paddle.framework.io": _FRAMEWORK,
    "paddle.jit.api": ("newir.jit",),
    "paddle.nn.initializer.assign": ("newir.nn.initializer",),
    "paddle.nn.initializer.constant": ("newir.nn.initializer",),
    "paddle.nn.initializer.kaiming": ("newir.nn.initializer",),
    "paddle.nn.initializer.normal": ("newir.nn.initializer",),
    "paddle.nn.initializer.uniform": ("newir.nn.initializer",),
    "paddle.nn.initializer.xavier": ("newir.nn.initializer",),
    "paddle.nn.layer": ("newir.nn",),
    "paddle.nn.layer.activation": ("newir.nn.stateless", "newir.nn.linear"),
    "paddle.nn.layer.common": ("newir.nn.stateless", "newir.nn.linear"),
    "paddle.nn.layer.container": ("newir.nn.container",),
    "paddle.nn.layer.conv": ("newir.nn.conv",),
    "paddle.nn.layer.distance": ("newir.nn.stateless",),
    "paddle.nn.layer.layers": ("newir.nn.layer", *_FRAMEWORK),
    "paddle.nn.layer.loss": ("newir.nn.stateless",),
    "paddle.nn.layer.norm": ("newir.nn.norm", "newir.nn.sync_norm", "newir.nn.stateless"),
    "paddle.nn.layer.pooling": ("newir.nn.stateless",),
    "paddle.nn.layer.rnn": ("newir.nn.rnn",),
    "paddle.nn.layer.transformer": ("newir.nn.transformer",),
    "paddle.nn.layer.vision": ("newir.nn.stateless",),
    "paddle.nn.loss": ("newir.nn.stateless",),
    "paddle.optimizer.adam": ("newir.optimizer",),
    "paddle.optimizer.adamw": ("newir.optimizer",),
    "paddle.optimizer.momentum": ("newir.optimizer",),
    "paddle.optimizer.optimizer": ("newir.optimizer",),
    "paddle.optimizer.sgd": ("newir.optimizer",),
}

#: Single names, and what each is.
NAMES: dict[str, str] = {
    "paddle.__git_commit__": "newir.version:commit",
    "paddle.__version__": "newir.version:full_version",
    "paddle.incubate.nn.functional.swiglu": "newir.nn.functional:swiglu",
    "paddle.is_compiled_with_cinn": "newir.device:is_compiled_with_cinn",
    "paddle.is_compiled_with_custom_device": "newir.device:is_compiled_with_custom_device",
    "paddle.is_compiled_with_ipu": "newir.device:is_compiled_with_ipu",
    "paddle.is_compiled_with_rocm": "newir.device:is_compiled_with_rocm",
    "paddle.is_compiled_with_xpu": "newir.device:is_compiled_with_xpu",
    "paddle.amp.auto_cast.amp_state": "newir.as_paddle.framework:amp_state",
    "paddle.disable_signal_handler": "newir.as_paddle.framework:disable_signal_handler",
    "paddle.distributed.fleet.meta_parallel.get_rng_state_tracker": "newir.as_paddle.distributed:get_rng_state_tracker",
    "paddle.distributed.fleet.recompute": "newir.autograd:recompute",
    "paddle.distributed.fleet.utils.recompute": "newir.autograd:recompute",
    "paddle.distributed.parallel.parallel_helper._is_parallel_ctx_initialized": (
        "newir.as_paddle.distributed:is_initialized"
    ),
    "paddle.enable_static": "newir.as_paddle.framework:enable_static",
    "paddle.flops": "newir.utils.counting:flops",
    "paddle.framework.random._manual_program_seed": "newir.tensor:seed",
    "paddle.get_cuda_rng_state": "newir.tensor:get_rng_state",
    "paddle.set_cuda_rng_state": "newir.tensor:set_rng_state",
    "paddle.get_cudnn_version": "newir.as_paddle.framework:get_cudnn_version",
    "paddle.get_flags": "newir.as_paddle.flags:get_flags",
    "paddle.pir_utils.OldIrGuard": "contextlib:nullcontext",  # it asks for a .pdmodel, which newir always writes
    "paddle.static.amp.fp16_guard": "newir.as_paddle.framework:scope_of_static_ops",
    "paddle.static.device_guard": "newir.as_paddle.framework:scope_of_static_ops",
    "paddle.static.name_scope": "newir.as_paddle.framework:scope_of_static_ops",
    "paddle.set_flags": "newir.as_paddle.flags:set_flags",
    "paddle.nn.layer.transformer._convert_attention_mask": "newir.nn.transformer:attention_bias",
    "paddle.nn.layer.transformer._convert_param_attr_to_list": "newir.nn.transformer:attr_for_each",
}

#: Names that mean something else in newir.
NOT_PADDLES = {"paddle.Model", "paddle.batch"}
