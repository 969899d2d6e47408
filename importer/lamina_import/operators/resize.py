"""Translates Resize, as `interpolate` if PyTorch has the same mode, and otherwise as a product."""

import math
from fractions import Fraction

import numpy as np
import onnx

from ..errors import Unsupported
from ..ir import dims, parts, views
from ..ir.arithmetic import apply, matmul
from ..ir.dims import Dim
from ..ir.value import Array, Kind, Value, constant
from ..reading.node import Node, evaluate, translates

LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}


@translates("Resize")
def resize(node: Node) -> Value:
    x = node.value()
    if x.kind is not Kind.REAL and node.attribute("mode", "nearest") != "nearest":
        raise Unsupported("Lamina interpolates only real numbers, so cast its input first")
    axes = node.axes(node.attribute("axes", range(x.rank)))
    scales: dict[int, float] = {}
    if node.has(3) and node.shape(3) != (0,):
        sizes = dict(zip(axes, node.extents(3), strict=True))
    else:
        scales = dict(zip(axes, node.constant(2).tolist(), strict=True))
        sizes = {axis: _scaled(x.shape[axis], scale) for axis, scale in scales.items()}
    shape = tuple(sizes.get(axis, extent) for axis, extent in enumerate(x.shape))
    return _as_interpolation(node, x, shape, scales) or _by_weights(node, x, axes, sizes, scales)


def _fraction(scale: float) -> Fraction:
    return Fraction(scale).limit_denominator(1024)


def _scaled(extent: Dim, scale: float) -> Dim:
    if dims.is_static(extent):
        return math.floor(np.float32(extent) * np.float32(scale))
    if _fraction(scale) != scale:
        raise Unsupported(
            f"a dynamic axis needs a scale that float32 holds exactly, unlike {scale}"
        )
    return dims.floor_divide(extent * _fraction(scale).numerator, _fraction(scale).denominator)


def _keeps_aspect_ratio(node: Node) -> bool:
    return bool(node.attribute("keep_aspect_ratio_policy", "stretch") != "stretch")


def _is_plain(node: Node) -> bool:
    options = node.attribute("antialias"), node.attribute("exclude_outside")
    return not any(options) and not _keeps_aspect_ratio(node)


def _as_interpolation(
    node: Node, x: Value, shape: dims.Shape, scales: dict[int, float]
) -> Value | None:
    if x.rank not in LINEAR_MODES or x.kind is not Kind.REAL or not _is_plain(node):
        return None
    for axis in (0, 1):
        is_resized = dims.is_static(shape[axis], x.shape[axis]) and shape[axis] != x.shape[axis]
        if is_resized or scales.get(axis, 1) != 1:
            return None
    leading = tuple(map(dims.agree, x.shape[:2], shape[:2]))
    ratios = [dims.ratio(new, old) for new, old in zip(shape[2:], x.shape[2:], strict=True)]
    given = [Fraction(scales.get(axis, 1)) for axis in range(2, x.rank)]
    # Coordinates follow the scale, which is not the ratio of the sizes if those were rounded.
    is_rounded = bool(scales) and given != ratios
    if is_rounded and (len(set(given)) > 1 or dims.is_static(*x.shape[2:])):
        return None
    if (mode := _mode(node, x.rank, shape[2:], dims.is_static(*ratios))) is None:
        return None
    factor = given[0] if is_rounded else None
    if len(set(ratios)) == 1 and dims.is_static(ratios[0]):
        factor = Fraction(ratios[0])
    corners = node.attribute("coordinate_transformation_mode") == "align_corners"
    attributes = {"mode": mode, "align_corners": corners, "factor": factor}
    return Value("interpolate", (x,), leading + shape[2:], x.kind, attributes)


def _mode(node: Node, rank: int, sides: dims.Shape, repeats: bool) -> str | None:
    """Returns Lamina's name for the node's mode. `repeats` says that every ratio is whole."""
    mode = node.attribute("mode", "nearest")
    coordinates = node.attribute("coordinate_transformation_mode", "half_pixel")
    if coordinates == "pytorch_half_pixel" and 1 not in sides:
        coordinates = "half_pixel"
    if mode == "nearest":
        rounding = node.attribute("nearest_mode", "round_prefer_floor")
        if (coordinates, rounding) == ("asymmetric", "floor"):
            return "nearest"
        if coordinates == "half_pixel" and rounding.startswith("round") and repeats:
            return "nearest"
        exact = (("half_pixel", "round_prefer_ceil"), ("tf_half_pixel_for_nn", "floor"))
        return "nearest_exact" if (coordinates, rounding) in exact else None
    if coordinates not in ("half_pixel", "align_corners"):
        return None
    if mode == "cubic":
        return "bicubic" if rank == 4 and node.attribute("cubic_coeff_a", -0.75) == -0.75 else None
    return LINEAR_MODES[rank]


def _by_weights(
    node: Node, x: Value, axes: list[int], sizes: dict[int, Dim], scales: dict[int, float]
) -> Value:
    """Resizing is a linear map of each axis, whose matrix onnx's reference implementation gives."""
    crops = node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    roi = node.constant(1).reshape(2, -1) if crops else np.tile([[0.0], [1.0]], len(axes))
    keeps_ratio = _keeps_aspect_ratio(node)
    original, outside = x.shape, []
    for place, axis in enumerate(axes):
        is_same = sizes[axis] == original[axis] and scales.get(axis, 1) == 1
        if is_same and roi[:, place].tolist() == [0, 1] and not keeps_ratio:
            continue
        # With a fixed aspect ratio, the other axes have a say in the scale of this one.
        together = [axis, *(other for other in axes if keeps_ratio and other != axis)]
        extents = [original[other] for other in together]
        targets = [(scales or sizes)[other] for other in together]
        if not dims.is_static(*extents, *(sizes[other] for other in together)):
            raise Unsupported(
                "on a dynamic axis, Lamina has only the modes of PyTorch's interpolate"
            )
        weights = _weights(node, extents, targets, roi[:, [axes.index(a) for a in together]])

        if node.attribute("mode", "nearest") == "nearest":
            x = parts.take(x, axis, constant(weights.argmax(0)))
        else:
            last = matmul(views.move_axis(x, axis, -1), constant(weights))
            x = views.move_axis(last, -1, axis)
        if crops and not weights.any(0).all():
            outside.append(~weights.any(0).reshape(-1, *[1] * (x.rank - axis - 1)))
    for mask in outside:
        x = apply("where", constant(mask), node.attribute("extrapolation_value", 0.0), x)
    return x


def _weights(node: Node, extents: list[int], targets: list[float], roi: Array) -> Array:
    """Returns the (old, new) matrix of the first of these axes, by resizing an identity matrix."""
    count = extents[0]
    identity = np.eye(count).reshape(count, count, *[1] * (len(extents) - 1))
    proto = onnx.helper.make_node("Resize", [], ["y"], axes=range(1, len(extents) + 1))
    replaced = ("axes", "extrapolation_value")
    proto.attribute.extend(a for a in node.proto.attribute if a.name not in replaced)
    given = (
        [np.array(targets, np.float32), None]
        if isinstance(targets[0], float)
        else [None, np.array(targets)]
    )
    probe = np.broadcast_to(identity, (count, *extents))
    (resized,) = evaluate(proto, [probe, roi.ravel(), *given], node.opset)
    return resized.reshape(*resized.shape[:2], -1)[:, :, 0]
