"""Each inner step compiles to its own instruction, whether or not this processor has that. Nothing here runs."""

import re

import pytest

from newir.executor.backends.cpu.launches import specialization
from newir.executor.compiler.pipeline import compile_program
from newir.executor.options import CompileOptions
from newir.kernels.cpu import llvm
from newir.kernels.cpu.target import compiling_for, named_target
from tests.precision.graphs import Quantized


def assembly(g, name, monkeypatch, precision="float32"):
    """Of the program's first layer."""
    target = named_target(name)
    with compiling_for(target):
        program = compile_program(g.program, CompileOptions(precision=precision))
    launch = next(op for op in program.walk() if op.name == "kernel.launch" and "f" in op.attrs)
    monkeypatch.setattr(llvm, "_emit_object", lambda generator, module: generator.emit_assembly(module))
    return llvm.compile_object(specialization(launch).text("f", target), target.machine)


def busiest_block(text, instruction):
    return max(re.split(r"(?m)^\.LBB|\t(?:j|b\.)\w+\t", text), key=lambda block: len(re.findall(instruction, block)))


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("avx512+vnni", r"\tvpdpbusd\t.*%zmm"),
        ("avx2+vnni", r"\{vex\}\s+vpdpbusd\t.*%ymm"),
        ("avx512", r"\tvpmaddwd\t.*%zmm"),
        ("avx2", r"\tvpmaddwd\t.*%ymm"),
        ("neon+dotprod", r"\tsdot\tv\d+\.4s"),
        ("avx512+bf16", r"\tvdpbf16ps\t.*%zmm"),
    ],
)
def test_the_inner_loop_is_the_instruction_and_hardly_spills(name, instruction, monkeypatch):
    g = Quantized()
    is_float = name.endswith("bf16")
    x, weights = (
        (g.input(9, 256), g.weight(256, 64)) if is_float else (g.rounded(g.image(9, 256)), g.levels(256, 64, axis=1))
    )
    text = assembly(g.outputs(g.matmul(x, weights)), name, monkeypatch, "bfloat16" if is_float else "float32")
    loop = busiest_block(text, instruction)
    products = len(re.findall(instruction, loop))
    spills = len(re.findall(r"%[yz]mm\d+, .*\(%r[sb]p\)|\tst[rp]\tq", loop))
    assert products >= 24 and spills < products / 10
    assert not is_float or "vcvtneps2bf16" in text


def test_winograd_rounds_and_multiplies_with_the_instructions_of_bfloat16(monkeypatch):
    g = Quantized()
    y = g.conv2d(g.input(1, 28, 28, 128), g.weight(128, 128, 3, 3), paddings=[1, 1], data_format="NHWC")
    text = assembly(g.outputs(y), "avx512+bf16", monkeypatch, "bfloat16")
    loop = busiest_block(text, "vdpbf16ps")
    assert loop.count("vdpbf16ps") == 96 and not re.search(r"%zmm\d+, .*\(%r[sb]p\)", loop)
    assert busiest_block(text, "vcvtneps2bf16").count("vcvtneps2bf16") == 16  # the points of F(2x2, 3x3)


def test_a_step_of_amx_is_four_loads_and_four_products(monkeypatch):
    g = Quantized()
    text = assembly(
        g.outputs(g.matmul(g.input(90, 2048), g.weight(2048, 64))), "avx512+bf16+amx", monkeypatch, "bfloat16"
    )
    loop = busiest_block(text, "tdpbf16ps")
    assert (loop.count("tileloadd"), loop.count("tdpbf16ps"), loop.count("tilestored")) == (4, 4, 0)
    assert text.count("ldtilecfg") == text.count("tilerelease") > 0
