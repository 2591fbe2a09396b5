"""The most that these cores can do, and how much a model asks of them."""

import math
from functools import partial

from common import seconds

from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.ir.parser import parse_program
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.target import current_target
from newir.kernels.cpu.values import Int

CHAINS = 12
STEPS = 20_000
ITEMS = 32


@CpuKernel
def multiply_add(k: KernelCode, items: Int):
    """Enough independent chains to hide the latency, and nothing else."""
    for _ in k.items(items, items * CHAINS * STEPS, scratch=CHAINS * k.lanes):
        k.clear(k.scratch, items.at_most(CHAINS) * k.lanes)
        x = k.scratch.load(k.whole)
        sums = [Variable((k.scratch + index * k.lanes).load(k.whole)) for index in range(CHAINS)]
        for _ in k.range(0, STEPS):
            for total in sums:
                total.value = x.fma(x, total.value)
        for index, total in enumerate(sums):
            (k.scratch + index * k.lanes).store(total.value, k.whole)


def peak_flops(threads):
    """One core's, times the threads: two that the system had put on one core would make the peak look low."""
    target = current_target()
    program = parse_program(f"""
        kernel.target() {{device = "cpu", kernels = "{target.name}"}}
        %items = size.constant() {{value = {ITEMS}}}
        kernel.launch(%items) {{kernel = "cpu.multiply_add"}}""")
    run = partial(Interpreter(program, ParameterStore(), threads=1).run, {})
    return 2 * threads * ITEMS * CHAINS * STEPS * target.lanes / min(seconds(run) for _ in range(500))


def operations(program):
    """Two for each multiply-add of the convolutions and products, computed directly. Shapes must be known."""
    total = 0
    for op in program.block:
        if op.name.endswith(("conv2d", "conv2d_transpose")):
            image = op.inputs[0] if op.name.endswith("transpose") else op.result
            total += (image.tensor.size or 0) * math.prod(op.inputs[1].tensor.dims[1:])
        elif op.name == "pd.matmul":
            total += (op.result.tensor.size or 0) * (
                op.inputs[0].tensor.dims[-2 if op.attrs["transpose_x"] else -1] or 0
            )
    return 2 * total
