"""`from_paddle`: Paddle converts a layer of its own, and newir runs the two programs inside Paddle's autograd."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from newir.dygraph.conversion.roles import Options, Roles
from newir.executor.options import CompileOptions
from newir.executor.pairs import Pair
from newir.ir.autodiff.pairs import GRAD, split_pair
from newir.ir.core import Program
from newir.jit.specs import mapped
from newir.static.spec import InputSpec
from newir.support.errors import OptionError, UnsupportedError
from newir.support.flags import NEW_IR, flag
from newir.translator.legacy.program import DTYPE_CODES, EMPTY, LegacyOp, LegacyProgram, LegacyVar, VarKind
from newir.translator.legacy.program_desc import parse_program_desc
from newir.translator.translate import translate

#: Outputs that only the kernels of Paddle fill and read.
_SCRATCH = ("ReserveSpace", "Reserve", "InnerCache")


def from_paddle(
    layer: Any,
    input_spec: Any = None,
    *,
    train: Options = None,
    infer: Options = None,
    options: Mapping[str, Options] | None = None,
) -> Any:
    """Make a layer of Paddle 2.6 run on newir. It still takes and gives Paddle's tensors, and trains as before."""
    roles = Roles.of(options, train, infer)
    try:
        paddle = importlib.import_module("paddle")
    except ImportError as error:
        raise UnsupportedError(f"from_paddle needs Paddle 2.6 in this environment: {error}") from error
    if not paddle.__version__.startswith("2.6."):
        raise UnsupportedError(
            f"from_paddle needs Paddle 2.6, not {paddle.__version__}; save the layer, and use jit.load"
        )
    if not isinstance(layer, paddle.nn.Layer):
        raise OptionError(f"from_paddle takes a paddle.nn.Layer, got {type(layer).__name__}")

    def as_paddles_spec(entry: object) -> object:
        if not isinstance(entry, InputSpec):
            return entry
        return paddle.static.InputSpec(entry.shape, entry.dtype.name, entry.name, entry.stop_gradient)

    static = paddle.jit.to_static(layer, mapped(input_spec, as_paddles_spec), full_graph=True).forward
    bridges: dict[Any, _Bridge] = {}

    def forward(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = static._function_spec.unified_args_and_kwargs(args, kwargs)
        partial = static.get_concrete_program(*args, **kwargs, is_train=layer.training)[1]
        new_ir = flag(NEW_IR)
        is_training = layer.training and paddle.is_grad_enabled()
        key = (partial, new_ir, is_training)
        if key not in bridges:
            bridges[key] = _Bridge(paddle, partial, roles.train if is_training else roles.infer, new_ir)
        return bridges[key](args)

    layer.forward = forward
    return layer


class _Bridge:
    """Runs the programs of one of Paddle's `PartialProgramLayer`s on newir, as a `PyLayer` of Paddle's."""

    def __init__(self, paddle: ModuleType, partial: Any, options: CompileOptions, new_ir: bool) -> None:
        self._paddle = paddle
        self._partial = partial
        partial.training = True  # or there is no backward program; the layer's mode is in the ops already
        forward, backward = (
            parse_program_desc(each.desc.serialize_to_string())
            for each in (partial.forward_program, partial.backward_program)
        )
        self._inputs = [*partial._in_var_names, *(each.name for each in partial._params)]
        self._results = [desc.name() for desc in partial._out_var_descs]
        written = {name for block in forward.blocks for op in block.ops for name in op.writes}
        self._updated = [each for each in partial._params if each.name in written]
        kept = list(dict.fromkeys([*self._results, *(each.name for each in self._updated)]))
        declared = {each.name: each.desc for each in partial._inputs.tolist() if hasattr(each, "desc")}
        inputs = {name: forward.var(name) or _variable(name, declared[name]) for name in self._inputs}
        names = partial._grad_var_names
        gradients = dict(zip(self._inputs, [*names.get("x", ()), *names.get("param", ())]))
        if len(forward.blocks) == 1:
            halves = _halves(forward, backward, inputs, kept, gradients)
        else:  # Paddle's gradients of control flow read the scopes of its own executor
            program = _half(forward, inputs, kept)
            wanted = [
                name for name, gradient in gradients.items() if gradient != EMPTY and inputs[name].type.kind == "f"
            ]
            halves = split_pair(program, wanted)
        self._pair = Pair(*halves, kept, options, new_ir=new_ir)
        self._function = self._autograd_function()

    def _autograd_function(self) -> Any:
        bridge = self
        paddle = self._paddle

        class RunOnNewir(paddle.autograd.PyLayer):  # type: ignore[misc,name-defined]
            @staticmethod
            def forward(ctx: Any, *tensors: Any) -> Any:
                ctx.call = bridge._pair({name: each.numpy() for name, each in zip(bridge._inputs, tensors)})
                ctx.wanted = [not each.stop_gradient for each in tensors]
                found = dict(zip(bridge._pair.results, ctx.call.results))
                for parameter in bridge._updated:
                    parameter.set_value(found[parameter.name])
                outputs = [paddle.to_tensor(found[name]) for name in bridge._results]
                stopped = [bridge._partial._outputs[index].stop_gradient for index in bridge._partial._outputs.var_ids]
                ctx.mark_non_differentiable(
                    *(x for x, stop in zip(outputs, stopped) if stop or not x.is_floating_point())
                )
                ctx.set_materialize_grads(False)
                return tuple(outputs)

            @staticmethod
            def backward(ctx: Any, *gradients: Any) -> Any:
                seeds: dict[str, Any] = {}
                for name, gradient in zip(bridge._results, gradients):
                    if gradient is not None:
                        seeds[name] = gradient.numpy() + seeds[name] if name in seeds else gradient.numpy()
                found = ctx.call.backward([seeds.get(name) for name in bridge._pair.results])
                arrays = [
                    found.get(name + GRAD) if wanted else None for name, wanted in zip(bridge._inputs, ctx.wanted)
                ]
                return tuple(None if each is None else paddle.to_tensor(each) for each in arrays)

        return RunOnNewir

    def __call__(self, args: Sequence[Any]) -> Any:
        tensors, _ = self._partial._prepare_inputs(args)
        outputs = self._function.apply(*tensors, *self._partial._params)
        return self._partial._remove_no_value(self._partial._restore_out(list(outputs)))


def _variable(name: str, desc: Any) -> LegacyVar:
    """Declare an input that no op reads, and that the forward program therefore lacks."""
    return LegacyVar(name, VarKind.TENSOR, int(desc.dtype()), tuple(None if dim < 0 else dim for dim in desc.shape()))


def _half(program: LegacyProgram, inputs: Mapping[str, LegacyVar], outputs: Iterable[str]) -> Program:
    """Translate one of Paddle's programs, after adding the ops by which its executor would name inputs and outputs."""
    block = program.blocks[0]
    block.vars.update({name: replace(var, persistable=False) for name, var in inputs.items()})
    slots: list[tuple[str, Any, Any, Any]] = [
        ("feed_with_place", {}, {"out": [name]}, {"name": name, "place": 1}) for name in inputs
    ]
    slots += [(op.type, op.inputs, op.outputs, op.attrs) for op in block.ops]
    slots += [("shadow_output", {"x": [name]}, {"out": [EMPTY]}, {"name": name}) for name in outputs]
    block.ops[:] = [LegacyOp(*each, 0, index) for index, each in enumerate(slots)]
    return translate(program, {})


def _halves(
    forward: LegacyProgram,
    backward: LegacyProgram,
    inputs: Mapping[str, LegacyVar],
    kept: Sequence[str],
    gradients: Mapping[str, str],
) -> tuple[Program, Program]:
    """Translate both programs. The backward one takes what it reads before it writes, with the forward type."""
    reads: dict[str, None] = {}
    written: set[str] = {EMPTY}
    for op in backward.blocks[0].ops:
        reads |= dict.fromkeys(name for name in op.reads if name not in written)
        written.update(op.writes)
    slots = (slot for op in forward.blocks[0].ops for slot in op.outputs.items())
    made = {name for slot, names in slots if slot not in _SCRATCH for name in names}
    first = _half(forward, inputs, dict.fromkeys([*kept, *(name for name in reads if name in made)]))
    types = {spec.name: spec for spec in (*first.inputs, *first.outputs)}
    types |= {name + GRAD: types[name] for name in kept}
    taken = {
        name: LegacyVar(name, VarKind.TENSOR, DTYPE_CODES[types[name].dtype], types[name].shape or ())
        for name in reads
        if name in types
    }
    given = {
        gradient: name + GRAD
        for name, gradient in gradients.items()
        if gradient != EMPTY and gradient in {*written, *taken}
    }
    second = _half(backward, taken, given)
    for output in second.output_ops:
        output.attrs = {"name": given[output.attrs["name"]]}
    return first, second
