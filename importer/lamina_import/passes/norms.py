"""Recovers LayerNorm, RMSNorm and GroupNorm, still without their weights."""

from collections import Counter
from collections.abc import Iterator

from ..ir import dims, layers
from ..ir.value import Value
from .algebra import either_order, number_in, unshifted


def recover(value: Value, _: Counter[Value]) -> Value | None:
    for x, radicand in _divisions_by_roots(value):
        mean_square, eps = unshifted(radicand)
        axes = mean_square.axes
        if mean_square.op != "mean" or not x.traced or eps <= 0:
            continue
        (squares,) = mean_square.inputs
        if squares.op != "square" or squares.inputs[0] is not x:
            continue
        if axes != tuple(range(x.rank - len(axes), x.rank)):
            continue
        if x.op == "sub":
            original, mean = x.inputs
            if mean.op == "mean" and mean.inputs[0] is original and mean.axes == axes:
                return layers.norm("LayerNorm", original, len(axes), eps)
        return layers.norm("RMSNorm", x, len(axes), eps)
    return None


def _divisions_by_roots(value: Value) -> Iterator[tuple[Value, Value]]:
    """Yields each a and b for which the value may be a / sqrt(b)."""
    if value.op == "div" and value.inputs[1].op == "sqrt":
        yield value.inputs[0], value.inputs[1].inputs[0]
    for x, factor in either_order(value, "mul"):
        if factor.op == "rsqrt" or (factor.op == "pow" and number_in(factor.inputs[1]) == -0.5):
            yield x, factor.inputs[0]
        elif factor.op == "div" and number_in(factor.inputs[0]) == 1:
            yield from ((x, root.inputs[0]) for root in factor.inputs[1:] if root.op == "sqrt")


def recover_groups(value: Value, _: Counter[Value]) -> Value | None:
    """PyTorch reshapes each group into one channel, normalises the channels, and reshapes back."""
    if value.op != "reshape" or not (norm := value.inputs[0]).is_layer("GroupNorm"):
        return None
    layer, (grouped,) = norm["layer"], norm.inputs
    if layer.weights or grouped.op != "reshape" or value.rank < 2:
        return None
    x, groups = grouped.inputs[0], layer.sizes["groups"]
    fits = x.shape == value.shape and x.shape[0] == grouped.shape[0]
    if fits and dims.is_static(x.shape[1]) and x.shape[1] % groups == 0:
        return layers.group_norm(x, groups, layer.options["Eps"])
    return None
