"""How a program is compiled."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from newir.support.errors import OptionError

BACKENDS = ("native", "reference")
MODES = ("default", "reduce-overhead", "max-autotune")
PRECISIONS = ("float32", "tf32", "float16", "bfloat16", "auto")


@dataclass(frozen=True)
class CompileOptions:
    """
    enabled: if false, the IR runs as it was translated, with no passes, on reference kernels.
    backend: "native" uses generated kernels where there are some; "reference" uses NumPy throughout.
    mode:    "reduce-overhead" keeps workers spinning between calls; "max-autotune" times
             each layer's algorithms and tiles after the first run, and remembers the winners.
    threads: for generated kernels; by default, the cores that the process may use.
    precision: "bfloat16" rounds the operands of large products to that type, on a device that can multiply it, and
             so do "tf32" and "float16" on a GPU; "auto" takes a narrow type where that is faster, and says which.
    winograd: if false, no convolution uses Winograd's algorithm, in which a huge pixel spoils the outputs near it.
    """

    enabled: bool = True
    backend: str = "native"
    mode: str = "default"
    threads: int | None = None
    precision: str = "float32"
    winograd: bool = True

    def __post_init__(self) -> None:
        for name in ("enabled", "winograd"):
            if not isinstance(getattr(self, name), bool):
                raise OptionError(f"{name} must be True or False, got {getattr(self, name)!r}")
        for name, choices in (("backend", BACKENDS), ("mode", MODES), ("precision", PRECISIONS)):
            if getattr(self, name) not in choices:
                raise OptionError(f"{name} must be one of {', '.join(choices)}, got {getattr(self, name)!r}")
        if self.threads is not None and (type(self.threads) is not int or self.threads < 1):
            raise OptionError(f"threads must be a positive integer or None, got {self.threads!r}")

    @property
    def is_native(self) -> bool:
        """Whether they ask for generated kernels."""
        return self.enabled and self.backend == "native"

    @staticmethod
    def of(options: CompileOptions | Mapping[str, Any] | None) -> CompileOptions:
        if options is None or isinstance(options, CompileOptions):
            return options or CompileOptions()
        if not isinstance(options, Mapping):
            raise OptionError(f"options must be CompileOptions or a dict, got {options!r}")
        names = [field.name for field in fields(CompileOptions)]
        if unknown := [repr(key) for key in options if key not in names]:
            raise OptionError(f"unknown option {', '.join(unknown)}; the options are {', '.join(names)}")
        return CompileOptions(**options)
