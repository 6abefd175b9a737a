"""Dimensions that are known only by name, with the little algebra that reshapes need."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias


class Symbolic(NamedTuple):
    """A positive whole number times some unknowns, which are never negative."""

    coefficient: int
    unknowns: tuple[str, ...]


Size: TypeAlias = int | Symbolic
Dims: TypeAlias = tuple[Size, ...]


def unknown(name: str) -> Symbolic:
    return Symbolic(1, (name,))


def named(name: str) -> Symbolic:
    """The dimension that has this name in the model. No other unknown starts with the same sign."""
    return unknown(f"={name}")


def name_of(size: Symbolic) -> str | None:
    """The model's name for the size, if it is one of the model's dimensions."""
    first = size.unknowns[0][1:]
    return first if size == named(first) else None


def _parts(size: Size) -> tuple[int, tuple[str, ...]]:
    return size if isinstance(size, Symbolic) else (size, ())


def _size(coefficient: int, unknowns: Iterable[str]) -> Size:
    ordered = tuple(sorted(unknowns))
    return Symbolic(coefficient, ordered) if ordered and coefficient else coefficient


def product(sizes: Iterable[Size]) -> Size:
    coefficient = 1
    unknowns: list[str] = []
    for factor, names in map(_parts, sizes):
        coefficient *= factor
        unknowns += names
    return _size(coefficient, unknowns)


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """The exact quotient, or None where the division may leave a remainder."""
    (top, above), (bottom, below) = _parts(dividend), _parts(divisor)
    if bottom == 0 or top % bottom:
        return None
    if not below:
        return _size(top // bottom, above)
    left = Counter(above)
    left.subtract(below)
    return None if min(left.values()) < 0 else _size(top // bottom, left.elements())


def total(sizes: Iterable[Size]) -> Size:
    """The sum. Unlike terms make a new unknown, which is the same for the same terms in any order."""
    terms: Counter[tuple[str, ...]] = Counter()
    for coefficient, unknowns in map(_parts, sizes):
        terms[unknowns] += coefficient
    unlike = sorted(term for term in terms.items() if term[1])
    if len(unlike) > 1:
        return unknown("+" + hashlib.sha256(repr(unlike).encode()).hexdigest()[:24])
    return _size(unlike[0][1], unlike[0][0]) if unlike else 0
