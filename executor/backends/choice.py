"""Which back end compiles a program, and which runs one. CUDA's is imported only if it is chosen."""

from __future__ import annotations

from newir.executor.backends.cpu.backend import CpuBackend
from newir.executor.backends.protocol import Backend
from newir.executor.backends.references import ReferenceBackend
from newir.executor.dialect import target_of
from newir.ir.core import Program
from newir.ir.runtime.transfer import HOST
from newir.kernels.cpu.target import current_target
from newir.support.errors import OpError


def backend_for(device: str, native: bool) -> Backend:
    if native and device != HOST:
        from newir.executor.backends.gpu.backend import CudaBackend

        return CudaBackend(device)
    cpu = current_target() if native else None
    return ReferenceBackend(device) if cpu is None else CpuBackend(cpu)


def backend_of(program: Program) -> Backend:
    """That which a lowered program names."""
    target = target_of(program)
    backend = backend_for(target.device, target.kernels is not None)
    if target.kernels not in (None, "cuda") and not (
        isinstance(backend, CpuBackend) and backend.cpu.name == target.kernels
    ):
        raise OpError(
            f"the program's weights are packed for the kernels of {target.kernels}, which this host does not use"
        )
    return backend
