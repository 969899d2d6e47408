"""Translates pooling, as Lamina's layers if PyTorch has the same, and otherwise with `unfold`."""

import math
from dataclasses import replace

import numpy as np

from ..errors import Unsupported
from ..ir import dims, layers, parts, views
from ..ir.arithmetic import apply, reduce, size
from ..ir.positions import arange
from ..ir.value import Kind, Layer, Value, filled
from ..reading.node import Node, translates
from .windows import Window, padded, per_axis, unfolded, windows_of


@translates("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> Value:
    x = node.value()
    return reduce("amax" if "Max" in node.proto.op_type else "mean", x, range(2, x.rank))


@translates("MaxPool")
def max_pool(node: Node) -> list[Value]:
    x, windows = node.value(), windows_of(node, node.attribute("kernel_shape"))
    lowest = -math.inf if x.kind is Kind.REAL else np.iinfo(x.kind.value).min
    if not node.has_output(1) and (y := _as_layer(node, "MaxPool", x, windows)):
        return [y]
    whole = [_with_last_window(node, window) for window in windows]
    y = _pooled("amax", padded(x, whole, lowest), whole)
    return [y, _positions_of_maxima(node, x, whole, lowest)] if node.has_output(1) else [y]


@translates("AveragePool")
def average_pool(node: Node) -> Value:
    x, windows = node.value(), windows_of(node, node.attribute("kernel_shape"))
    counts_padding = bool(node.attribute("count_include_pad"))
    excludes = not counts_padding and any(window.before != 0 for window in windows)
    if y := _as_layer(node, "AvgPool", x, windows, ExcludePadding=excludes):
        return y

    whole = [_with_last_window(node, window) for window in windows]
    if counts_padding and any(
        a != b and a.dilation > 1 for a, b in zip(whole, windows, strict=True)
    ):
        raise Unsupported(
            "with dilations, `ceil_mode` and `count_include_pad`, the standard's own case and ONNX "
            "Runtime disagree on the last window"
        )
    sums = _pooled("sum", padded(x, whole), whole)
    if whole == windows and (counts_padding or all(w.before == w.after == 0 for w in windows)):
        return apply("div", sums, math.prod(per_axis(windows, "kernel")))
    ones = filled(1, Kind.REAL, (1, 1, *x.shape[2:]))
    ones = padded(ones, windows, 1 if counts_padding else 0)
    beyond = [
        replace(a, before=0, after=a.after - b.after) for a, b in zip(whole, windows, strict=True)
    ]
    return apply("div", sums, _pooled("sum", padded(ones, beyond), whole))


def _with_last_window(node: Node, window: Window) -> Window:
    """Returns the window with the further padding at the end that `ceil_mode` implies."""
    if not node.attribute("ceil_mode") or node.attribute("auto_pad", "NOTSET") != "NOTSET":
        return window
    # The last window may reach beyond the padding, but it must start before the input's end.
    longer = replace(window, after=min(window.after + window.stride, window.span) - 1)
    return window if longer.count() == window.count() else longer


def _as_layer(
    node: Node, type_: str, x: Value, windows: list[Window], **more: bool
) -> Value | None:
    fits = all(w.is_even and w.dilation == 1 and 2 * w.before <= w.kernel for w in windows)
    if not fits or len(windows) > 2 or x.kind is not Kind.REAL or not dims.is_static(x.shape[1]):
        return None
    counts = [_with_last_window(node, window).count() for window in windows]
    options = {
        "Stride": per_axis(windows, "stride"),
        "Padding": per_axis(windows, "before"),
        "CeilMode": counts != [window.count() for window in windows],
        **more,
    }
    layer = Layer(f"{type_}{len(windows)}d", {"kernel": per_axis(windows, "kernel")}, options)
    return layers.apply_layer(layer, [x], (*x.shape[:2], *counts))


def _pooled(op: str, x: Value, windows: list[Window]) -> Value:
    for axis, window in enumerate(windows, 2):
        x = views.squeeze(reduce(op, unfolded(x, axis, window), [-1]), -1)
    return x


def _positions_of_maxima(node: Node, x: Value, windows: list[Window], lowest: float) -> Value:
    """Returns the position of each maximum in the flattened input."""
    if any(not dims.is_static(w.before, w.after) for w in windows):
        raise Unsupported("its output `Indices` needs static padding")

    def flat_windows(source: Value) -> Value:
        source = views.unsqueeze(source, -1)
        for axis, window in enumerate(windows, 2):
            source = unfolded(source, axis, window)
            source = views.reshape(source, (*source.shape[:-2], dims.product(source.shape[-2:])))
        return source

    sides = x.shape[2:]
    places = arange(dims.product(sides))
    if node.attribute("storage_order"):
        places = views.permute(views.reshape(places, sides[::-1]), reversed(range(len(sides))))
    candidates = flat_windows(padded(x, windows, lowest))
    places = flat_windows(padded(views.reshape(places, (1, 1, *sides)), windows))
    winners = reduce("argmax", candidates, [-1])
    within = views.squeeze(parts.gather(views.expand(places, candidates.shape), -1, winners), -1)
    planes = views.reshape(arange(dims.product(x.shape[:2])), x.shape[:2] + (1,) * len(sides))
    return apply("add", within, apply("mul", planes, size(dims.product(sides))))
