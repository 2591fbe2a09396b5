"""What a world of one can show. test_ranks.py has the real jobs."""

import copy
import pickle
import sys

import numpy as np
import pytest

import newir
from newir import distributed as dist
from newir.distributed import ReduceOp
from newir.dygraph import Tensor
from newir.dygraph.trace import Trace
from newir.executor.compiler.pipeline import optimize
from newir.executor.options import CompileOptions
from newir.ir.parser import parse_program
from newir.ir.process import world
from newir.translator.export.save import save_program
from tests.programs import WAYS, Legacy, assert_same, random

X = random(2, 3)
OPS = [ReduceOp.SUM, ReduceOp.AVG, ReduceOp.PROD, ReduceOp.MIN, ReduceOp.MAX]
OPS += [ReduceOp.PREMUL_SUM(0.1), ReduceOp.PREMUL_SUM(Tensor(np.float32([0.3])))]


class Recording(world.World):
    def __init__(self):
        self.seen = []

    def reduce(self, x, kind, root=None):
        self.seen.append((kind, x.item(0)))
        return x

    def agree(self, action):
        self.seen.append(action)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_collectives_are_never_folded_merged_dropped_or_moved(way, monkeypatch):
    monkeypatch.setattr(world, "_joined", [recording := Recording()])
    legacy = Legacy()
    x, w = legacy.feed(np.full((4, 16), 2, "float32")), legacy.parameter(np.float32([5]))
    legacy.op("c_allreduce_max", {"X": legacy.op("square", {"X": x})})  # it waits for a kernel, and the next need not
    one = legacy.op("fill_constant", shape=[1], value=1.0, dtype=5)
    for each in (one, w, w):
        legacy.op("c_allreduce_sum", {"X": each})
    legacy.op("barrier", {"X": one})
    model = legacy.fetch(legacy.op("c_allreduce_min", {"X": x})).load(**way)
    model.run(legacy.feeds), model.run(legacy.feeds)
    assert recording.seen == 2 * [("max", 4), ("sum", 1), ("sum", 5), ("sum", 5), "barrier", ("min", 2)]


def test_a_converted_function_sends_once_a_call_with_the_op_that_it_is_given(monkeypatch):
    monkeypatch.setattr(world, "_joined", [recording := Recording()])

    @newir.jit.to_static
    def step(x, op):
        loss, metric = (x * x).sum(), x.detach() + 1
        dist.all_reduce(metric, op)
        dist.barrier()
        return loss, metric

    x = newir.to_tensor([2.0], stop_gradient=False)
    for op in (ReduceOp.MAX, ReduceOp.PREMUL_SUM(2), ReduceOp.PREMUL_SUM(3), ReduceOp.MAX):
        step(x, op)[0].backward()
    assert recording.seen[::2] == [("max", 3), ("sum", 6), ("sum", 9), ("max", 3)] and x.grad.item() == 16
    assert recording.seen[1::2] == ["barrier"] * 4


def test_a_wrapped_layer_is_saved_as_the_layer(tmp_path):
    model = newir.DataParallel(newir.nn.Linear(3, 2))
    newir.jit.save(model, str(tmp_path / "m"), input_spec=[newir.static.InputSpec([None, 3], name="x")])
    assert_same(newir.load_model(tmp_path / "m").run({"x": X}), [model(Tensor(X)).numpy()])


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.reduce_type)
def test_a_reduce_op_is_a_value(op):
    assert isinstance(op, ReduceOp) and [other == op for other in OPS].count(True) == 1
    for twin in (copy.copy(op), copy.deepcopy(op), pickle.loads(pickle.dumps(op))):
        assert (twin, hash(twin), type(twin.factor)) == (op, hash(op), type(op.factor))
    dist.all_reduce(x := Tensor(X), op)
    assert_same(x.numpy(), X * np.float32(1 if op.factor is None else float(op.factor)))


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.reduce_type)
def test_a_reduce_op_survives_the_passes_and_ir_text(op):
    x, trace = Tensor(X), Trace()
    with trace.active():
        dist.reduce(x, 0, op)
    program = parse_program(str(optimize(trace.program, CompileOptions())))
    assert [ReduceOp.of(each) for each in program.walk() if each.name == "pd.reduce"] == [op]


def test_factors():
    factor = Tensor(np.float32([0.5]))
    op = ReduceOp.PREMUL_SUM(factor)
    factor.set_value(np.float32([7]))
    assert {op, ReduceOp.PREMUL_SUM(0.5), ReduceOp.PRODUCT, ReduceOp.PROD} == {op, ReduceOp.PROD}
    assert repr([ReduceOp.PREMUL_SUM(2), ReduceOp.AVG]) == "[ReduceOp.PREMUL_SUM(2.0), ReduceOp.AVG]"
    for bad in ("2", None, True, 1j, float("nan"), Tensor(X)):
        with pytest.raises(newir.OptionError, match="the factor of PREMUL_SUM"):
            ReduceOp.PREMUL_SUM(bad)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda x: dist.all_reduce(X), "takes tensors"),
        (lambda x: dist.all_reduce(x, ReduceOp.PREMUL_SUM), "op must be a ReduceOp"),
        (lambda x: dist.all_reduce(Tensor(np.int32([1])), ReduceOp.AVG), "avg is not defined for int32"),
        (lambda x: dist.broadcast(x, 1), "no rank 1 in a world of 1"),
        (lambda x: dist.reduce(x, -1), "no rank -1"),
        (lambda x: dist.barrier(group=[0]), "group must be None"),
        (lambda x: dist.reduce_scatter(x, [x, x]), "for each of the 1 ranks"),
        (lambda x: dist.reduce_scatter(x, [Tensor(X[0])]), "a list with a tensor<2x3xf32>"),
        (lambda x: dist.DataParallel(len), "takes a Layer"),
    ],
)
def test_refusals(call, said):
    with pytest.raises(newir.Error, match=said):
        call(Tensor(X))


def test_a_subgroup_is_refused():
    legacy = Legacy()
    with pytest.raises(newir.UnsupportedError, match="ring_id = 3"):
        legacy.fetch(legacy.op("c_allreduce_sum", {"X": X}, ring_id=3)).load()


def test_a_startup_program_for_more_ranks_is_refused():
    legacy = Legacy()
    nccl_id = legacy.op("c_gen_nccl_id", rank=0, endpoint="127.0.0.1:1", other_endpoints=["127.0.0.1:2"])
    legacy.op("c_comm_init", {"X": nccl_id}, [], nranks=2, rank=0, ring_id=0)
    with pytest.raises(newir.OpError, match="is for 2 ranks, but the world has 1"):
        legacy.fetch(legacy.feed(X)).load().run(legacy.feeds)


def test_what_paddle_cannot_run_is_not_saved(tmp_path):
    x, trace = Tensor(X), Trace()
    with trace.active():
        dist.reduce(x, 0, ReduceOp.AVG)
    with pytest.raises(newir.UnsupportedError, match="no c_reduce_avg"):
        save_program(trace.program, {}, tmp_path / "m")


def test_one_of_several_processes_never_takes_itself_for_the_world(monkeypatch):
    monkeypatch.setattr(world, "_joined", [])
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv("PMI_SIZE", "4")
    with pytest.raises(newir.OptionError, match=r"several processes \(PMI_SIZE=4\), which needs MPI"):
        dist.init_parallel_env()
    monkeypatch.delenv("PMI_SIZE")
    assert (dist.get_rank(), dist.get_world_size()) == (0, 1)
