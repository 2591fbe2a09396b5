"""Names that exist only so that an import succeeds. Using one raises an error that says what is missing.

A name that programs import under `try`, with a fallback of their own, is better left out.
"""

from __future__ import annotations

from typing import NamedTuple, NoReturn

from newir.absent import MissingNameError
from newir.support.errors import UnsupportedError


class Gap(NamedTuple):
    """Something that newir lacks, and by module, the names that stand in for it."""

    reason: str
    names: dict[str, str]


GAPS = [
    Gap(
        "newir builds no static program op by op; convert eager code with `jit.to_static`",
        {
            "paddle.static": """BuildStrategy CompiledProgram data default_main_program default_startup_program
                load_program_state program_guard set_program_state""",
            "paddle.static.amp": "decorate",
        },
    ),
    Gap(
        "newir has no `fleet` and no process groups; train with `DataParallel` under `mpirun`",
        {
            "paddle.distributed": "all_gather_object alltoall launch new_group spawn",
            "paddle.distributed.collective": "_c_concat _c_identity",
            "paddle.distributed.communication.group": "_get_global_group",
            "paddle.distributed.fleet": """DistributedStrategy Fleet distributed_model distributed_optimizer fleet
                get_hybrid_communicate_group init""",
            "paddle.distributed.fleet.layers.mpu.mp_layers": """ColumnParallelLinear RowParallelLinear
                VocabParallelEmbedding""",
            "paddle.distributed.fleet.layers.mpu.mp_ops": "_c_concat _c_identity _c_split _mp_allreduce",
            "paddle.distributed.fleet.meta_parallel": """ColumnParallelLinear LayerDesc ParallelCrossEntropy
                PipelineLayer RowParallelLinear SharedLayerDesc VocabParallelEmbedding""",
            "paddle.distributed.fleet.meta_parallel.parallel_layers": "PipelineLayer SharedLayerDesc",
            "paddle.distributed.fleet.utils.hybrid_parallel_util": "fused_allreduce_gradients",
            "paddle.distributed.fleet.utils.sequence_parallel_utils": """AllGatherOp ColumnSequenceParallelLinear
                GatherOp ReduceScatterOp RowSequenceParallelLinear ScatterOp all_gather
                mark_as_sequence_parallel_parameter register_sequence_parallel_allreduce_hooks scatter""",
            "paddle.utils.download": "_get_unique_endpoints",
        },
    ),
    Gap(
        "newir has no high-level training loop and no layer statistics; write the loop, and see `newir inspect`",
        {
            "paddle": "Model summary",
            "paddle.hapi.dynamic_flops": "count_io_info count_parameters register_hooks",
            "paddle.hapi.static_flops": "Table",
        },
    ),
    Gap(
        "newir has no profiler for eager code; see `newir profile`",
        {"paddle.profiler": "Profiler ProfilerTarget RecordEvent export_chrome_tracing make_scheduler"},
    ),
    Gap(
        "newir loads no C++ ops; add the op in Python with `newir.extend`",
        {"paddle.utils.cpp_extension": "BuildExtension CUDAExtension CppExtension load setup"},
    ),
    Gap(
        "newir has no fused layers; `jit.to_static` fuses the plain ones",
        {
            "paddle.incubate.nn": "FusedLinear FusedTransformerEncoderLayer",
            "paddle.incubate.nn.layer.fused_dropout_add": "FusedDropoutAdd",
        },
    ),
    Gap(
        "newir downloads no data sets; read the files with an `io.Dataset`",
        {"paddle.vision.datasets": "Cifar10 Cifar100 FashionMNIST Flowers MNIST VOC2012"},
    ),
    Gap(
        "newir has no decoders; write the search as a loop",
        {"paddle.nn.decode": "BeamSearchDecoder dynamic_decode", "paddle.text": "ViterbiDecoder"},
    ),
    Gap("newir has no bfloat16; use float32", {"paddle": "bfloat16"}),
    Gap("newir writes no ONNX; save the model with `jit.save`", {"paddle.onnx": "export"}),
    Gap("newir keeps no tensor in pinned memory; use `CPUPlace`", {"paddle": "CUDAPinnedPlace"}),
]

#: By dotted name.
REASONS = {
    f"{module}.{name}": gap.reason for gap in GAPS for module, names in gap.names.items() for name in names.split()
}


class StandIn:
    """It can be named, subclassed and tested for with `isinstance`. Calling it, or reading from it, is refused."""

    def __init__(self, path: str) -> None:
        self._path = path

    def _problem(self) -> str:
        return f"{self._path} is only a stand-in: {REASONS[self._path]}"

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise UnsupportedError(self._problem())

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # Python and its libraries probe for these
            raise AttributeError(name)
        raise MissingNameError(self._problem())

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type]:
        """A plain class to derive from, so that it conflicts with no metaclass. No instance of it can be made."""
        return (type(self._path.rpartition(".")[2], (), {"__new__": self}),)

    def __instancecheck__(self, instance: object) -> bool:
        return False

    __subclasscheck__ = __instancecheck__

    def __or__(self, other: object) -> StandIn:
        """For annotations."""
        return self

    __ror__ = __or__

    def __repr__(self) -> str:
        return f"<{self._problem()}>"


_INTRODUCTION = """\
# Stand-ins

Under `python -m newir.as_paddle`, these names exist only so that the imports of a program succeed. Each can be
imported, subclassed and given to `isinstance`. Calling it, or making an object of a subclass, raises `UnsupportedError`
with the reason below. Any other name that newir lacks raises `AttributeError` or `ImportError`.

`make docs` writes this page from the table in `api/as_paddle/stand_ins.py`.
"""


def manual_page() -> str:
    lines = [_INTRODUCTION]
    for gap in GAPS:
        lines.append(f"{gap.reason}.\n")
        for module, names in gap.names.items():
            lines.append(f"- `{module}`: " + ", ".join(f"`{name}`" for name in names.split()))
        lines.append("")
    return "\n".join(lines)
