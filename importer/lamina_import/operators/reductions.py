"""Translates reductions, and the other operators that work along an axis."""

from collections.abc import Sequence

from ..ir import parts, views
from ..ir.arithmetic import along, apply, reduce, size
from ..ir.value import Value
from ..reading.node import Node, translates

# Each of these is a function of each element, a reduction, and a function of the result.
REDUCTIONS = {
    "ReduceSum": (None, "sum", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMax": (None, "amax", None),
    "ReduceMin": (None, "amin", None),
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceSumSquare": ("square", "sum", None),
}


def _kept(node: Node, result: Value, axes: Sequence[int]) -> Value:
    return result if node.attribute("keepdims", 1) else views.squeeze(result, *axes)


@translates(*REDUCTIONS)
def reduction(node: Node) -> Value:
    x, axes = node.value(), node.axes(node.integers(1))
    if not axes and not node.attribute("noop_with_empty_axes"):
        axes = list(range(x.rank))
    before, op, after = REDUCTIONS[node.proto.op_type]
    result = reduce(op, apply(before, x) if before else x, axes)
    return _kept(node, apply(after, result) if after else result, axes)


@translates("ArgMax", "ArgMin")
def position_of_extreme(node: Node) -> Value:
    x, axis, op = node.value(), node.axis(0), node.proto.op_type.lower()
    if node.attribute("select_last_index"):
        from_back = reduce(op, along("flip", x, axis), [axis])
        return _kept(node, apply("sub", size(x.shape[axis] - 1), from_back), [axis])
    return _kept(node, reduce(op, x, [axis]), [axis])


@translates("Softmax", "LogSoftmax")
def softmax(node: Node) -> Value:
    op = "softmax" if node.proto.op_type == "Softmax" else "log_softmax"
    x, axis = node.value(), node.axis(-1)
    # Converting an old opset puts this operator between a Flatten and a Reshape.
    if x.op == "reshape" and (x.rank, axis) == (2, 1) and x.inputs[0].shape[-1:] == x.shape[1:]:
        return views.reshape(along(op, x.inputs[0], -1), x.shape)
    return along(op, x, axis)


@translates("CumSum")
def cumulative_sum(node: Node) -> Value:
    x, (axis,) = node.value(), node.axes(node.integers(1))
    if node.attribute("reverse"):
        x = along("flip", x, axis)
    sums = along("cumsum", x, axis)
    if node.attribute("exclusive"):
        sums = parts.slice_(parts.pad(sums, {axis: (1, 0)}), axis, 0, -1)
    return along("flip", sums, axis) if node.attribute("reverse") else sums
