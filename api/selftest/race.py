"""Time a network on the tuned kernels, on the plain references, and in PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from newir.debug.comparison import measure
from newir.executor.backends.gpu.card import move_to, wait_for
from newir.executor.options import CompileOptions
from newir.executor.runtime.results import kept_on
from newir.executor.runtime.store import ParameterStore
from newir.ir.runtime.transfer import HOST, to_host
from newir.ir.types import Array
from newir.selftest.checks import AS_TRANSLATED, difference, interpreter
from newir.selftest.layers import IrLayers, TorchLayers
from newir.selftest.networks import Network
from newir.tools.timing import time_calls


@dataclass
class Race:
    """By engine: the median of a call, whose input and output are on the device and which ends with a wait for it."""

    network: str
    seconds: dict[str, float] = field(default_factory=dict)
    #: The largest difference from the CPU's reference, over the largest magnitude.
    error: dict[str, float] = field(default_factory=dict)
    problem: str | None = None


def find_torch(device: str) -> tuple[Any, str]:
    """PyTorch and its version, or None and why it cannot take part."""
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return None, "not installed"
    if device != HOST and not torch.cuda.is_available():
        return None, f"{torch.__version__}, which cannot use a GPU"
    return torch, str(torch.__version__)


def race(network: Network, device: str, seconds: float, torch: Any) -> Race:
    built = IrLayers(network)
    result = Race(network.name)
    store = ParameterStore({name: weight.view for name, weight in built.weights.items()})
    (want,) = interpreter(built.program, AS_TRANSLATED, HOST, store).run({"x": network.input})

    def enter(engine: str, call: Callable[[], Any], got: Array) -> None:
        def waited() -> None:
            call()
            wait_for(device)

        result.error[engine] = measure("", "", got, want, 0, 0).relative
        result.seconds[engine] = time_calls(waited, seconds).latency_s[50]

    for engine, backend in (("tuned", "native"), ("plain", "reference")):
        try:
            runner = interpreter(built.program, CompileOptions(backend=backend), device, store)
            call = partial(runner.run, {"x": move_to(device, network.input)}, partial(kept_on, device))
            enter(engine, call, *(got := to_host(call())))
            found = difference(got, [want])
        except Exception as error:  # whatever CuPy raises is a finding
            found = f"{type(error).__name__}: {error}"
        result.problem = result.problem or (found and f"{engine}: {found}")
    if torch:
        x, *weights = (
            torch.from_numpy(a).to(device.replace("gpu", "cuda")) for a in (network.input, *built.weights.values())
        )

        def forward() -> Any:
            return network.forward(TorchLayers(torch, iter(weights)), x)

        with torch.inference_mode():
            enter("pytorch", forward, forward().cpu().numpy())
    return result
