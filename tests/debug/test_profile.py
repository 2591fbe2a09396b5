import json
from itertools import count
from pathlib import Path

import pytest

import newir
from newir.debug import profiler
from newir.executor.backends.cpu.library import CpuLibrary
from tests.control_flow import Flow
from tests.debug.models import FEED, SECOND, X, command, network
from tests.programs import random


def test_a_slow_kernel_is_found_with_the_ops_fused_into_it(monkeypatch):
    right = CpuLibrary.convolution

    def convolution(self, e, x, weights, gates, layer, fused):
        for _ in e.range(1 if layer.f.outputs == len(SECOND) else 500):
            right(self, e, x, weights, gates, layer, fused)

    monkeypatch.setattr(CpuLibrary, "convolution", convolution)
    result = newir.debug.profile(network().load(), FEED, runs=3)
    slowest = max((each for each in result.kernels if each.kernel == "cpu.gemm"), key=lambda each: each.seconds)
    assert (slowest.ops, slowest.calls) == ("conv2d 1, scale 2, relu 3", 500)
    assert (slowest.output, slowest.shape) == ("active", (1, 4, 8, 8))  # as the file has them, not channels last
    assert str(result).splitlines()[1].endswith(slowest.ops)


def test_the_time_of_a_run_is_taken_without_the_clock(monkeypatch):
    monkeypatch.setattr(profiler, "perf_counter_ns", count(step=10**9).__next__)  # each reading takes a second
    result = newir.debug.profile(network().load(), FEED, runs=3)
    assert result.seconds == 1 and sum(each.seconds for each in result.kernels) > 4


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_flops_and_memory(backend):
    model = network(shape=[None, 3, None, None]).load(options={"backend": backend})
    result = newir.debug.profile(model, {"x": random(2, 3, 100, 100)}, runs=1)
    assert [each.flops for each in result.kernels if each.flops] == [2 * 20_000 * 3 * 4, 2 * 20_000 * 4 * 5]
    assert 4 * 20_000 * (4 + 5) <= result.peak_bytes < 4_000_000
    assert result.weight_bytes >= 4 * (12 + 20)


def test_ops_in_a_loop_are_summed():
    flow = Flow()
    total = flow.assign(flow.feed(X, "x"))
    with flow.repeat(flow.constant(7)):
        flow.assign(flow.op("tanh", {"X": total}), total)
    kernels = newir.debug.profile(flow.fetch(total).load(), FEED, runs=1).kernels
    assert [each.calls for each in kernels if each.ops == "tanh 1:0"] == [7]


def test_the_command_and_its_trace():
    text = command("profile", network().save("."), "--random", "--trace", "trace.json", "--runs", 2)
    assert "GFLOP/s" in text and "Peak memory" in text
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    layers = [event["args"]["ops"] for event in events if event["name"] == "cpu.gemm"]
    assert layers == ["conv2d 1, scale 2, relu 3", "conv2d 4, sigmoid 5"]
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in events)
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_what_cannot_be_profiled():
    with pytest.raises(newir.OptionError, match="new_ir=True"):
        newir.debug.profile(network().load(new_ir=False), FEED)
    with pytest.raises(newir.OptionError, match="load_model"):
        newir.debug.profile("model.pdmodel", FEED)
