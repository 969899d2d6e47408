"""Runs single convolutions and products in PyTorch, as a worker of kernels.py.

usage: pytorch_kernel_worker.py THREADS

{"shape", "file"} takes the inputs from a file that kernels.hpp wrote. The reply gives, for each
mode, its back end and how far the file's results are from its own. {"mode", "pass", "seconds"} then
times that shape.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from operations import Convolution, Product
from pytorch_worker import set_up_cpu
from worker import Worker, time_calls

RESULTS = ("dx", "dweight", "dbias", "y")


@dataclass(frozen=True)
class Mode:
    backend: str
    forward: Callable[[], torch.Tensor]
    backward: Callable[[], Sequence[torch.Tensor]]

    def both(self) -> list[torch.Tensor]:
        y = self.forward()
        return [*self.backward(), y]


def read(file: str, shapes: list[tuple[int, ...]]) -> list[torch.Tensor]:
    """The four inputs, and then the results, which have the same shapes."""
    floats = torch.frombuffer(bytearray(Path(file).read_bytes()), dtype=torch.float32)
    pieces = floats.split([math.prod(shape) for shape in shapes * 2])
    return [piece.view(shape) for piece, shape in zip(pieces, shapes * 2, strict=True)]


def copy(tensor: torch.Tensor, layout: torch.memory_format) -> torch.Tensor:
    """It is aligned, and has the layout's strides even along an axis of one element."""
    return torch.empty(tensor.shape, memory_format=layout).copy_(tensor)


def convolution(shape: Convolution, file: str) -> tuple[dict[str, Mode], list[torch.Tensor]]:
    filters = (*shape.kernel, shape.inputs // shape.groups, shape.outputs)
    before = (shape.batch, *shape.image, shape.inputs)
    after = (shape.batch, *shape.output_image(), shape.outputs)
    arrays = read(file, [before, filters, (shape.outputs,), after])
    orders = [(0, 3, 1, 2), (3, 2, 0, 1), (0,), (0, 3, 1, 2)] * 2
    arrays = [array.permute(order) for array, order in zip(arrays, orders, strict=True)]
    settings = (shape.stride, shape.padding, shape.dilation, False, (0, 0), shape.groups)

    def mode(layout: torch.memory_format) -> Mode:
        x, weight, dy = (copy(arrays[i], layout) for i in (0, 1, 3))
        bias = arrays[2].clone()
        backend = torch._C._select_conv_backend(x, weight, bias, *settings).name
        backward = torch.ops.aten.convolution_backward.default
        return Mode(
            "oneDNN" if backend == "Mkldnn" else backend,
            lambda: torch.convolution(x, weight, bias, *settings),
            lambda: backward(dy, x, weight, bias.shape, *settings, (True, True, True)),
        )

    layouts = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}
    return {name: mode(layout) for name, layout in layouts.items()}, arrays[4:]


def product(shape: Product, file: str) -> tuple[dict[str, Mode], list[torch.Tensor]]:
    rows, inputs, outputs = shape.batch, shape.inputs, shape.outputs
    arrays = read(file, [(rows, inputs), (inputs, outputs), (outputs,), (rows, outputs)])
    arrays[1], arrays[5] = arrays[1].T, arrays[5].T
    x, weight, bias, dy = (copy(array, torch.contiguous_format) for array in arrays[:4])
    mode = Mode(
        "BLAS",
        lambda: torch.nn.functional.linear(x, weight, bias),
        lambda: (dy.mm(weight), dy.T.mm(x), dy.sum(0)),
    )
    return {"contiguous": mode}, arrays[4:]


def compare(mode: Mode, ours: list[torch.Tensor]) -> dict[str, Any]:
    """Each difference is a share of the largest value."""
    differences = {
        name: float((our - their).abs().max() / their.abs().max())
        for name, our, their in zip(RESULTS, ours, mode.both(), strict=True)
    }
    return {"backend": mode.backend, "differences": differences}


def main(threads: str) -> None:
    worker = Worker()
    set_up_cpu(int(threads))
    worker.greet(f"{torch.__version__} ({torch.backends.cpu.get_cpu_capability()})", {})
    modes: dict[str, Mode] = {}
    for request in worker.requests():
        if "shape" not in request:
            call = getattr(modes[request["mode"]], request["pass"])
            worker.reply(time_calls(call, request["seconds"]))
            continue
        if "kernel" in request["shape"]:
            modes, ours = convolution(Convolution(**request["shape"]), request["file"])
        else:
            modes, ours = product(Product(**request["shape"]), request["file"])
        worker.reply({name: compare(mode, ours) for name, mode in modes.items()})
        del ours


if __name__ == "__main__":
    main(*sys.argv[1:])
