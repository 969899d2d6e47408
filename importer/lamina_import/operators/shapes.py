"""Translates the operators that read, change or make shapes."""

from ..errors import Unsupported
from ..ir import dims, views
from ..ir.arithmetic import apply, cast, size
from ..ir.positions import arange
from ..ir.value import Kind, Value, filled
from ..reading.load import to_array
from ..reading.node import Node, translates
from ..reading.operands import Operand, sizes_or_known


@translates("Shape")
def shape(node: Node) -> Operand:
    return sizes_or_known(node.shape()[node.attribute("start") : node.attribute("end")])


@translates("Size")
def element_count(node: Node) -> Operand:
    return sizes_or_known(dims.product(node.shape()))


@translates("Reshape")
def reshape(node: Node) -> Value:
    x, extents = node.value(), node.extents(1)
    if not node.attribute("allowzero"):
        extents = [x.shape[axis] if n == 0 else n for axis, n in enumerate(extents)]
    if -1 in extents:
        rest = dims.ratio(dims.product(x.shape), dims.product(n for n in extents if n != -1))
        if getattr(rest, "is_number", False):
            raise Unsupported(f"it cannot give the shape {extents} to {list(x.shape)}")
        extents[extents.index(-1)] = rest
    return views.reshape(x, extents)


@translates("Flatten")
def flatten(node: Node) -> Value:
    x, axis = node.value(), node.attribute("axis", 1)
    return views.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@translates("Squeeze")
def squeeze(node: Node) -> Value:
    x = node.value()
    ones = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    return views.squeeze(x, *node.axes(node.integers(1, ones)))


@translates("Unsqueeze")
def unsqueeze(node: Node) -> Value:
    x, axes = node.value(), node.integers(1)
    return views.unsqueeze(x, *node.axes(axes, x.rank + len(axes)))


@translates("Transpose")
def transpose(node: Node) -> Value:
    x = node.value()
    return views.permute(x, node.attribute("perm", reversed(range(x.rank))))


@translates("Expand")
def expand(node: Node) -> Value:
    return views.expand(node.value(), tuple(node.extents(1)))


@translates("Tile")
def tile(node: Node) -> Value:
    x = node.value()
    for axis, count in enumerate(node.extents(1)):
        extent = x.shape[axis]
        copies = views.expand(views.unsqueeze(x, axis), dims.with_extent(x.shape, axis, count, 1))
        x = views.reshape(copies, dims.with_extent(x.shape, axis, count * extent))
    return x


@translates("DepthToSpace")
def depth_to_space(node: Node) -> Value:
    x, block = node.value(), node.attribute("blocksize")
    batch, channels, height, width = x.shape
    channels = dims.floor_divide(channels, block**2)
    if node.attribute("mode", "DCR") == "DCR":
        cut, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    else:
        cut, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    blocks = views.permute(views.reshape(x, (batch, *cut, height, width)), order)
    return views.reshape(blocks, (batch, channels, height * block, width * block))


@translates("SpaceToDepth")
def space_to_depth(node: Node) -> Value:
    x, block = node.value(), node.attribute("blocksize")
    batch, channels, *sides = x.shape
    height, width = (dims.floor_divide(side, block) for side in sides)
    blocks = views.reshape(x, (batch, channels, height, block, width, block))
    order = (0, 3, 5, 1, 2, 4) if node.attribute("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return views.reshape(views.permute(blocks, order), (batch, channels * block**2, height, width))


@translates("ConstantOfShape")
def constant_of_shape(node: Node) -> Value:
    shape = tuple(node.extents(0))
    if (tensor := node.attribute("value")) is None:
        return filled(0, Kind.REAL, shape)
    data = to_array(tensor)
    return filled(data.item(), Kind.of(data.dtype), shape)


@translates("Range")
def range_(node: Node) -> Value:
    kind, step = node.value().kind, node.constant(2).item()
    if kind is Kind.REAL and any(node.is_constant(i) and node.constant(i) % 1 for i in range(3)):
        raise Unsupported("a range of dynamic length needs whole bounds and a whole step")
    (start,), (limit,), step = node.extents(0), node.extents(1), int(step)
    count = dims.ceil_divide(dims.tidy(limit - start if step > 0 else start - limit), abs(step))
    return cast(apply("add", apply("mul", arange(count), step), size(start)), kind)
