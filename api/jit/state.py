"""What becomes, in a saved model, of the changes that a call makes to its layer.

A model file can keep tensors from run to run, and no Python object. A change that a later call may read is one of:

- *state*: a tensor that takes another's place. The model sets a parameter.
- a *cache*: something computed from weights and sizes alone, such as anchors or a table of positions. The model leaves
  it out, so that each of its runs does what the next call would do now.
- anything else, such as a counter or the last input. That is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from newir.dygraph import Tensor
from newir.dygraph.conversion.conversion import Conversion, Effect
from newir.dygraph.conversion.objects import is_plain, same_plain
from newir.dygraph.conversion.values import choice_of, tensors_in
from newir.ir import schema
from newir.ir.core import Block, Value
from newir.ir.runtime.transfer import SIZE_OPS
from newir.ir.types import compatible
from newir.support.caller import warn_caller
from newir.support.errors import ConversionError


def state_of(
    conversion: Conversion, feeds: Iterable[Tensor], convert_two_calls: Callable[[], Conversion]
) -> list[tuple[Tensor, int]]:
    """The tensors that each run changes, with the position of each new value among the outputs."""
    results = conversion.results
    state = [(results.outer[each.target], each.output) for each in conversion.writes if each.output is not None]
    effects = [effect for effect in conversion.effects if conversion.is_read(effect)]
    if not all(_replaces_tensor(each) and each.new._data.type.shape == each.old._type.shape for each in effects):
        varying = {conversion.trace.original(tensor).value for tensor in (*feeds, *(tensor for tensor, _ in state))}
        _mark_varying(conversion.program.block, varying)
        caches = [each for each in effects if varying.isdisjoint(_values_in(conversion, each.new))]
        effects = [each for each in effects if not any(each is cache for cache in caches)]
        for effect in effects:
            if not _replaces_tensor(effect):
                raise _refusal(effect)
        _require_settled(caches, convert_two_calls)
        if caches:
            names = ", ".join(sorted({repr(each.key) for each in caches}))
            warn_caller(f"a call changes {names}; each run of the saved model starts afresh")
    return state + [(effect.old, results.output(effect.new)) for effect in effects]


def _replaces_tensor(effect: Effect) -> bool:
    """Whether a change puts a traced tensor in the place of one of the same type, as a parameter can hold."""
    old = effect.old
    new = effect.new
    is_traced = isinstance(old, Tensor) and type(new) is Tensor and type(new._data) is Value
    return is_traced and choice_of(new) is None and compatible(new._data.type, old._type)


def _values_in(conversion: Conversion, contents: object) -> list[Value]:
    trace = conversion.trace
    return [(trace.changed.get(id(each)) or trace.original(each)).value for each in tensors_in(contents)]


def _mark_varying(block: Block, varying: set[Value]) -> bool:
    """Add the values that depend on the elements of those in `varying`, or on chance. Returns whether any op does."""
    found = False
    for op in block:
        is_inner_varying = [_mark_varying(region.block, varying) for region in op.regions]
        reads_varying = op.name not in SIZE_OPS and not varying.isdisjoint(op.inputs)
        if reads_varying or any(is_inner_varying) or schema.effects_of(op) & schema.Effect.RANDOM:
            varying.update(op.results)
            found = True
    return found


def _require_settled(caches: Sequence[Effect], convert_two_calls: Callable[[], Conversion]) -> None:
    """Refuse what a second call changes again. A cache stays as it is, and a counter or a log does not."""
    doubtful = [effect for effect in caches if is_plain(effect.new) or isinstance(effect.new, list)]
    if not doubtful:
        return
    later = {(id(each.mutable.target), each.key): each.new for each in convert_two_calls().effects}
    for effect in doubtful:
        second = later.get((id(effect.mutable.target), effect.key), effect.old)
        if isinstance(effect.new, list):
            is_settled = isinstance(second, list) and len(second) == len(effect.new)
        else:
            is_settled = same_plain(second, effect.new)
        if not is_settled:
            raise _refusal(effect)


def _refusal(effect: Effect) -> ConversionError:
    problem = f"each call changes {effect.key!r} and reads it, which a saved model cannot do"
    return ConversionError(f"{problem}; keep it in a buffer of a fixed shape")
