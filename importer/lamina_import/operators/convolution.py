"""Translates convolutions, as Lamina's layers wherever the weights are constants."""

from dataclasses import replace

from ..errors import Unsupported
from ..ir import dims, layers, parts, views
from ..ir.arithmetic import along, apply, matmul
from ..ir.value import Layer, Stored, Value
from ..reading.node import Node, translates
from .windows import Window, explicit_windows, padded, per_axis, unfolded, windows_of


def _weight_shape(node: Node) -> dims.Shape:
    if not dims.is_static(*node.shape(1)):
        raise Unsupported("its weight has a dynamic shape")
    if node.has(2) and len(node.shape(2)) != 1:
        raise Unsupported("its bias is not a vector")
    return node.shape(1)


def _weights(node: Node) -> dict[str, Stored]:
    # An exporter may write zeros for a missing bias, which must not be trained.
    has_bias = node.has(2) and (node.stored(2).trained or node.constant(2).any())
    return {"weight": node.stored(1)} | ({"bias": node.stored(2)} if has_bias else {})


def _layer(
    type_: str, width: int, windows: list[Window], groups: int, weights: dict[str, Stored]
) -> Layer:
    if width % groups != 0 or ("bias" in weights and len(weights["bias"].data) != width):
        raise Unsupported("its weight does not fit its bias or its groups")
    options = {
        "Stride": per_axis(windows, "stride"),
        "Padding": per_axis(windows, "before"),
        "Dilation": per_axis(windows, "dilation"),
        "Groups": groups,
        "NoBias": "bias" not in weights,
    }
    return Layer(type_, {"width": width, "kernel": per_axis(windows, "kernel")}, options, weights)


@translates("Conv")
def convolution(node: Node) -> Value:
    width, channels, *kernel = _weight_shape(node)
    groups, windows = node.attribute("group", 1), windows_of(node, kernel)
    x = layers.with_static_extent(node.value(), 1, channels * groups)
    has_layer = node.is_constant(1, 2) and len(windows) <= 3
    if not has_layer or len(windows) == 3 or not all(window.is_even for window in windows):
        x = padded(x, windows)
        pairs = zip(windows, x.shape[2:], strict=True)
        windows = [replace(window, extent=n, before=0, after=0) for window, n in pairs]
    if not has_layer:
        return _with_bias(node, _as_product(x, node.value(1), windows, groups))
    if len(windows) == 3:
        return _volume(x, _weights(node), windows, groups)
    layer = _layer(f"Conv{len(windows)}d", width, windows, groups, _weights(node))
    return layers.apply_layer(layer, [x], (x.shape[0], width, *(w.count() for w in windows)))


def _volume(x: Value, weights: dict[str, Stored], windows: list[Window], groups: int) -> Value:
    """Convolves each window of slices as an image, whose channels include the window's depth."""
    depth, *plane = windows
    data = weights["weight"].data
    weight = replace(weights["weight"], data=data.reshape(len(data), -1, *data.shape[3:]))
    layer = _layer("Conv2d", len(data), plane, groups, weights | {"weight": weight})

    slabs = views.permute(unfolded(x, 2, depth), (0, 2, 1, 5, 3, 4))
    batch, count, channels, _, *sides = slabs.shape
    images = views.reshape(slabs, (batch * count, channels * depth.kernel, *sides))
    y = layers.apply_layer(layer, [images], (batch * count, len(data), *(w.count() for w in plane)))
    return views.move_axis(views.reshape(y, (batch, count, *y.shape[1:])), 2, 1)


def _as_product(x: Value, weight: Value, windows: list[Window], groups: int) -> Value:
    """Multiplies the weight by the unfolded input, which has been padded already."""
    batch = x.shape[0]
    for axis, window in enumerate(windows, 2):
        # The window's elements become part of the channels.
        x = views.move_axis(unfolded(x, axis, window), -1, 2)
        x = views.reshape(x, (batch, x.shape[1] * window.kernel, *x.shape[3:]))
    inner, sides, width = x.shape[1] // groups, x.shape[2:], weight.shape[0]
    filters = views.reshape(weight, (groups, width // groups, inner))
    y = matmul(filters, views.reshape(x, (batch, groups, inner, dims.product(sides))))
    return views.reshape(y, (batch, width, *sides))


def _with_bias(node: Node, y: Value) -> Value:
    if not node.has(2):
        return y
    return apply("add", y, views.reshape(node.value(2), (y.shape[1],) + (1,) * (y.rank - 2)))


@translates("ConvTranspose")
def transposed_convolution(node: Node) -> Value:
    channels, _, *kernel = _weight_shape(node)
    x = layers.with_static_extent(node.value(), 1, channels)
    windows, groups = explicit_windows(node, kernel), node.attribute("group", 1)
    extras = node.attribute("output_padding", [0] * len(windows))

    mode, sides = node.attribute("auto_pad", "NOTSET"), node.attribute("output_shape")
    if sides is None and mode.startswith("SAME"):
        sides = [window.extent * window.stride for window in windows]
    for window, extra, side in zip(windows, extras, (sides or [])[-len(windows) :], strict=False):
        surplus = dims.tidy(_whole_length(window) + extra - side)
        if dims.sign(surplus) == 1:
            window.share(surplus, mode == "SAME_UPPER")
        else:
            window.before, window.after = 0, surplus
    for window, extra in zip(windows, extras, strict=True):
        window.after -= extra

    has_layer = node.is_constant(1, 2) and len(windows) <= 2
    if has_layer and (y := _transposed_layer(x, _weights(node), windows, groups)):
        return y
    return _with_bias(node, _transposed_as_product(x, node.value(1), windows, groups))


def _whole_length(window: Window) -> dims.Dim:
    return (window.extent - 1) * window.stride + window.span


def _transposed_layer(
    x: Value, weights: dict[str, Stored], windows: list[Window], groups: int
) -> Value | None:
    """Here a window's `before` and `after` are cropped from the result."""
    data = weights["weight"].data
    if len(windows) == 1:
        weights = weights | {"weight": replace(weights["weight"], data=data[:, :, None])}
        windows = [Window(1, 1, 1, 1, 0, 0), *windows]
        row = _transposed_layer(views.unsqueeze(x, 2), weights, windows, groups)
        return row and views.squeeze(row, 2)
    if not dims.is_static(*per_axis(windows, "before"), *per_axis(windows, "after")):
        return None

    # The layer crops both ends alike, and can then give back less than a stride at the end.
    even = [replace(w, before=max(min(w.before, w.after + w.stride - 1), 0)) for w in windows]
    extras = tuple(max(window.before - window.after, 0) for window in even)
    if any(e >= w.stride or w.before < 0 for e, w in zip(extras, windows, strict=True)):
        return None
    width = data.shape[1] * groups
    layer = _layer("ConvTranspose2d", width, even, groups, weights)
    layer.options["OutputPadding"] = extras
    sides = [_whole_length(w) - 2 * w.before + e for w, e in zip(even, extras, strict=True)]
    y = layers.apply_layer(layer, [x], (x.shape[0], width, *sides))
    crops = {
        2 + axis: (done.before - wanted.before, done.before - extra - wanted.after)
        for axis, (wanted, done, extra) in enumerate(zip(windows, even, extras, strict=True))
    }
    return parts.pad(y, crops)


def _transposed_as_product(x: Value, weight: Value, windows: list[Window], groups: int) -> Value:
    """Puts zeros between the inputs, and convolves them with the reversed weight."""
    for axis, window in enumerate(windows, 2):
        spread = parts.pad(views.unsqueeze(x, axis + 1), {axis + 1: (0, window.stride - 1)})
        x = views.reshape(spread, dims.with_extent(x.shape, axis, window.extent * window.stride))
        ends = (window.span - 1 - window.before, window.span - window.stride - window.after)
        x = parts.pad(x, {axis: ends})
        weight = along("flip", weight, axis)
    channels, width, *kernel = weight.shape
    grouped = views.move_axis(
        views.reshape(weight, (groups, channels // groups, width, *kernel)), 2, 1
    )
    weight = views.reshape(grouped, (groups * width, channels // groups, *kernel))
    return _as_product(x, weight, [replace(window, stride=1) for window in windows], groups)
