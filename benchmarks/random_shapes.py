"""Draws convolutions and products of every kind. A seed gives the same ones on every machine."""

import math
import random

from operations import Convolution, Operation, Product

CONVOLUTIONS = {
    "plain": 3,
    "odd channels": 3,
    "first layer": 3,
    "few outputs": 2,
    "strided": 3,
    "dilated": 2,
    "grouped": 2,
    "depthwise": 3,
}
# The count, and the ranges of the rows, the inputs and the outputs.
PRODUCTS = {
    "large product": (3, (256, 4096), (256, 4096), (256, 4096)),
    "few rows": (2, (1, 16), (512, 8192), (512, 8192)),
    "few columns": (2, (256, 32768), (128, 8192), (1, 16)),
    "shallow product": (2, (256, 32768), (2, 32), (128, 8192)),
}
SECONDS = (2e-3, 25e-3)  # the range of `estimate`


class Dice:
    """It uses only random(), whose sequence Python promises to keep."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed).random

    def pick(self, *choices: int) -> int:
        return choices[int(self.random() * len(choices))]

    def between(self, low: int, high: int) -> int:
        """Uniform in the logarithm."""
        return int(low * ((high + 1) / low) ** self.random())


def draw_convolution(dice: Dice, kind: str) -> Convolution:
    height = dice.between(7, 224)
    width = dice.pick(height, height, dice.between(max(7, height // 2), 2 * height))
    inputs, outputs = 8 * dice.between(2, 64), 8 * dice.between(2, 64)
    kernel, stride, dilation, groups = dice.pick(1, 3, 3, 5, 7), 1, 1, 1
    if kind == "odd channels":
        inputs, outputs = dice.between(5, 200) | 1, dice.between(9, 200) | 1
    elif kind == "first layer":
        inputs, outputs = dice.pick(1, 3), dice.between(8, 96)
        kernel, stride = dice.pick(3, 5, 7), dice.pick(1, 2)
    elif kind == "few outputs":
        outputs = dice.between(1, 7)
    elif kind == "strided":
        stride = dice.pick(2, 2, 3)
    elif kind == "dilated":
        kernel, dilation = dice.pick(3, 3, 5), dice.pick(2, 3, 4)
    elif kind == "grouped":
        groups, kernel = dice.pick(2, 3, 4, 8, 32), dice.pick(1, 3, 3, 5)
        inputs, outputs = groups * dice.between(4, 64), groups * dice.between(4, 64)
    elif kind == "depthwise":
        groups = inputs = outputs = dice.between(16, 512)
        kernel, stride = dice.pick(3, 3, 5, 7), dice.pick(1, 1, 2)
    padding = dice.pick(0, 1, 1) * dilation * (kernel // 2)
    return Convolution(
        batch=dice.between(1, 256),
        inputs=inputs,
        outputs=outputs,
        image=(height, width),
        kernel=(kernel, kernel),
        stride=(stride, stride),
        padding=(padding, padding),
        dilation=(dilation, dilation),
        groups=groups,
    )


def estimate(shape: Operation) -> float:
    """Roughly PyTorch's seconds on two cores, for both passes. It only keeps sizes in a range."""
    groups, taps, before, after = 1, 1, 1, 1
    if isinstance(shape, Convolution):
        groups, taps = shape.groups, math.prod(shape.kernel)
        before, after = math.prod(shape.image), math.prod(shape.output_image())
    inputs, outputs = shape.inputs // groups, shape.outputs // groups
    # Few channels cost as much as a register of them, and a depthwise one as much as four.
    lanes = 4 if groups == shape.inputs > 1 else max(inputs, 16) * max(outputs, 16)
    flops = 6 * shape.batch * after * taps * groups * lanes
    floats = shape.batch * (before * shape.inputs + after * shape.outputs)
    floats += taps * inputs * shape.outputs
    return flops / 200e9 + 12 * floats / 15e9


def draw(dice: Dice, kind: str) -> Operation:
    shape: Operation
    while True:
        if kind in PRODUCTS:
            shape = Product(*(dice.between(*limits) for limits in PRODUCTS[kind][1:]))
        else:
            shape = draw_convolution(dice, kind)
            if min(shape.output_image()) < 1:
                continue
        if SECONDS[0] < estimate(shape) < SECONDS[1]:
            return shape


def random_shapes(seed: int) -> list[tuple[str, Operation]]:
    """Each with its kind."""
    dice = Dice(seed)
    counts = CONVOLUTIONS | {kind: each[0] for kind, each in PRODUCTS.items()}
    return [(kind, draw(dice, kind)) for kind, count in counts.items() for _ in range(count)]
