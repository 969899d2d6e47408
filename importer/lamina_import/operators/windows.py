"""Describes the windows that convolutions and pooling slide over their input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import Unsupported
from ..ir import dims, parts
from ..ir.dims import Dim
from ..ir.value import Value
from ..reading.node import Node


@dataclass
class Window:
    """The window along one axis, whose extent without padding is `extent`."""

    extent: Dim
    kernel: int
    stride: int
    dilation: int
    before: Dim
    after: Dim

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def is_even(self) -> bool:
        return dims.is_static(self.before) and self.before == self.after and self.before >= 0

    def count(self) -> Dim:
        room = dims.tidy(self.extent + self.before + self.after - self.span)
        return dims.floor_divide(room, self.stride) + 1

    def share(self, padding: Dim, more_after: bool) -> None:
        """Divides some padding between the two ends."""
        half = dims.floor_divide(padding, 2)
        self.before = half if more_after else dims.tidy(padding - half)
        self.after = dims.tidy(padding - self.before)


def explicit_windows(node: Node, kernel: Sequence[int]) -> list[Window]:
    """Returns a window for each axis after the channels, without regard to `auto_pad`."""
    count = len(kernel)
    pads = node.attribute("pads", [0] * 2 * count)
    strides, dilations = (node.attribute(name, [1] * count) for name in ("strides", "dilations"))
    if min(*kernel, *strides, *dilations) < 1:
        raise Unsupported("its kernel, strides and dilations must be positive")
    columns = (node.shape()[2:], kernel, strides, dilations, pads[:count], pads[count:])
    return [Window(*row) for row in zip(*columns, strict=True)]


def windows_of(node: Node, kernel: Sequence[int]) -> list[Window]:
    windows, mode = explicit_windows(node, kernel), node.attribute("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        for window in windows:
            last = (dims.ceil_divide(window.extent, window.stride) - 1) * window.stride
            padding = dims.tidy(last + window.span - window.extent)
            if dims.sign(padding) != 1:
                padding = dims.maximum(padding, 0)
            window.share(padding, mode == "SAME_UPPER")
    return windows


def per_axis(windows: Sequence[Window], field: str) -> tuple[Any, ...]:
    return tuple(getattr(window, field) for window in windows)


def padded(x: Value, windows: Sequence[Window], value: float = 0) -> Value:
    amounts = {2 + axis: (window.before, window.after) for axis, window in enumerate(windows)}
    return parts.pad(x, amounts, value=value)


def unfolded(x: Value, axis: int, window: Window) -> Value:
    return parts.unfold(x, axis, window.kernel, window.stride, window.dilation)
