"""Builds reshapes, permutations and broadcasts.

Exporters write long chains of reshapes and transposes. Any chain only cuts its first value's
elements into runs, and reorders those. So each new step is combined with the chain before it, and
the whole is rebuilt as at most a reshape, a permutation and another reshape.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..errors import Unsupported
from . import dims
from .dims import Dim, Shape
from .value import Value, filled, uniform_value

MAX_RANK = 8


class Factor(NamedTuple):
    """An axis of the finest shape that a chain needs. `place` sorts it into the original order."""

    place: tuple[int, ...]
    extent: Dim


def reshape(x: Value, shape: Iterable[Dim]) -> Value:
    shape = tuple(map(dims.tidy, shape))
    if shape == x.shape:
        return x
    if dims.product(shape) != dims.product(x.shape):
        dims.agree(dims.product(shape), dims.product(x.shape))
        return Value("reshape", (x,), shape, x.kind)
    return _rebuild(*_chain(x), shape) or _reshaped(x, shape)


def permute(x: Value, order: Iterable[int]) -> Value:
    order = tuple(order)
    if sorted(order) != list(range(x.rank)):
        raise Unsupported(f"{list(order)} is not an order of {x.rank} axes")
    plain = _permuted(x, order)
    return x if plain is x else _rebuild(*_chain(plain), plain.shape) or plain


def move_axis(x: Value, axis: int, place: int) -> Value:
    order = [other for other in range(x.rank) if other != axis % x.rank]
    order.insert(place % x.rank, axis % x.rank)
    return permute(x, order)


def unsqueeze(x: Value, *axes: int) -> Value:
    shape = list(x.shape)
    for axis in sorted(axis % (x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Value, *axes: int) -> Value:
    gone = {axis % x.rank for axis in axes}
    return reshape(x, (extent for axis, extent in enumerate(x.shape) if axis not in gone))


def with_rank(x: Value, rank: int) -> Value:
    return reshape(x, dims.with_rank(x.shape, rank))


def unexpanded(x: Value) -> Value:
    return x.inputs[0] if x.op == "expand" else x


def expand(x: Value, shape: Shape) -> Value:
    """Broadcasts `x` against a shape."""
    shape = dims.broadcast(x.shape, shape)
    if (value := uniform_value(x)) is not None:
        return filled(value, x.kind, shape)
    x = with_rank(unexpanded(x), len(shape))
    if all(own != 1 or wanted == 1 for own, wanted in zip(x.shape, shape, strict=True)):
        return x
    return Value("expand", (x,), shape, x.kind)


def _reshaped(x: Value, shape: Shape) -> Value:
    return x if shape == x.shape else Value("reshape", (x,), shape, x.kind)


def _permuted(x: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return x
    shape = tuple(x.shape[axis] for axis in order)
    return Value("permute", (x,), shape, x.kind, {"order": tuple(order)})


def _chain(x: Value) -> tuple[Value, list[Factor]]:
    """Returns the value that `x` is a view of, and that value's factors in the order of `x`."""
    if x.op == "reshape" and dims.product(x.shape) == dims.product(x.inputs[0].shape):
        return _chain(x.inputs[0])
    if x.op != "permute":
        return x, _whole(x)
    (before,) = x.inputs
    root, factors = _chain(before)
    axes = _cut(factors, before.shape)
    if axes is None:
        root, axes = before, [[Factor((i,), n)] * (n != 1) for i, n in enumerate(before.shape)]
    return root, _joined([factor for axis in x["order"] for factor in axes[axis]])


def _whole(x: Value) -> list[Factor]:
    size = dims.product(x.shape)
    return [] if size == 1 else [Factor((0,), size)]


def _cut(factors: Sequence[Factor], shape: Shape) -> list[list[Factor]] | None:
    """Returns the factors of each axis of a shape, or None if an axis would end inside one."""
    left = list(reversed(factors))
    axes: list[list[Factor]] = []
    for needed in shape:
        axes.append([])
        while needed != 1:
            if not left:
                return None
            place, extent = left.pop()
            if (rest := dims.exact_quotient(needed, extent)) is not None:
                axes[-1].append(Factor(place, extent))
                needed = rest
            elif (rest := dims.exact_quotient(extent, needed)) is not None:
                axes[-1].append(Factor((*place, 0), needed))
                left.append(Factor((*place, 1), rest))
                needed = 1
            else:
                return None
    return axes


def _joined(factors: Sequence[Factor]) -> list[Factor]:
    """Joins the neighbours that were neighbours in the original order too."""
    ranks = {place: rank for rank, place in enumerate(sorted(f.place for f in factors))}
    joined: list[Factor] = []
    previous = -2
    for place, extent in factors:
        if ranks[place] == previous + 1:
            joined[-1] = Factor(joined[-1].place, dims.product([joined[-1].extent, extent]))
        else:
            joined.append(Factor((ranks[place],), extent))
        previous = ranks[place]
    return joined


def _rebuild(root: Value, factors: list[Factor], shape: Shape) -> Value | None:
    if (value := uniform_value(root)) is not None:
        return filled(value, root.kind, shape)
    if len(factors) <= 1:
        return _reshaped(root, shape)
    original = sorted(factors, key=lambda factor: factor.place)

    if (order := _order(_cut(factors, shape))) is not None:
        if root.shape[0] == 1 != shape[0] and 1 in shape:
            # The file's batch of 1 should stay in front for as long as possible.
            order.insert(0, order.pop(shape.index(1)))
        before = _reshaped(root, tuple(shape[axis] for axis in order))
        return _permuted(before, [order.index(axis) for axis in range(len(shape))])

    seen = [Factor((factors.index(factor),), factor.extent) for factor in original]
    if (order := _order(_cut(seen, root.shape))) is not None:
        return _reshaped(_permuted(root, order), shape)

    # If the result keeps the first axis, which is likely to be the batch, so do the steps between.
    extents = [factor.extent for factor in original]
    order = [original.index(factor) for factor in factors]
    rest = dims.exact_quotient(extents[0], shape[0]) if root.shape[0] == shape[0] else None
    if rest is not None and (shape[0] == 1 or (order[0] == 0 and rest != 1)):
        extents, order = [shape[0], rest, *extents[1:]], [0, *(axis + 1 for axis in order)]
    if len(extents) >= MAX_RANK:
        return None
    return _reshaped(_permuted(_reshaped(root, tuple(extents)), order), shape)


def _order(axes: list[list[Factor]] | None) -> list[int] | None:
    """Sorts the axes by place, if each is one factor. An axis of extent 1 stays where it is."""
    if axes is None or any(len(factors) > 1 for factors in axes):
        return None
    moving = iter(sorted((factors[0].place, axis) for axis, factors in enumerate(axes) if factors))
    return [next(moving)[1] if factors else axis for axis, factors in enumerate(axes)]
