"""Does arithmetic on extents, which are numbers or formulas of the inputs' dynamic extents.

ONNX's own shape inference gives a new name to each extent that it cannot compute. Lamina takes a
dynamic extent from a value that has it, so the importer needs the formulas to find such a value.
"""

import functools
import math
import random
from collections.abc import Iterable
from typing import Any, TypeAlias

import sympy

from ..errors import Unsupported

# An extent is an `int` if it is static, and otherwise an expression of SymPy, which has no types.
Dim: TypeAlias = Any
Shape: TypeAlias = tuple[Dim, ...]


class Equation(Exception):
    """The graph works only if a symbol has this value, so it must be translated again with it."""

    def __init__(self, symbol: Dim, value: Dim) -> None:
        self.symbol, self.value = symbol, value


def symbol(name: str) -> Dim:
    return sympy.Symbol(name, integer=True, positive=True)


def is_static(*extents: Dim) -> bool:
    return all(isinstance(extent, int) for extent in extents)


def tidy(extent: Dim) -> Dim:
    """Returns the form of an extent in which equal ones compare as equal."""
    if not isinstance(extent, sympy.Basic):
        return int(extent)
    return int(extent) if extent.is_Integer else _expanded(extent)


@functools.cache
def _expanded(extent: Dim) -> Dim:
    extent = sympy.expand(extent)
    return int(extent) if extent.is_Integer else extent


def product(extents: Iterable[Dim]) -> Dim:
    return tidy(math.prod(extents))


@functools.cache
def ratio(a: Dim, b: Dim) -> Dim:
    """Returns a / b, which may be a fraction."""
    return tidy(sympy.cancel(sympy.sympify(a) / b))


def as_fraction(extent: Dim) -> tuple[Dim, Dim]:
    """Returns the numerator and the denominator of a formula."""
    above, below = sympy.together(extent).as_numer_denom()
    return tidy(above), tidy(below)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """Returns a / b if that is whole for all sizes of the inputs."""
    quotient = ratio(a, b)
    return quotient if is_static(quotient) or quotient.is_integer else None


def floor_divide(a: Dim, b: Dim) -> Dim:
    if is_static(a, b):
        return a // b
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    constant, rest = sympy.sympify(a).as_coeff_Add()
    if isinstance(rest, sympy.floor):
        rest = rest.args[0]  # Rounding before a division by a whole number changes nothing.
    whole = sympy.floor(((rest + constant) / b).expand().as_coeff_Add()[0])
    return tidy(sympy.floor(((rest + constant) / b - whole).expand()) + whole)


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return floor_divide(a + b - 1, b)


def minimum(a: Dim, b: Dim) -> Dim:
    return min(a, b) if is_static(a, b) else tidy(sympy.Min(a, b))


def maximum(a: Dim, b: Dim) -> Dim:
    return max(a, b) if is_static(a, b) else tidy(sympy.Max(a, b))


def depends_on(extent: Dim, variable: Dim) -> bool:
    return not is_static(extent) and variable in extent.free_symbols


@functools.cache
def sign(extent: Dim) -> int | None:
    """Returns -1 if an offset is negative, 1 if it is not, and None if that varies.

    A formula is tried on large inputs. One such as `length - 3` is negative only for inputs that
    are too small for the network, which Lamina refuses when they arrive.
    """
    if is_static(extent):
        return -1 if extent < 0 else 1
    draw = random.Random(0)
    symbols = sorted(extent.free_symbols, key=str)
    samples = [
        extent.xreplace({s: sympy.Integer(draw.randrange(256, 512)) for s in symbols})
        for _ in range(16)
    ]
    signs = {-1 if sample < 0 else 1 for sample in samples}
    return signs.pop() if len(signs) == 1 else None


def changes_sign(extent: Dim) -> bool:
    """Returns whether short or very long inputs give an offset another sign than `sign` finds."""
    if is_static(extent):
        return False
    short, long = (
        extent.xreplace(dict.fromkeys(extent.free_symbols, sympy.Integer(n))) for n in (8, 2**24)
    )
    return bool(long < 0 if sign(extent) == 1 else max(short, long) > 0)


@functools.cache
def keeps_sign(extent: Dim) -> bool:
    """Returns whether an offset has the sign that `sign` finds for all inputs, however short."""
    if is_static(extent):
        return True
    if (usual := sign(extent)) is None:
        return False
    draw = random.Random(0)
    symbols = sorted(extent.free_symbols, key=str)
    sizes = [*range(1, 17), 2**24]
    trials = [dict.fromkeys(symbols, size) for size in sizes]
    trials += [{s: draw.choice(sizes) for s in symbols} for _ in range(16 * (len(symbols) - 1))]
    values = (extent.xreplace({s: sympy.Integer(n) for s, n in each.items()}) for each in trials)
    return all(value.is_finite and usual * value >= 0 for value in values)


def agree(a: Dim, b: Dim) -> Dim:
    """Returns the simpler of two extents that must be equal. Lamina checks that for each batch."""
    if a == b:
        return a
    if is_static(a, b):
        raise Unsupported(f"it needs the extents {a} and {b} to be equal")
    sides = sympy.fraction(sympy.sympify(ratio(a, b)))
    for one, other in (sides[::-1], sides):
        if one.is_Symbol and (other.is_Symbol or other.is_Integer):
            raise Equation(one, tidy(other))
    return min(a, b, key=lambda extent: -1 if is_static(extent) else sympy.count_ops(extent))


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*(with_rank(shape, rank) for shape in shapes), strict=True)
    stretched = ([extent for extent in column if extent != 1] or [1] for column in columns)
    return tuple(functools.reduce(agree, extents) for extents in stretched)


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def with_extent(shape: Shape, axis: int, *extents: Dim) -> Shape:
    """Returns the shape with these extents, of which there may be none, in place of one axis."""
    return (*shape[:axis], *map(tidy, extents), *shape[axis + 1 :])


def without_ones(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)
