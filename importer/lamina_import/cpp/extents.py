"""Finds the values from which a `forward` takes its dynamic extents.

A dynamic extent is not a number in traced code, so functions such as `positions` and `unflatten_as`
read it from another value. If no value has the extent, one is made for nothing but its shape.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import sympy

from ..errors import Unsupported
from ..ir import dims
from ..ir.dims import Dim, Shape
from ..ir.value import Kind
from .call import Call, Precedence, extents_text, listed


def with_ones(x: Call, shape: Shape) -> Call:
    """Removes and adds axes of extent 1, to give a value this shape."""
    if shape == x.shape:
        return x
    x = core = x.core or x
    removed, added = [], []
    old = new = 0
    while old < x.rank or new < len(shape):
        if old < x.rank and new < len(shape) and x.shape[old] == shape[new]:
            old, new = old + 1, new + 1
        elif old < x.rank and x.shape[old] == 1:
            removed.append(old)
            old += 1
        else:
            added.append(new)
            new += 1
    if removed:
        kept = tuple(extent for axis, extent in enumerate(x.shape) if axis not in removed)
        x = Call(f"squeeze<{listed(removed)}>($0)", [x], kept, x.kind, core=core)
    return Call(f"unsqueeze<{listed(added)}>($0)", [x], shape, x.kind, core=core) if added else x


def with_rank(x: Call, rank: int) -> Call:
    return with_ones(x, dims.with_rank(x.shape, rank))


def stretched(x: Call, shape: Shape) -> Call:
    """Stretches the axes of extent 1 that are static in a shape of the same rank."""
    pairs = zip(x.shape, shape, strict=True)
    wanted = tuple(new if old == 1 and dims.is_static(new) else old for old, new in pairs)
    text, settings = extents_text(wanted)
    return Call(f"expand<{text}>($0)", [x], wanted, x.kind, settings) if wanted != x.shape else x


class Extents:
    def __init__(self, inputs: Sequence[Call]) -> None:
        self.inputs = inputs
        self.values = list(inputs)
        self.ranges: dict[Dim, Call] = {}

    def offer(self, value: Call) -> None:
        if value.varies and not value.is_tuple:
            self.values.append(value)

    def latest(self, fits: Callable[[Shape], bool]) -> Call | None:
        """The latest value is preferred, since it is likely to be in the same block."""
        return next((value for value in reversed(self.values) if fits(value.shape)), None)

    def with_axes(self, extents: Shape) -> tuple[Call, list[int]]:
        """Returns a value, and its axes that have these extents."""
        if found := self.latest(lambda shape: _axes_with(shape, extents) is not None):
            return found, _axes_with(found.shape, extents) or []
        return self.made(extents), list(range(len(extents)))

    def with_shape(self, shape: Shape) -> Call:
        if found := self.latest(lambda other: other == shape):
            return found
        for other in reversed(self.values):
            differing = [i for i, n in enumerate(other.shape) if shape[i : i + 1] != (n,)]
            if other.rank == len(shape) and len(differing) == 1:
                (axis,) = differing
                if axis > 0 and shape[axis] == 1 and dims.is_static(other.shape[axis]):
                    return Call(f"slice<{axis}, 0, 1>($0)", [other], shape, other.kind)
        return self.made(shape)

    def holder(self, extent: Dim) -> tuple[Call, int] | None:
        """Returns a value and its axis with an extent. An input of the model is preferred."""
        candidates = (*self.inputs, *reversed(self.values))
        return next(((x, x.shape.index(extent)) for x in candidates if extent in x.shape), None)

    def made(self, shape: Shape) -> Call:
        """Returns a value of this shape, of which at least one extent is dynamic."""
        total, *lines = (
            with_ones(self.range(extent), dims.with_extent((1,) * len(shape), axis, extent))
            for axis, extent in enumerate(shape)
            if not dims.is_static(extent)
        )
        for line in lines:
            both = dims.broadcast(total.shape, line.shape)
            total = Call("$0 + $1", [total, line], both, Kind.INT64, precedence=Precedence.SUM)
        return stretched(total, shape)

    def range(self, count: Dim) -> Call:
        """Returns the vector of 0, 1, 2 and so on that has a dynamic length."""
        if count not in self.ranges:
            value, axis = self.holder(count) or (self._vector(count), 0)
            line = Call(f"positions<{axis}>($0)", [value], (*(1,) * axis, count), Kind.INT64)
            self.ranges[count] = with_ones(line, (count,))
        return self.ranges[count]

    def _vector(self, count: Dim) -> Call:
        """Returns any vector of this length, by padding, slicing and joining shorter ones."""

        def call(text: str, *inputs: Call) -> Call:
            return Call(text, list(inputs), (count,), Kind.INT64)

        constant, rest = count.as_coeff_Add()
        above, below = dims.as_fraction(count.args[0] if count.func is sympy.floor else count)
        if below != 1 and dims.is_static(below):
            return call(f"slice<0, {below - 1}, to_end, {below}>($0)", self.range(above))
        if constant != 0:
            return call(f"pad<0, {constant}>($0)", self.range(dims.tidy(rest)))
        if count.is_Add and all(dims.sign(term) == 1 for term in count.args):
            first, *others = count.args
            return call("cat<0>($0, $1)", self.range(first), self.range(dims.tidy(sum(others))))
        factor, rounded = count.as_coeff_Mul()
        if factor.is_Integer and factor < 0 and rounded.func is sympy.floor:
            rounded_up = dims.ceil_divide(*dims.as_fraction(-rounded.args[0]))
            return replace(self.range(dims.tidy(-factor * rounded_up)), shape=(count,), core=None)
        for term in count.args if count.is_Add else ():
            if (-term).func is sympy.floor:
                above, below = dims.as_fraction(count - term - (-term).args[0])
                return replace(
                    self.range(dims.ceil_divide(above, below)), shape=(count,), core=None
                )
        if count.is_Mul or count.is_Pow:
            first = count.args[0]
            if dims.sign(first) == 1 and below == 1:
                return call("flatten($0)", self.made((dims.tidy(first), dims.ratio(count, first))))
        if count.func is sympy.Min and len(count.args) == 2 and count.args[0].is_Integer:
            return call(f"slice<0, 0, {count.args[0]}>($0)", self.range(count.args[1]))
        raise Unsupported(f"it needs an axis of length {count}, which no value has")


def _axes_with(shape: Shape, extents: Shape) -> list[int] | None:
    axes: list[int] = []
    for extent in extents:
        axis = next((i for i, own in enumerate(shape) if own == extent and i not in axes), None)
        if axis is None:
            return None
        axes.append(axis)
    return axes
