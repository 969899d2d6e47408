"""Builds the operations that take, join and pad parts of values."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..errors import Unsupported
from . import dims, views
from .arithmetic import along, apply, cast, remainder, size
from .dims import Dim
from .positions import arange, counts_up, ramp_of
from .value import Kind, Value, constant, filled, uniform_value

# A bound of a slice from this one on means the end of the axis, however long that is.
TO_END = 2**30


def slice_(x: Value, axis: int, begin: Dim = 0, end: Dim = TO_END, step: int = 1) -> Value:
    """Returns Python's `begin:end:step` along an axis."""
    axis %= x.rank
    extent = x.shape[axis]
    if step < 0:
        return slice_(along("flip", x, axis), axis, -1 - begin, -1 - end, -step)
    # For a short axis, `length - 3` is negative, and then starts elsewhere than -3 does.
    start = _as_constant(begin, extent)
    if not dims.is_static(start) or start >= -2:
        begin = start
    begin, end = dims.tidy(begin), _as_constant(end, extent)
    if not dims.is_static(begin, end):
        return _dynamic_slice(x, axis, begin, end, step)

    if dims.is_static(extent):
        begin, end, _ = slice(begin, end).indices(extent)
        count = len(range(begin, end, step))
    else:
        end, count = min(end, TO_END), _count(extent, begin, end, step)
    shape = dims.with_extent(x.shape, axis, count)
    if shape == x.shape:
        return x
    if (value := uniform_value(x)) is not None:
        return filled(value, x.kind, shape)
    if x.op == "permute":
        part = slice_(x.inputs[0], x["order"][axis], begin, end, step)
        return views.permute(part, x["order"])
    if x.op == "cat" and x.axes == (axis,) and dims.is_static(extent) and step == 1:
        start = 0
        for piece in x.inputs:
            if start <= begin < end <= start + piece.shape[axis]:
                return slice_(piece, axis, begin - start, end - start)
            start += piece.shape[axis]
    return Value("slice", (x,), shape, x.kind, {"axes": (axis,), "range": (begin, end, step)})


def select(x: Value, axis: int, position: Dim) -> Value:
    extent = x.shape[axis]
    if dims.is_static(extent, position) and not -extent <= position < extent:
        raise Unsupported(f"its index {position} is outside an axis of {extent}")
    position = _as_constant(position, extent)
    return views.squeeze(
        slice_(x, axis, position, TO_END if position == -1 else position + 1), axis
    )


def _as_constant(bound: Dim, extent: Dim) -> Dim:
    """Turns a bound such as `length - 1` into one that counts from the back."""
    bound, offset = dims.tidy(bound), dims.tidy(bound - extent)
    if dims.is_static(bound) or not dims.is_static(offset):
        return bound
    return offset if offset < 0 else TO_END


def _count(extent: Dim, begin: int, end: int, step: int) -> Dim:
    """Returns the length of a slice of a dynamic axis, which is static only if it is 0 or 1."""
    longest = min(-begin, end) if begin < 0 < end < TO_END else TO_END - 1
    if (most := len(range(longest)[begin:end:step])) <= 1:
        return most
    start = begin if begin >= 0 else dims.maximum(extent + begin, 0) if begin > -TO_END else 0
    stop = extent + end if end < 0 else dims.minimum(extent, end) if end < TO_END else extent
    return dims.ceil_divide(dims.tidy(stop - start), step)


def _dynamic_slice(x: Value, axis: int, begin: Dim, end: Dim, step: int) -> Value:
    """Takes a range whose bounds depend on the inputs. Lamina throws if it leaves the axis."""
    extent = x.shape[axis]

    def from_front(bound: Dim) -> Dim:
        if dims.is_static(bound) and abs(bound) >= TO_END:
            return extent if bound > 0 else 0
        # The bounds `64 - length` and `length - 600` are each meant for the sizes that suit them.
        if dims.sign(bound) == 1 or dims.changes_sign(bound):
            return bound
        if dims.sign(bound) is None:
            raise Unsupported(f"its bound {bound} may count from either end")
        return dims.tidy(bound + extent)

    begin, end = from_front(begin), from_front(end)
    count = dims.ceil_divide(dims.tidy(end - begin), step)
    shape = dims.with_extent(x.shape, axis, count)
    if (value := uniform_value(x)) is not None:
        return filled(value, x.kind, shape)
    if dims.is_static(begin) and step == 1 and not dims.is_static(count):
        return Value("narrow", (slice_(x, axis, begin),), shape, x.kind, {"axes": (axis,)})
    index = apply("add", apply("mul", arange(count), step), size(begin))
    return Value("take", (x, index), shape, x.kind, {"axes": (axis,), "wraps": False})


def cat(pieces: Sequence[Value], axis: int) -> Value:
    if len(pieces) == 1:
        return pieces[0]
    axis %= pieces[0].rank
    shape = dims.with_extent(pieces[0].shape, axis, sum(piece.shape[axis] for piece in pieces))
    for piece in pieces:
        pairs = enumerate(zip(shape, piece.shape, strict=True))
        shape = tuple(a if i == axis else dims.agree(a, b) for i, (a, b) in pairs)
    return Value("cat", tuple(pieces), shape, pieces[0].kind, {"axes": (axis,)})


def stack(pieces: Sequence[Value], axis: int) -> Value:
    return cat([views.unsqueeze(piece, axis) for piece in pieces], axis)


def may_be_negative(index: Value) -> bool:
    if index.op == "constant":
        return bool(index["stored"].data.min() < 0)
    ramp = ramp_of(index)
    return ramp is None or not ramp.is_never_negative()


def from_front(index: Value, extent: Dim) -> Value:
    """Returns indices in which none counts from the back."""
    if not may_be_negative(index):
        return index
    if index.op == "constant" and dims.is_static(extent):
        data = index["stored"].data
        return constant(np.where(data < 0, data + extent, data))
    return apply("where", apply("lt", index, 0), apply("add", size(extent), index), index)


def take(x: Value, axis: int, index: Value) -> Value:
    """Replaces an axis by the axes of `index`, which holds positions along it."""
    axis %= x.rank
    shape = dims.with_extent(x.shape, axis, *index.shape)
    if index.op == "expand":
        own = dims.with_rank(index.inputs[0].shape, index.rank)
        part = views.reshape(take(x, axis, index.inputs[0]), dims.with_extent(x.shape, axis, *own))
        return views.expand(part, shape)
    if (ramp := ramp_of(index)) is not None and dims.product(index.shape) == 1:
        return views.reshape(select(x, axis, ramp.start), shape)
    if counts_up(index):
        return views.reshape(slice_(x, axis, 0, dims.product(index.shape)), shape)
    attributes = {"axes": (axis,), "wraps": may_be_negative(index)}
    return Value("take", (x, index), shape, x.kind, attributes)


def gather(x: Value, axis: int, index: Value) -> Value:
    axis %= x.rank
    for other, extent in enumerate(index.shape):
        if other != axis and dims.is_static(extent, x.shape[other]) and extent > x.shape[other]:
            raise Unsupported("its indices have a larger shape than its data")
    if (value := uniform_value(x)) is not None:
        return filled(value, x.kind, index.shape)
    inputs = (x, from_front(index, x.shape[axis]))
    return Value("gather", inputs, index.shape, x.kind, {"axes": (axis,)})


def pad(
    x: Value, amounts: Mapping[int, tuple[Dim, Dim]], mode: str = "constant", value: float = 0
) -> Value:
    """Pads some axes before and after, in one of Lamina's modes. A negative amount crops."""
    if mode == "constant" and value == 0 and _centres_image(amounts):
        shape = tuple(dims.tidy(n + sum(amounts.get(axis, ()))) for axis, n in enumerate(x.shape))
        return Value("pad_as", (x,), shape, x.kind, {"axes": tuple(range(2, x.rank))})
    fixed = {}
    for axis, pair in sorted(amounts.items()):
        before, after = map(dims.tidy, pair)
        # A crop may go on into the constants that the other end adds.
        crops_padding = mode == "constant" and dims.is_static(before, after) and before * after < 0
        if crops_padding:
            x = pad(x, {axis: (max(before, 0), max(after, 0))}, mode, value)
            before, after = min(before, 0), min(after, 0)
        if dims.is_static(before, after) and min(before, after) < 0:
            x = slice_(x, axis, max(-before, 0), after if after < 0 else TO_END)
            before, after = max(before, 0), max(after, 0)
        extent = x.shape[axis]
        longest = {"reflect": extent - 1, "circular": extent}.get(mode)
        if not dims.is_static(before, after) or (
            dims.is_static(longest) and max(before, after) > longest
        ):
            x = _pad_by_indexing(x, axis, before, after, mode, value)
        elif before or after:
            fixed[axis] = (before, after)
    if not fixed:
        return x
    shape = tuple(dims.tidy(n + sum(fixed.get(axis, ()))) for axis, n in enumerate(x.shape))
    attributes = {"axes": (*fixed,), "amounts": (*fixed.values(),), "mode": mode, "value": value}
    return Value("pad", (x,), shape, x.kind, attributes)


def _centres_image(amounts: Mapping[int, tuple[Dim, Dim]]) -> bool:
    """Returns whether dynamic amounts are shared evenly, as a U-Net pads to its skip's size."""
    pairs = {axis: tuple(map(dims.tidy, pair)) for axis, pair in amounts.items()}
    totals = {axis: dims.tidy(sum(pair)) for axis, pair in pairs.items()}
    return (
        not dims.is_static(*totals.values())
        and all(pairs.get(axis, (0, 0)) == (0, 0) for axis in (0, 1))
        and all(dims.sign(total) == 1 for total in totals.values())
        and all(pairs[axis][0] == dims.floor_divide(total, 2) for axis, total in totals.items())
    )


def _pad_by_indexing(
    x: Value, axis: int, before: Dim, after: Dim, mode: str, value: float
) -> Value:
    extent = x.shape[axis]
    places = apply("sub", arange(dims.tidy(extent + before + after)), size(before))
    if mode == "circular":
        index = remainder(places, size(extent))
    elif mode == "reflect":
        period = size(dims.maximum(2 * extent - 2, 1))
        index = remainder(places, period)
        index = apply("minimum", index, apply("sub", period, index))
    else:
        index = apply("clamp", places, 0, size(extent - 1))
    result = take(x, axis, index)
    if mode != "constant":
        return result
    is_inside = views.reshape(apply("eq", index, places), index.shape + (1,) * (x.rank - axis - 1))
    return apply("where", is_inside, result, value)


def unfold(x: Value, axis: int, window: int, step: int, dilation: int) -> Value:
    """Makes an axis count windows, and adds a last axis for the elements of each."""
    count = dims.floor_divide(dims.tidy(x.shape[axis] - dilation * (window - 1) - 1), step) + 1
    shape = (*dims.with_extent(x.shape, axis, count), window)
    return Value("unfold", (x,), shape, x.kind, {"axes": (axis,), "steps": (step, dilation)})


def triangle(x: Value, upper: bool, diagonal: Value) -> Value:
    if (offset := uniform_value(diagonal)) is not None:
        attributes = {"axes": (x.rank - 2, x.rank - 1), "diagonal": offset}
        return Value("triu" if upper else "tril", (x,), x.shape, x.kind, attributes)
    edge = apply("add", views.unsqueeze(arange(x.shape[-2]), 1), views.reshape(diagonal, ()))
    is_kept = apply("ge" if upper else "le", arange(x.shape[-1]), edge)
    return apply("where", is_kept, x, filled(0, x.kind, ()))


def as_index(x: Value) -> Value:
    if x.kind not in (Kind.INT32, Kind.INT64):
        raise Unsupported("its indices are not integers")
    return cast(x, Kind.INT64)
