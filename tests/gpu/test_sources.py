"""The text of the generated kernels: NVIDIA's compiler takes it, and the host shim would notice a fault in it."""

import re
from pathlib import Path

import numpy as np
import pytest

from newir.executor.backends.gpu.cases import kernel_cases
from newir.ir.formulas import ELEMENT_TYPES, PRIMITIVES, Call, Input, nodes
from newir.ir.types import F32
from newir.kernels import gpu
from newir.kernels.emitter import KERNELS
from newir.kernels.gpu import source, teams
from tests import standin
from tests.gpu.running import lowered, on_gpu
from tests.graphs import Graph
from tests.programs import assert_same
from tests.shim import compile_kernel
from tests.shim.nvrtc import compile_cubin


@pytest.fixture
def sources(cupy, monkeypatch):
    """The name of each kernel that is launched, by its text. None is run."""
    found = {}
    monkeypatch.setattr(standin.card, "compiler", lambda code, name, _: found.setdefault(code, name) and (lambda *_: 0))
    return found


def launch_cases():
    for case in kernel_cases():
        on_gpu(case.program, (), case.precision)(case.feed)


def test_the_cases_reach_every_kernel_grid_primitive_and_element_type(sources):
    launches = [op for case in kernel_cases() for op in lowered(case.program).walk() if op.name == "kernel.launch"]
    assert {op.attrs["kernel"] for op in launches} == {name for name in KERNELS if name.startswith("cuda.")}
    used = [node for op in launches if "formula" in op.attrs for node in nodes(op.attrs["formula"])]
    assert {node.name for node in used if isinstance(node, Call)} == {*PRIMITIVES, "cast"}
    assert {node.dtype for node in used if isinstance(node, Input)} == ELEMENT_TYPES
    launch_cases()
    text = "".join(path.read_text() for path in Path(gpu.__file__).parent.glob("*.py"))
    grids = re.findall(r'(?:launch|launch_items|launch_teams|plan_items|Terms)\((?:p, )?"(\w+)"', text)
    assert set(sources.values()) == set(grids)


@pytest.mark.parametrize(("architecture", "wide"), [("sm_80", source.WIDE), ("sm_90", source.WIDE), ("sm_90", 1)])
def test_nvrtc_compiles_every_kernel(sources, architecture, wide, monkeypatch):
    """The struct of arguments must have the size that the host packs, and must not be copied to the stack."""
    monkeypatch.setattr(source, "WIDE", wide)
    launch_cases()
    for code in sources if wide > 1 else {name: code for code, name in sources.items()}.values():
        compiled, log = compile_cubin(code, architecture)
        assert compiled and "warning" not in log, log + code
        # A register or two may spill, and CUDA reduces a huge angle in an array of its own.
        most = 16 + 40 * bool(re.search(r"\b(sin|cos|tan)f?\(", code))
        assert int(re.search(r"(\d+) bytes stack frame", log)[1]) <= most, log + code


def test_nvrtc_refuses_arguments_of_another_size():
    code = source.make_call("kernel", "", {"x": source.View(0, F32, [1]), "count": 1}).source
    assert compile_cubin(code, "sm_80")[0]
    compiled, log = compile_cubin(code.replace("Int count;", "Int count[3];"), "sm_80")
    assert not compiled and "the host packs" in log


def test_no_name_from_a_model_enters_a_kernel(sources):
    g = Graph()
    x = g.data(name="*/ secret", dtype=np.dtype("float32"), shape=[3])
    g.fetch(g.clip(x, -np.inf, 1e300), name="secret", col=0)
    on_gpu(g.program)({"*/ secret": np.zeros(3, "float32")})
    (code,) = sources
    assert "secret" not in code and compile_cubin(code, "sm_80")[0]


@pytest.mark.parametrize("barrier", range(2))
def test_the_shim_notices_a_missing_barrier(cupy, barrier, monkeypatch):
    parts = teams._TEAM.split("__syncthreads();")
    parts[barrier : barrier + 2] = [parts[barrier] + parts[barrier + 1]]
    monkeypatch.setattr(teams, "_TEAM", "__syncthreads();".join(parts))
    g = Graph()
    got = on_gpu(g.outputs(g.call("pd.layer_norm", g.input(4, 700), None, None)[0]).program)(g.feed)
    with pytest.raises(AssertionError, match="Not equal"):
        assert_same(got, g.run(enabled=False))


def test_the_shim_refuses_what_a_card_would_get_wrong():
    launch = compile_kernel('extern "C" __global__ void k(int n) { if (threadIdx.x < n) __syncthreads(); }', "k")
    with pytest.raises(AssertionError, match="missed a barrier"):
        launch((1,), (64,), [np.int32(32)])
    with pytest.raises(AssertionError, match=r"takes arguments of \[4\] bytes"):
        launch((1,), (64,), [np.int64(64)])
    launch((2,), (64,), [np.int32(64)])


def test_division_by_multiplying_is_exact(cupy):
    """Up to the largest sizes that are counted in 32 bits."""
    rng, top = np.random.default_rng(0), source.WIDE - 1
    body = "Int n = ((Int*)x)[threadIdx.x]; ((Int*)out)[threadIdx.x] = extent.take(n); ((Int*)x)[threadIdx.x] = n;"
    for divisor in [1, 2, 3, 7, 641, 2**16, 2**16 + 1, 2**28 + 1, top, *rng.integers(1, top, 30).tolist()]:
        multiples = rng.integers(1, (2**31 - 1) // divisor + 1, 128) * divisor
        x, out = np.concatenate([multiples, multiples - 1]).astype("int32"), np.zeros(256, "int32")
        want, buffer = np.divmod(x, divisor), source.View(0, F32, [256])
        call = source.make_call("divide", body, {"x": buffer, "out": buffer, "extent": source.Extent(divisor)})
        packed = np.array([x.ctypes.data, out.ctypes.data], np.uint64).tobytes() + call.numbers
        compile_kernel(call.source, "divide")((1,), (256,), [np.void(packed)])
        np.testing.assert_array_equal((x, out), want)
