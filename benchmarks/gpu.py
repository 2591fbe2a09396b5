"""Time the self-test's networks on a GPU beside PyTorch, at each precision and batch size.

    python benchmarks/gpu.py --batches 1 32 --precisions float32 tf32 float16

Inputs and outputs stay on the GPU, and each call ends with a wait for it. PyTorch has the better of its two layouts,
cuDNN's search for algorithms, and in float16 also tensors of that type. Errors are against PyTorch in full float32.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from newir.executor.backends.gpu.card import card_name, move_to, wait_for
from newir.executor.options import CompileOptions
from newir.executor.runtime.results import kept_on
from newir.executor.runtime.store import ParameterStore
from newir.selftest.checks import interpreter
from newir.selftest.layers import IrLayers, TorchLayers
from newir.selftest.networks import Network, networks
from newir.tools.timing import time_calls

GPU = "gpu:0"
TORCH_TYPES = {"float32": torch.float32, "tf32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


def milliseconds(call: Callable[[], Any], seconds: float) -> float:
    def waited() -> None:
        call()
        wait_for(GPU)

    for _ in range(3):
        waited()
    return 1000 * time_calls(waited, seconds).latency_s[50]


def torch_call(network: Network, tensors: list[Any], precision: str, layout: Any) -> Callable[[], Any]:
    """`tensors` are the input and then the weights."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    typed = [each.to(TORCH_TYPES[precision]) if each.is_floating_point() else each for each in tensors]
    x, *weights = [each.contiguous(memory_format=layout) if each.ndim == 4 else each for each in typed]
    return lambda: network.forward(TorchLayers(torch, iter(weights)), x)


def as_graph(call: Callable[[], Any]) -> Callable[[], Any]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def error(got: Any, want: Any) -> float:
    return float((torch.from_dlpack(got).float() - want).abs().max() / want.abs().max())


def compare(network: Network, precisions: list[str], seconds: float) -> list[float]:
    """Print a row for each precision, and return newir's speeds over eager PyTorch's."""
    built = IrLayers(network)
    store = ParameterStore({name: weight.view for name, weight in built.weights.items()})
    tensors = [torch.from_numpy(each).cuda() for each in (network.input, *built.weights.values())]
    layouts = [torch.contiguous_format, torch.channels_last][: 1 + (network.input.ndim == 4)]
    want = torch_call(network, tensors, "float32", torch.contiguous_format)()
    ratios = []
    for precision in precisions:
        runner = interpreter(built.program, CompileOptions(precision=precision), GPU, store)
        own_call = partial(runner.run, {"x": move_to(GPU, network.input)}, partial(kept_on, GPU))
        own = milliseconds(own_call, seconds)
        peers = [torch_call(network, tensors, precision, layout) for layout in layouts]
        eager = min(milliseconds(call, seconds) for call in peers)
        graphed = min(milliseconds(as_graph(call), seconds) for call in peers)
        ratios.append(eager / own)
        times = f"{own:.3f} | {eager:.3f} | {graphed:.3f} | {eager / own:.2f} | {graphed / own:.2f}"
        errors = f"{error(own_call()[0], want):.0e} | {error(peers[0](), want):.0e}"
        print(f"| {network.name} | {len(network.input)} | {precision} | {times} | {errors} |", flush=True)
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("word", nargs="?", default="", help="only the networks that have this in their name")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--precisions", nargs="+", choices=TORCH_TYPES, default=["float32", "tf32", "float16"])
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing")
    parser.add_argument("--min-each", type=float, default=0, help="fail if a speed over eager PyTorch's is lower")
    args = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    print(f"{card_name(GPU)}, PyTorch {torch.__version__}; times in ms\n")
    print("| Network | Batch | Precision | newir | Eager | Graph | Over eager | Over graph | Error | PyTorch's |")
    print("| --- | --: | --- |" + " --: |" * 7)
    ratios = []
    with torch.inference_mode():
        for network in networks(small=False):
            for batch in args.batches if args.word in network.name else ():
                batched = network._replace(input=np.repeat(network.input, batch, axis=0))
                ratios += compare(batched, args.precisions, args.seconds)
    return int(min(ratios) < args.min_each)


if __name__ == "__main__":
    sys.exit(main())
