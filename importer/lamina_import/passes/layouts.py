"""Moves reshapes and transposes across a `Linear`, so that those on its two sides can cancel."""

from collections import Counter
from dataclasses import replace

from ..ir import dims, parts, views
from ..ir.value import Value


def _keeps_last_axis(view: Value) -> bool:
    if view.op == "permute":
        return bool(view["order"][-1] == view.rank - 1)
    if view.op != "reshape" or min(view.rank, view.inputs[0].rank) < 2:
        return False
    return bool(view.shape[-1] == view.inputs[0].shape[-1])


def _same_view(view: Value, x: Value) -> Value:
    if view.op == "permute":
        return views.permute(x, view["order"])
    return views.reshape(x, (*view.shape[:-1], x.shape[-1]))


def _applied_to(linear: Value, x: Value) -> Value:
    return replace(linear, inputs=(x,), shape=(*x.shape[:-1], linear.shape[-1]))


def move_view_after_linear(value: Value, _: Counter[Value]) -> Value | None:
    """Applies the layer to the value that its input is a plain view of."""
    if not value.is_layer("Linear") or not _keeps_last_axis(view := value.inputs[0]):
        return None
    (x,) = view.inputs
    is_squeeze = view.rank < x.rank and dims.without_ones(view.shape) == dims.without_ones(x.shape)
    if is_squeeze or x.op in ("reshape", "permute"):
        return None
    return _same_view(view, _applied_to(value, x))


def move_view_before_linear(value: Value, uses: Counter[Value]) -> Value | None:
    """Joins a view of the layer's result to the view that its input is anyway."""
    if not _keeps_last_axis(value) or not (linear := value.inputs[0]).is_layer("Linear"):
        return None
    if uses[linear] > 1 or linear.inputs[0].op not in ("reshape", "permute"):
        return None
    return _applied_to(linear, _same_view(value, linear.inputs[0]))


def rebuild_view(value: Value, _: Counter[Value]) -> Value | None:
    """Builds a view again, since its input may have become one that it combines with."""
    if value.op not in ("reshape", "permute", "slice"):
        return None
    (x,) = value.inputs
    if x.op not in ("reshape", "permute"):
        return None
    if value.op == "slice":
        return parts.slice_(x, value.axes[0], *value["range"])
    return (
        views.permute(x, value["order"]) if value.op == "permute" else views.reshape(x, value.shape)
    )
