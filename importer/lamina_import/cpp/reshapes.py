"""Spells a change of shape as `unsqueeze`, `squeeze`, `flatten`, `unflatten` or `reshape`."""

from collections.abc import Iterator

from ..ir import dims
from ..ir.dims import Shape
from .call import Call, extents_text, listed
from .extents import Extents, stretched, with_ones, with_rank


def reshaped(x: Call, shape: Shape, extents: Extents) -> Call:
    if dims.without_ones(x.shape) == dims.without_ones(shape):
        return with_ones(x, shape)
    x = x.core if x.core and shape.count(1) < x.shape.count(1) else x
    groups = list(_groups(x.shape, shape))
    is_simple = len(groups) == 1 and min(len(groups[0][1]), len(groups[0][2])) == 1
    is_inferable = sum(not dims.is_static(extent) for extent in shape) <= 1
    if not is_simple and is_inferable and dims.product(shape) == dims.product(x.shape):
        text, settings = extents_text(shape)
        return Call(f"reshape<{text}>($0)", [x], shape, x.kind, settings)

    for axis, old, new in reversed(groups):
        if not old:
            x = with_ones(x, (*x.shape[:axis], 1, *x.shape[axis:]))
        elif len(old) > 1:
            merged = (*x.shape[:axis], dims.product(old), *x.shape[axis + len(old) :])
            x = Call(f"flatten<{axis}, {axis + len(old) - 1}>($0)", [x], merged, x.kind)
        x = _divided(x, axis, new, extents)
    return x


def _groups(old: Shape, new: Shape) -> Iterator[tuple[int, Shape, Shape]]:
    """Yields each run of axes that changes: its first axis, and its extents before and after."""
    while old and new and old[-1] == new[-1]:
        old, new = old[:-1], new[:-1]
    axis = 0
    while old or new:
        counts = ((i, j) for i in range(1, len(old) + 1) for j in range(1, len(new) + 1))
        matching = ((i, j) for i, j in counts if dims.product(old[:i]) == dims.product(new[:j]))
        i, j = next(matching, (len(old), len(new)))
        if old[:i] != new[:j]:
            yield axis, old[:i], new[:j]
        axis, old, new = axis + i, old[i:], new[j:]


def _divided(x: Call, axis: int, parts: Shape, extents: Extents) -> Call:
    shape = dims.with_extent(x.shape, axis, *parts)
    if not parts:
        return with_ones(_divided(x, axis, (1,), extents), shape)
    if shape == x.shape or (len(parts) == 1 and not dims.is_static(*parts)):
        return x
    dynamic = [place for place, extent in enumerate(parts) if not dims.is_static(extent)]
    first, end = dynamic[0] if dynamic else 0, dynamic[-1] + 1 if dynamic else 0
    if len(dynamic) <= 1:
        text, settings = extents_text(parts)
        return Call(f"unflatten<{axis}, {text}>($0)", [x], shape, x.kind, settings)
    if end - first < len(parts):
        coarse = (*parts[:first], dims.product(parts[first:end]), *parts[end:])
        return _divided(_divided(x, axis, coarse, extents), axis + first, parts[first:end], extents)
    other, axes = extents.with_axes(parts)
    return Call(f"unflatten_as<{axis}, {listed(axes)}>($0, $1)", [x, other], shape, x.kind)


def expanded(x: Call, shape: Shape, extents: Extents) -> Call:
    x = with_rank(x, len(shape))
    if all(old != 1 or dims.is_static(new) for old, new in zip(x.shape, shape, strict=True)):
        return stretched(x, shape)
    return Call("expand_as($0, $1)", [x, extents.with_shape(shape)], shape, x.kind)
