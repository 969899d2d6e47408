"""The shapes of single convolutions and products."""

import math
from dataclasses import dataclass

Pair = tuple[int, int]  # along the height and the width


@dataclass(frozen=True)
class Convolution:
    batch: int
    inputs: int  # channels
    outputs: int
    image: Pair
    kernel: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1

    def slides(self) -> list[tuple[int, int, int, int, int]]:
        """For each axis, the members of detail::WindowAxis."""
        members = (self.image, self.kernel, self.stride, self.padding, self.dilation)
        return list(zip(*members, strict=True))

    def output_image(self) -> list[int]:
        return [
            (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, stride, padding, dilation in self.slides()
        ]

    def flops(self) -> int:
        """Of the forward pass."""
        depth = math.prod(self.kernel) * self.inputs // self.groups
        return 2 * self.batch * math.prod(self.output_image()) * self.outputs * depth

    def geometry(self) -> str:
        """In C++."""
        y, x = (", ".join(map(str, slide)) for slide in self.slides())
        return f"Geometry{{{{{y}}}, {{{x}}}, {self.inputs}, {self.outputs}, {self.groups}}}"

    def __str__(self) -> str:
        def text(pair: Pair) -> str:
            return f"{pair[0]}" if pair[0] == pair[1] else f"{pair[0]}x{pair[1]}"

        words = [f"{self.batch}x{self.inputs}x{self.image[0]}x{self.image[1]} to {self.outputs}"]
        words.append(f"k{text(self.kernel)}")
        for letter, pair, usual in (
            ("s", self.stride, 1),
            ("p", self.padding, 0),
            ("d", self.dilation, 1),
        ):
            if pair != (usual, usual):
                words.append(f"{letter}{text(pair)}")
        return " ".join(words) + (f" g{self.groups}" if self.groups > 1 else "")


@dataclass(frozen=True)
class Product:
    batch: int
    inputs: int  # features
    outputs: int

    def flops(self) -> int:
        return 2 * self.batch * self.inputs * self.outputs

    def __str__(self) -> str:
        return f"{self.batch}x{self.inputs} to {self.outputs}"


Operation = Convolution | Product
