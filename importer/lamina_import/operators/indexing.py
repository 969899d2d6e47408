"""Translates the operators that take, join and pad parts of tensors."""

import itertools

from ..errors import Unsupported
from ..ir import dims, layers, parts, views
from ..ir.arithmetic import apply, cast, size
from ..ir.positions import arange, counts_up, ramp_of
from ..ir.value import Kind, Value, number, uniform_value
from ..reading.node import Node, translates
from ..reading.operands import as_value, shape_of

PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


@translates("Slice")
def slice_(node: Node) -> Value:
    x, starts, ends = node.value(), node.extents(1), node.extents(2)
    axes = node.axes(node.integers(3, range(len(starts))))
    steps = node.integers(4, [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and dims.is_static(start, x.shape[axis]):
            start = max(start, -x.shape[axis])  # Here ONNX clamps to the first element.
        x = parts.slice_(x, axis, start, end, step)
    return _as_positions(x)


def _as_positions(x: Value) -> Value:
    """Recognises the first entries of a stored range, as in BERT's `position_ids[:, :length]`."""
    if x.op == "narrow" and counts_up(x.inputs[0]) and len(dims.without_ones(x.shape)) == 1:
        return cast(views.reshape(arange(dims.product(x.shape)), x.shape), x.kind)
    return x


@translates("Split")
def split(node: Node) -> list[Value | None]:
    x, axis = node.value(), node.axis(0)
    if node.has(1):
        bounds = [0, *map(dims.tidy, itertools.accumulate(node.extents(1)))]
        dims.agree(bounds[-1], x.shape[axis])
    else:
        count = len(node.proto.output)
        length = dims.ceil_divide(x.shape[axis], count)
        bounds = [*(length * piece for piece in range(count)), x.shape[axis]]
    return [parts.slice_(x, axis, begin, end) for begin, end in itertools.pairwise(bounds)]


@translates("Concat")
def concat(node: Node) -> Value:
    axis = node.axis(0)
    pieces = [as_value(x) for x in node.operands if x is not None and shape_of(x)[axis] != 0]
    return parts.cat(pieces, axis)


@translates("Gather")
def gather(node: Node) -> Value:
    axis, index = node.axis(0), parts.as_index(node.value(1))
    if node.is_constant(0) and axis == 0 and len(node.shape()) == 2:
        table = node.stored(0)
        ids = views.with_rank(views.unexpanded(index), index.rank)
        if table.trained and ids.traced:
            return views.expand(layers.embedding(ids, table), (*index.shape, 1))
    return parts.take(node.value(), axis, index)


@translates("GatherElements")
def gather_elements(node: Node) -> Value:
    x, axis, index = node.value(), node.axis(0), parts.as_index(node.value(1))
    if index.rank != x.rank:
        raise Unsupported("its indices and its data differ in rank")
    return parts.gather(x, axis, index)


@translates("GatherND")
def gather_nd(node: Node) -> Value:
    """Merges the indexed axes into one, and computes positions along that."""
    x, indices = node.value(), parts.as_index(node.value(1))
    first, count = node.attribute("batch_dims", 0), indices.shape[-1]
    if not dims.is_static(count):
        raise Unsupported("the last axis of its indices is dynamic")
    leading, indexed, rest = x.shape[:first], x.shape[first:][:count], x.shape[first + count :]

    flat = number(0, Kind.INT64)
    for axis, extent in enumerate(indexed):
        index = parts.from_front(parts.select(indices, -1, axis), extent)
        if axis > 0 and ramp_of(index) is None:
            # An index outside its own axis must not land on another element.
            is_inside = apply("and", apply("ge", index, 0), apply("lt", index, size(extent)))
            index = apply("where", is_inside, index, size(dims.product(indexed)))
        flat = apply("add", apply("mul", flat, size(extent)), index)

    rows = views.reshape(x, (*leading, dims.product(indexed), *rest))
    if first == 0:
        return parts.take(rows, 0, flat)
    picks = (*leading, dims.product(flat.shape[first:]))
    index = views.expand(views.reshape(flat, picks + (1,) * len(rest)), picks + rest)
    return views.reshape(parts.gather(rows, first, index), flat.shape + rest)


@translates("Pad")
def pad(node: Node) -> Value:
    x, counts = node.value(), node.extents(1)
    axes = node.axes(node.integers(3, range(x.rank)))
    amounts = dict(
        zip(axes, zip(counts[: len(axes)], counts[len(axes) :], strict=True), strict=True)
    )
    mode = PAD_MODES[node.attribute("mode", "constant")]
    fill = views.reshape(node.value(2), ()) if node.has(2) and 0 not in node.shape(2) else None
    value = uniform_value(fill) if fill and mode == "constant" else 0
    if fill is None or value is not None:
        return parts.pad(x, amounts, mode, value or 0)
    is_inside = parts.pad(views.expand(number(True, Kind.BOOL), x.shape), amounts, value=False)
    return apply("where", is_inside, parts.pad(x, amounts), fill)


@translates("Trilu")
def triangle(node: Node) -> Value:
    diagonal = node.value(1) if node.has(1) else number(0, Kind.INT64)
    return parts.triangle(node.value(), bool(node.attribute("upper", 1)), diagonal)
