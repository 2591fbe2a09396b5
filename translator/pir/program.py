"""Paddle 3's JSON as plain objects. It is SSA already: values are numbers, and 0 is an operand that is left out."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from newir.ir.core import Location, TensorSpec
from newir.ir.types import DTYPE_NAMES, DType, Shape, TensorType
from newir.support.collector import collector_paused
from newir.support.errors import ModelFileError, UnsupportedError
from newir.support.limits import require_within
from newir.translator.files.formats import DAMAGE, decode
from newir.translator.pir import onednn

PARAMETER = "builtin.parameter"
SCRATCH = "builtin.scratch"  # a parameter that is not saved, such as an RNN's dropout state
NEWEST_VERSION = 4  # of the format, which Paddle 3.3 writes
INPUT_OPS = ("pd_op.data", "pd_op.feed")

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist", onednn.DIALECT: "pd_op"}
_DTYPES = {spelling: dtype for dtype, short in DTYPE_NAMES.items() for spelling in (dtype.name, f"t_{short}")}
_DTYPES |= {f"t_ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)}
_DTYPES["t_bf16"] = np.dtype("float32")
_NON_FINITE = {"INF": float("inf"), "-INF": float("-inf"), "NaN": float("nan")}


@dataclass(slots=True, eq=False)
class PirOp:
    type: str
    operands: list[int]
    results: list[int]
    attrs: dict[str, Any]
    blocks: list[PirBlock]
    location: Location
    #: Of an input or a parameter. Every other type is inferred.
    declared: TensorType | None = None
    #: The results as the file has them.
    raw_results: Sequence[Any] = ()

    def result_type(self, number: int) -> TensorType:
        """As declared, for where it cannot be inferred."""
        try:
            return _tensor_type(self.raw_results[self.results.index(number)]["TT"], value_name(number))
        except DAMAGE as error:
            raise ModelFileError(f"the file declares no type for {value_name(number)!r}") from error

    def walk(self) -> Iterator[PirOp]:
        yield self
        for block in self.blocks:
            for op in block.ops:
                yield from op.walk()


@dataclass(slots=True)
class PirBlock:
    args: list[int]
    ops: list[PirOp] = field(default_factory=list)


@dataclass(slots=True)
class PirProgram:
    block: PirBlock
    version: int  # of the format

    @property
    def writer(self) -> str:
        return f"Paddle 3, JSON format {self.version}"

    @property
    def stored(self) -> dict[str, TensorType]:
        """The tensors of the params file, in its order."""
        found = {op.attrs["name"]: op.declared for op in self.ops() if op.type == PARAMETER and op.declared}
        return dict(sorted(found.items()))

    @property
    def inputs(self) -> list[TensorSpec]:
        types = {op.attrs["name"]: op.declared for op in self.block.ops if op.type in INPUT_OPS and op.declared}
        return [TensorSpec(name, type_.dtype, type_.shape) for name, type_ in types.items()]

    @property
    def outputs(self) -> list[TensorSpec]:
        return [TensorSpec(str(op.attrs.get("name")), None, None) for op in self.block.ops if op.type == "pd_op.fetch"]

    @property
    def numbers(self) -> dict[str, int]:
        """The values of the outermost block, by each name that they go by."""
        ops = self.block.ops
        numbers = {value_name(number): number for op in ops for number in op.results}
        numbers |= {op.attrs["name"]: op.results[0] for op in ops if op.declared}
        return numbers | {
            str(op.attrs.get("name")): op.operands[0] for op in ops if op.type == "pd_op.fetch" and op.operands
        }

    @property
    def nested_names(self) -> Iterator[str]:
        inner = (each for op in self.ops() for block in op.blocks for each in block.ops)
        return (value_name(number) for op in inner for number in op.results)

    def ops(self) -> Iterator[PirOp]:
        for op in self.block.ops:
            yield from op.walk()

    def with_shapes(self, shapes: Mapping[str, Shape]) -> PirProgram:
        """A copy in which these inputs are declared with other shapes."""
        ops = [
            replace(op, declared=op.declared.with_shape(shapes[op.attrs["name"]]))
            if op.type in INPUT_OPS and op.declared and op.attrs["name"] in shapes
            else op
            for op in self.block.ops
        ]
        return replace(self, block=PirBlock([], ops))


def value_name(number: int) -> str:
    """What a value is called in the IR, in messages, and in `outputs=`."""
    return f"v{number}"


@collector_paused()
def parse_pir_json(data: bytes, source: str = "the model") -> PirProgram:
    try:
        document = json.loads(decode(data))
        if document["base_code"]["magic"] != "pir":
            raise ValueError('its "magic" is not "pir"')
        (region,) = document["program"]["regions"]
        _require_bounded(region, source)
        return PirProgram(_region(region, count()), int(document["base_code"]["version"]))
    except DAMAGE as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelFileError(f"{source} is not a Paddle 3 program, or is damaged or cut short ({problem})") from error


def _require_bounded(top: Any, source: str) -> None:
    regions = [top]
    depth = 0
    total = 0
    while regions:
        ops = [op for region in regions for block in region["blocks"] for op in block["ops"]]
        require_within("nesting", depth, f"the depth of control flow in {source}")
        require_within("ops", total := total + len(ops), f"the number of ops in {source}")
        regions = [region for op in ops for region in op.get("regions", ())]
        depth = depth + 1


def _region(region: Any, numbers: Iterator[int]) -> PirBlock:
    (block,) = region["blocks"] or [{"ops": []}]
    number = next(numbers)
    result = PirBlock([int(arg["#"]) for arg in block.get("args", ())])
    for index, op in enumerate(block["ops"]):
        dialect, _, name = op["#"].partition(".")
        op_type = PARAMETER if dialect == "p" else f"{_DIALECTS.get(dialect, dialect)}.{name}"
        blocks = [_region(inner, numbers) for inner in op.get("regions", ())]
        result.ops.append(_op(op, op_type, blocks, Location(op_type, number, index, {}, {}, _callstack(op))))
    return result


def _op(op: Any, op_type: str, blocks: list[PirBlock], location: Location) -> PirOp:
    if op["#"] == "p":
        results = [op["O"]]
        attrs = {"name": op["A"][3]}
        if not op.get("OA", [True])[0] or "__non_persistable" in attrs["name"]:
            op_type = SCRATCH
    else:
        results = op.get("O", ())
        attrs = _attributes(op.get("A", ()))
    dialect, _, short_name = op["#"].partition(".")
    if dialect == onednn.DIALECT:
        attrs = onednn.plain_attributes(short_name, attrs)
    declared = None
    if op_type in (PARAMETER, *INPUT_OPS):
        if not isinstance(name := attrs.get("parameter_name") or attrs["name"], str):
            raise ValueError(f"{location} is named {name!r}")
        if op_type == "pd_op.data" and _attributes(op.get("OA", ())).get("persistable") == [True]:
            op_type = PARAMETER  # a buffer
        (result,) = results
        attrs = {"name": name, "col": attrs.get("col")}
        declared = _tensor_type(result["TT"], name)
    operands = [int(operand["%"]) for operand in op.get("I", ())]
    numbers = [int(result["%"]) for result in results]
    return PirOp(op_type, operands, numbers, attrs, blocks, location, declared, results)


def _callstack(op: Any) -> list[bytes]:
    lists = (attr["AT"] for attr in op.get("A", ()) if isinstance(attr, dict) and attr["N"] == "op_callstack")
    return [str(line).encode(errors="replace") for each in lists for line in _attribute(each)]


def _tensor_type(type_: Any, name: str) -> TensorType:
    if type_["#"] != "0.t_dtensor" or any(type_["D"][3:4]):
        raise UnsupportedError(f"{name!r} is not a plain tensor; inputs with LoD are not supported")
    element, dims = type_["D"][:2]
    return TensorType(_dtype(element["#"].partition(".")[2]), tuple(None if dim < 0 else int(dim) for dim in dims))


def _dtype(name: str) -> DType:
    if name not in _DTYPES:
        raise UnsupportedError(f"the element type {name.removeprefix('t_')!r} is not supported")
    return _DTYPES[name]


def _attributes(attrs: Any) -> dict[str, Any]:
    return {str(attr["N"]): _attribute(attr["AT"]) for attr in attrs if attr["N"] != "op_callstack"}


def _attribute(attr: Any) -> Any:
    """Widths differ between versions of the format, so a number is read whatever its kind."""
    if "VD" in attr:
        return _NON_FINITE[attr["VD"]]
    kind = attr["#"].partition(".")[2]
    data = attr.get("D")
    if kind == "a_array":
        return [_attribute(item) for item in data]
    if kind == "a_dtype":
        if data == "bfloat16":  # NumPy has no such type. A cast to it rounds, and other ops take it for float32
            return data
        return None if data.startswith("Undefined") else _dtype(data)
    if kind == "a_scalar":
        return complex(*data[1:]) if data[0].startswith("complex") else _NON_FINITE.get(data[1], data[1])
    return complex(*data) if kind in ("a_c64", "a_c128") else data
