"""Symbolic sizes: integers that are known only when a program runs.

A `Symbol` is a polynomial over atoms, such as an input's height or a quotient. It has one normal form, so `==` on two
sizes means "provably equal", which is what decides whether a reshape is free or two axes can be merged. A comparison
that only the run can decide is itself a size, 0 or 1. Every function here also takes plain ints, and then gives one.
"""

from __future__ import annotations

import enum
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TypeAlias

_MEMO = 1 << 14  # results kept of each operation; a model has few distinct sizes


class Operator(enum.IntEnum):
    VARIABLE = enum.auto()
    FLOOR_DIVIDE = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    SELECT = enum.auto()
    EQUAL = enum.auto()
    NOT_EQUAL = enum.auto()
    LESS = enum.auto()


_COMPARISONS = (Operator.EQUAL, Operator.NOT_EQUAL, Operator.LESS)


class Atom:
    """What a polynomial cannot see into. A variable's one operand is its number."""

    __slots__ = ("_hash", "least", "operands", "operator", "weight")

    def __init__(self, operator: Operator, operands: tuple[Size, ...], least: float) -> None:
        self.operator = operator
        self.operands = operands
        self.least = least
        self.weight: int = 1 + sum(map(weight, operands))
        self._hash = hash((int(operator), operands, least))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and (self._hash, self.operands) == (other._hash, other.operands)


#: A product of atoms, in the order of their hashes. The empty product is 1.
Monomial: TypeAlias = tuple[Atom, ...]


class Symbol:
    __slots__ = ("_hash", "least", "terms", "weight")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        #: Each monomial with its coefficient, the constant last.
        self.terms = tuple(sorted(terms.items(), key=_term_order) if len(terms) > 1 else terms.items())
        self.least: float = 0
        self.weight = len(terms)
        for monomial, coefficient in self.terms:
            self.least += _least_of_term(monomial, coefficient)
            for atom in monomial:
                self.weight += atom.weight
        self._hash = hash(self.terms)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self._hash == other._hash and self.terms == other.terms

    def __bool__(self) -> bool:
        raise TypeError("this size is known only at run time")

    def __add__(self, other: Size) -> Size:
        return _add(self, other)

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __sub__(self, other: Size) -> Size:
        return _add(self, -other)

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    @property
    def atom(self) -> Atom | None:
        """The atom that it is, if it is no more than one."""
        monomial, coefficient = self.terms[0]
        return monomial[0] if len(self.terms) == len(monomial) == coefficient == 1 else None


Size: TypeAlias = int | Symbol


def _term_order(term: tuple[Monomial, int]) -> tuple[int, int]:
    return -len(term[0]), hash(term[0])


def _least_of_term(monomial: Monomial, coefficient: int) -> float:
    bound: float = coefficient
    for atom in monomial:
        if coefficient < 0 or (atom.least < 0 and len(monomial) > 1):
            return -math.inf
        bound *= atom.least
    return bound


def least(size: Size) -> float:
    """A bound that it is never below."""
    return size if isinstance(size, int) else size.least


def weight(size: Size) -> int:
    """How large its expression is."""
    return 0 if isinstance(size, int) else size.weight


def _terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return (((), size),) if isinstance(size, int) else size.terms


def polynomial(terms: Iterable[tuple[Monomial, int]]) -> Size:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    if 0 in totals.values():
        totals = {monomial: coefficient for monomial, coefficient in totals.items() if coefficient}
    return Symbol(totals) if any(totals) else totals.get((), 0)


@lru_cache(maxsize=_MEMO)
def _atom(operator: Operator, operands: tuple[Size, ...], bound: float) -> Symbol:
    return Symbol({(Atom(operator, operands, bound),): 1})


def variable(number: int, bound: float = 0) -> Symbol:
    """An unknown that is at least `bound`."""
    return _atom(Operator.VARIABLE, (number,), bound)


@lru_cache(maxsize=_MEMO)
def _add(a: Size, b: Size) -> Size:
    return a if b == 0 else polynomial([*_terms(a), *_terms(b)])


@lru_cache(maxsize=_MEMO)
def _multiply(a: Size, b: Size) -> Size:
    if b == 1:
        return a
    if isinstance(b, int):
        return polynomial([(monomial, coefficient * b) for monomial, coefficient in _terms(a)])
    return polynomial([(tuple(sorted(x + y, key=hash)), p * q) for x, p in _terms(a) for y, q in b.terms])


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = size * total
    return total


@lru_cache(maxsize=_MEMO)
def exact_quotient(a: Size, b: Size) -> Size | None:
    """The q for which `a == q * b` whatever the variables are, if one can be found."""
    if a == b:
        return 1
    if isinstance(b, int) and b:
        is_exact = all(coefficient % b == 0 for _, coefficient in _terms(a))
        return polynomial([(monomial, coefficient // b) for monomial, coefficient in _terms(a)]) if is_exact else None
    divisor, factor = _terms(b)[0]
    terms = []
    for monomial, coefficient in _terms(a):
        rest = Counter(monomial)
        rest.subtract(divisor)
        if factor and coefficient % factor == 0 and min(rest.values(), default=0) >= 0:
            terms.append((tuple(rest.elements()), coefficient // factor))
    # Beside a divisor of several terms, some of `a`'s come from its later ones. Its first has the highest degree.
    degree = max((len(monomial) for monomial, _ in terms), default=0)
    candidates = polynomial(terms), polynomial(term for term in terms if len(term[0]) == degree)
    return next((quotient for quotient in candidates if quotient * b == a), None)


@lru_cache(maxsize=_MEMO)
def _floor_divide(a: Size, b: Size) -> Size:
    """Whoever divides has checked that `b` is not zero."""
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if not isinstance(b, int) or b <= 0:
        return _atom(Operator.FLOOR_DIVIDE, (a, b), 0 if min(least(a), least(b)) >= 0 else -math.inf)
    whole = polynomial((monomial, factor // b) for monomial, factor in _terms(a) if not monomial or factor % b == 0)
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    remainder = dict(rest.terms).get((), 0)
    inner = _as_atom(rest - remainder)
    if inner and inner.operator is Operator.FLOOR_DIVIDE and isinstance(inner.operands[1], int):
        dividend, divisor = inner.operands  # (x // c + r) // b is (x + r * c) // (c * b)
        if least(divisor) > 0:
            return whole + (dividend + remainder * divisor) // (divisor * b)
    return whole + _atom(Operator.FLOOR_DIVIDE, (rest, b), rest.least // b if rest.least > -math.inf else -math.inf)


def _as_atom(size: Size) -> Atom | None:
    return None if isinstance(size, int) else size.atom


def floor_divide(a: Size, b: Size) -> Size:
    """A quotient by zero is zero, so that it can be worked out before its divisor is checked."""
    return 0 if b == 0 else a // b


def ceil_div(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


@lru_cache(maxsize=_MEMO)
def maximum(a: Size, b: Size) -> Size:
    if least(a - b) >= 0:
        return a
    return b if least(b - a) >= 0 else _atom(Operator.MAX, (a, b), max(least(a), least(b)))


@lru_cache(maxsize=_MEMO)
def minimum(a: Size, b: Size) -> Size:
    if least(b - a) >= 0:
        return a
    return b if least(a - b) >= 0 else _atom(Operator.MIN, (a, b), min(least(a), least(b)))


def select(condition: Size, a: Size, b: Size) -> Size:
    if isinstance(condition, int):
        return a if condition else b
    return a if a == b else _atom(Operator.SELECT, (condition, a, b), min(least(a), least(b)))


@lru_cache(maxsize=_MEMO)
def equal(a: Size, b: Size) -> Size:
    difference = a - b
    if isinstance(difference, int):
        return int(difference == 0)
    step = math.gcd(*(coefficient for monomial, coefficient in difference.terms if monomial))
    if dict(difference.terms).get((), 0) % step or least(difference) > 0 or least(-difference) > 0:
        return 0
    return _atom(Operator.EQUAL, (a, b), 0)


@lru_cache(maxsize=_MEMO)
def less(a: Size, b: Size) -> Size:
    if least(b - a) > 0:
        return 1
    return 0 if least(a - b) >= 0 else _atom(Operator.LESS, (a, b), 0)


def less_equal(a: Size, b: Size) -> Size:
    return negate(less(b, a))


def not_equal(a: Size, b: Size) -> Size:
    same = equal(a, b)
    return 1 - same if isinstance(same, int) else _atom(Operator.NOT_EQUAL, (a, b), 0)


def negate(condition: Size) -> Size:
    return equal(condition, 0)


def every(conditions: Iterable[Size]) -> Size:
    return product(dict.fromkeys(conditions))


def either(a: Size, b: Size) -> Size:
    return 1 if 1 in (a, b) else maximum(a, b)


def is_condition(size: Size) -> bool:
    """Whether it can only be 0 or 1."""
    if isinstance(size, int):
        return size in (0, 1)
    monomial, coefficient = size.terms[0]
    return len(size.terms) == coefficient == 1 and all(atom.operator in _COMPARISONS for atom in monomial)


def apply(operator: Operator, *operands: Size) -> Size:
    return _FUNCTIONS[operator](*operands)


_FUNCTIONS: dict[Operator, Callable[..., Size]] = {
    Operator.FLOOR_DIVIDE: floor_divide,
    Operator.MIN: minimum,
    Operator.MAX: maximum,
    Operator.SELECT: select,
    Operator.EQUAL: equal,
    Operator.NOT_EQUAL: not_equal,
    Operator.LESS: less,
}


def evaluate(size: Size, variables: Callable[[int], int]) -> int:
    """Its value, given that of each variable by its number."""
    if isinstance(size, int):
        return size

    def of_atom(atom: Atom) -> Size:
        operands = [evaluate(each, variables) for each in atom.operands]
        return variables(*operands) if atom.operator is Operator.VARIABLE else apply(atom.operator, *operands)

    return int(least(sum(coefficient * product(map(of_atom, monomial)) for monomial, coefficient in size.terms)))
