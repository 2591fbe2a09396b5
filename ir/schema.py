"""How an op is declared: once, by its type rule. Everything else in the IR reads that declaration."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, get_args

import numpy as np

from newir.ir.formula_table import tabled_formula
from newir.ir.formulas import Expression
from newir.ir.registry import Registry
from newir.ir.samples import Sample
from newir.ir.signature import Coercion, Kind, Results, coercion, operand_kind
from newir.ir.types import UNKNOWN, ArrayType, BufferType, ListType, SizeType, TensorType, Type
from newir.support.errors import OpError
from newir.support.limits import require_countable, require_holdable

if TYPE_CHECKING:
    from newir.ir.core import Operation, Region

Function = TypeVar("Function", bound=Callable[..., Any])
#: The default of an attribute that has none.
REQUIRED: Any = object()
_TOO_VAGUE = object()


class Effect(enum.Flag):
    PURE = 0
    RANDOM = enum.auto()
    READS = enum.auto()  # parameters or feeds
    WRITES = enum.auto()  # parameters or fetches
    ORDERED = enum.auto()  # collectives, assertions, terminators


class Operand(NamedTuple):
    name: str
    kind: Kind
    optional: bool


class Attribute(NamedTuple):
    annotation: Any
    coerce: Coercion
    default: Any


class Gradient(NamedTuple):
    """A gradient rule, and the names by which it knows the op's results. See `OpDef.gradient`."""

    rule: Callable[..., Mapping[str, Any]]
    results: Sequence[str]


class OpDef:
    """The declaration of an op. See `op`."""

    def __init__(
        self,
        name: str,
        rule: Callable[..., Any],
        *,
        effects: Effect = Effect.PURE,
        samples: Sequence[Sample] = (),
        ranks: Mapping[str, int] | None = None,
        unranked: bool = False,
        elementwise: bool = False,
        moves_data: bool = False,
        regions: int = 0,
        host: bool = False,
        syncs: bool = False,
        on_host: Sequence[str] = (),
        shape_only: Sequence[str] = (),
    ) -> None:
        self.name = name
        self.rule = rule
        self.effects = effects
        self.samples = samples
        self.ranks = ranks or {}
        self.unranked = unranked or elementwise
        self.regions = regions
        self.elementwise = elementwise
        self.moves_data = moves_data
        self.host = host
        self.syncs = syncs
        self.on_host = on_host
        self.shape_only = shape_only
        self.pure = effects is Effect.PURE
        self.compute: Callable[..., Any] | None = None
        self.expand: Callable[..., Any] | None = None
        self.derivative: Gradient | None = None
        self._element: Callable[..., Expression | None] | None = None
        self._read_signature(rule)

    def _read_signature(self, rule: Callable[..., Any]) -> None:
        """Take the operands, the attributes and the results from the parameters and the annotations of the rule."""
        # From the code object, since `inspect.signature` on every op would slow the import.
        code = rule.__code__
        hints = rule.__annotations__
        if str in map(type, hints.values()):
            hints = inspect.get_annotations(rule, eval_str=True)
        positional = code.co_argcount
        keywords = code.co_kwonlyargcount
        self.variadic = bool(code.co_flags & inspect.CO_VARARGS)
        names = list(code.co_varnames[:positional])
        if self.variadic:
            names.append(code.co_varnames[positional + keywords])
        self.operands = [Operand(name, *operand_kind(hints[name])) for name in names]
        self.positions = {name: position for position, name in enumerate(names)}
        defaults = rule.__kwdefaults__ or {}
        self.attributes = {
            name: Attribute(hints[name], coercion(hints[name]), defaults.get(name, REQUIRED))
            for name in code.co_varnames[positional : positional + keywords]
            if name != "regions"
        }
        returns: Any = hints["return"]
        is_untyped = returns is None or returns is Results
        #: Whether it has exactly one result.
        self.single = not is_untyped and getattr(returns, "__origin__", None) is not tuple
        annotations = [returns] if self.single else get_args(None if is_untyped else returns)
        #: The results' types for when too little is known of the operands to call the rule.
        self._vague = tuple(_VAGUE[operand_kind(annotation)[0].form] for annotation in annotations)

    def reference(self, function: Function) -> Function:
        """Give the op its meaning: `(xp, *arrays, **attrs)`. Results are cast to the inferred element types."""
        self.compute = function
        return function

    def decomposition(self, function: Function) -> Function:
        """Give the op its meaning in terms of other ops: `(builder, *values, **attrs)`."""
        self.expand = function
        return function

    def formula(self, function: Function) -> Function:
        """Give an elementwise op its formula, from which kernels are generated: `(*operands, **attrs)`.

        Each operand is an `Expression` of its own element type, and the result is cast to the inferred type.
        The function returns None for element types that it leaves to the reference.
        """
        self._element = function
        return function

    @property
    def element(self) -> Callable[..., Expression | None] | None:
        """The function that gives its formula, if it has one."""
        return self._element or (tabled_formula(self.name) if self.elementwise else None)

    def gradient(self, function: Function) -> Function:
        """Give the op its gradient: `(builder, *values, **attrs) -> {operand name: gradient}`.

        The names of the rule's parameters say what it reads, which is no more than Paddle's grad op is given:

        dout, out:        the gradient of the first result, and that result. See `gradient_with` for the others.
        x:                the operand of that name; None if it is absent, and a Python list if it is a list.
        x_like, out_like: a tensor of which only the shape and the element type may be read.
        keyword-only:     the attributes of those names. `**attrs` takes them all.

        An operand that the rule leaves out, or maps to None, gets no gradient. The rule of an `elementwise` op gives
        gradients of the result's shape, and they are summed over the broadcast axes for it. An op that has a
        decomposition needs no rule.
        """
        return self.gradient_with("out")(function)

    def gradient_with(self, *results: str) -> Callable[[Function], Function]:
        """Like `gradient`, with names for the leading results: "mask" lets the rule take `mask` and `dmask`.

        A result whose gradient the rule does not take passes none back. One that it takes but that nothing depends on
        comes as zeros, or as None if the parameter has a default.
        """

        def register(function: Function) -> Function:
            self.derivative = Gradient(function, results)
            return function

        return register

    def no_gradient(self) -> None:
        """Say that the results are constant wherever they have a derivative, as those of `floor` and `full_like`."""
        self.gradient(lambda b: {})

    def slots(self, count: int) -> list[Operand]:
        """The declaration of each of `count` operands."""
        if count == len(self.operands):
            return self.operands
        fixed = len(self.operands) - self.variadic
        if count < fixed or not self.variadic:
            raise OpError(f"takes the operands ({', '.join(self.positions)}), got {count}")
        return self.operands[:fixed] + self.operands[fixed:] * (count - fixed)

    def complete(self, given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Every attribute, in its canonical form. `inherited` are another such op's, in place of the defaults."""
        attrs = {}
        for name, attribute in self.attributes.items():
            if name in given:
                try:
                    attrs[name] = attribute.coerce(given[name])
                except OpError as error:
                    raise OpError(f"attribute {name} {error}") from None
            elif inherited is not None:
                attrs[name] = inherited[name]
            elif attribute.default is REQUIRED:
                raise OpError(f"attribute {name} is missing")
            else:
                attrs[name] = attribute.default
        if not given.keys() <= attrs.keys():
            unknown = given.keys() - attrs.keys()
            raise OpError(f"has no attribute {', '.join(sorted(unknown))}; it has {', '.join(attrs) or 'none'}")
        return attrs

    def is_default(self, name: str, value: Any, attrs: Mapping[str, Any]) -> bool:
        """Whether text may leave this one of an op's attributes out."""
        default = self.attributes[name].default if name in self.attributes else REQUIRED
        return default is not REQUIRED and attribute_key(value) == attribute_key(default)

    def from_pairs(self, pairs: Sequence[Any]) -> dict[str, Any]:
        """Like `complete`, for the attributes that another op carries as pairs of a name and a value."""
        if not all(isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs):
            raise OpError(f"the settings of {self.name} must be pairs of a name and a value")
        return self.complete(dict(pairs))

    def infer(
        self, types: Sequence[Type | None], attrs: Mapping[str, Any], regions: Sequence[Region] = ()
    ) -> tuple[Type, ...]:
        """Check the operands' types and give the results'."""
        args = [*map(self._argument, self.slots(len(types)), types)]
        for arg in args:
            if arg is _TOO_VAGUE:
                return self._vague
        if len(regions) != self.regions:
            raise OpError(f"takes {self.regions} regions, got {len(regions)}")
        found = self.rule(*args, **attrs, regions=regions) if regions else self.rule(*args, **attrs)
        return (_result_type(found),) if self.single else tuple(map(_result_type, found or ()))

    def _argument(self, slot: Operand, type_: Type | None) -> Any:
        """What the type rule receives for an operand, or `_TOO_VAGUE` if too little is known to call it."""
        kind = slot.kind
        if type_ is None:
            if not slot.optional:
                raise OpError(f"{slot.name} is missing")
            return None
        if kind.form is None:
            return type_
        if not isinstance(type_, kind.form):
            raise OpError(f"{slot.name} must be {kind.description}, got {type_}")
        if isinstance(type_, ListType):
            if type_.elements is None or not all(map(self._is_enough, type_.elements)):
                return _TOO_VAGUE
            return list(type_.elements)
        if not isinstance(type_, TensorType):
            return type_
        if kind.dtypes and type_.dtype is not None and type_.dtype.kind not in kind.dtypes:
            raise OpError(f"{slot.name} must be {kind.description}, got {type_}")
        if kind.host:
            if kind.host == "scalar" and type_.size not in (1, None):
                raise OpError(f"{slot.name} must be {kind.description}, got {type_}")
            require_countable(type_.size or 0, "integers in a list")
            return type_
        if (rank := self.ranks.get(slot.name)) is not None:
            if type_.shape is None:
                type_ = type_.with_shape((None,) * rank)
            elif len(type_.shape) != rank:
                raise OpError(f"{slot.name} must have {rank} dimensions, got {type_}")
        return type_ if self._is_enough(type_) else _TOO_VAGUE

    def _is_enough(self, type_: TensorType) -> bool:
        return type_.dtype is not None and (self.unranked or type_.shape is not None)

    def __repr__(self) -> str:
        return f"<OpDef {self.name}>"


def _result_type(found: Type | list[TensorType]) -> Type:
    """Of what a type rule gave for one result."""
    if type(found) is TensorType and found.shape:
        require_holdable(found.shape, found.dtype, "the result")
    return ListType(tuple(found)) if isinstance(found, list) else found


_VAGUE: dict[type | None, Type] = {
    None: UNKNOWN,
    TensorType: UNKNOWN,
    ListType: ListType(None),
    SizeType: UNKNOWN,
    BufferType: UNKNOWN,
    ArrayType: ArrayType(UNKNOWN),
}
OPS = Registry[OpDef]()


def op(name: str, **traits: Any) -> Callable[[Callable[..., Any]], OpDef]:
    """Declare an op by its type rule.

    Positional parameters are the operands, keyword-only ones the attributes, and the body infers the result types,
    raising `OpError` for what is outside the op's meaning. The rule runs again on the real shapes before any kernel
    does. It is not called while an operand's element type or rank is unknown; the results are then unknown too.

    effects:     what the op does besides computing its results. Only pure ops are folded or merged.
    samples:     example uses, which the shared tests run.
    ranks:       the rank that each named operand must have.
    unranked:    call the rule even if a rank is unknown.
    elementwise: each result element depends on the operands' elements at the same (broadcast) position.
    moves_data:  the result's elements are copies of the first operand's, so partly known contents carry through.
    regions:     how many it has; the rule receives them as `regions`.
    host:        its reference needs NumPy, so in a program on a GPU it runs on the CPU, between copies.
    syncs:       on a GPU its reference waits for the GPU, as it must if a result's shape depends on contents.
    on_host:     the tensor operands that its reference receives as NumPy arrays, whatever `xp` is.
    shape_only:  the operands of which it reads only the shape and the element type, so they may be on any device.
    """

    def declare(rule: Callable[..., Any]) -> OpDef:
        if OPS.is_taken(name):
            raise OpError(f"{name} is already declared")
        definition = OPS[name] = OpDef(name, rule, **traits)
        return definition

    return declare


def effects_of(operation: Operation) -> Effect:
    """An operation's own effects, and those of its bodies."""
    effects = operation.definition.effects
    for region in operation.regions:
        for inner in region.block:
            if inner.name != "cf.yield":
                effects |= effects_of(inner)
    return effects


def attribute_key(value: Any) -> Any:
    """Equal for two attributes just when they have the same bits: -0.0 is not 0.0, and 1 is not True."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    return value.str if isinstance(value, np.dtype) else repr(value)
