"""A model with the answers that Paddle gave: the form in which differential tests compare, and are recorded."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

import newir
from newir.translator.files.params import serialize_params
from newir.translator.legacy.program_desc import serialize_program_desc
from tests.programs import WAYS, assert_same

#: While this variable names a file, cases are written there instead of being run. See `tests/recorded/record.py`.
RECORD_INTO = "NEWIR_RECORD_INTO"


@dataclass
class Case:
    graph: bytes
    params: bytes
    #: Pairs of a feed and Paddle's outputs, in order: a training program keeps its parameters from run to run.
    runs: list
    rtol: float = 1e-4
    atol: float = 1e-5
    #: `atol` is a share of each output's largest element.
    is_scaled: bool = False
    test: str = ""

    @classmethod
    def of_program(cls, legacy, runs, **tolerance):
        params = serialize_params(value for _, value in sorted(legacy.parameters.items()))
        return cls(serialize_program_desc(legacy.program), bytes(params), runs, **tolerance)

    @classmethod
    def of_file(cls, graph, runs, **tolerance):
        params = Path(graph).with_suffix(".pdiparams")
        return cls(Path(graph).read_bytes(), params.read_bytes() if params.exists() else b"", runs, **tolerance)

    @property
    def is_json(self):
        return self.graph.startswith(b"{")

    def load(self, way):
        return newir.load_model(self.graph, params=self.params or None, **WAYS[way])

    def check(self):
        """Assert that every way of running it gives Paddle's answers."""
        if target := os.environ.get(RECORD_INTO):
            self.test = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
            with Path(target).open("a") as file:
                print(self.as_line(), file=file)
            return
        for way in WAYS:
            if not (self.is_json and way == "flag off"):
                self.check_way(way)

    def check_way(self, way):
        model = self.load(way)
        for feed, answers in self.runs:
            outputs = model.run({spec.name: feed[spec.name] for spec in model.inputs})
            for got, want in zip(outputs, answers, strict=True):
                self._compare(got, want)

    def _compare(self, got, want):
        if (want.dtype, want.shape) == (np.float64, (0,)):  # as 1.8.5 fetches any empty tensor
            assert got.size == 0
            return
        scale = np.abs(want[np.isfinite(want)]).max(initial=0) if self.is_scaled else 1
        assert_same(got, want, self.rtol, self.atol * scale)

    def as_line(self):
        return json.dumps(asdict(self), default=_encoded, separators=(",", ":"))

    @classmethod
    def from_line(cls, line):
        return cls(**json.loads(line, object_hook=_decoded))


def _encoded(value):
    if isinstance(value, bytes):
        return {"@bytes": value.decode("latin-1")}
    return {"@array": [value.dtype.str, value.shape, value.tobytes().hex()]}


def _decoded(fields):
    if "@bytes" in fields:
        return fields["@bytes"].encode("latin-1")
    if "@array" in fields:
        dtype, shape, digits = fields["@array"]
        return np.frombuffer(bytes.fromhex(digits), dtype).reshape(shape)
    return fields
