"""Runs ONNX Runtime on batches that have the imported model's layout."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from ..errors import ImportFailure
from ..ir.graph import Graph, Port
from ..ir.value import Array


class Rejected(Exception):
    """ONNX Runtime does not take these inputs."""


def to_batch(port: Port, tensor: Array) -> Array:
    """Returns one of the file's tensors as Lamina has it."""
    return tensor[None] if port.batch_axis is None else np.moveaxis(tensor, port.batch_axis, 0)


def from_batch(port: Port, batch: Array) -> Array:
    return batch[0, ...] if port.batch_axis is None else np.moveaxis(batch, 0, port.batch_axis)


class Reference:
    def __init__(self, model: Path | bytes, graph: Graph) -> None:
        self.graph = graph
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        try:
            self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no other base class.
            raise ImportFailure(f"ONNX Runtime cannot load the model: {error}") from None
        self.is_half = {x.name for x in self.session.get_inputs() if x.type == "tensor(float16)"}

    def predict(self, inputs: Sequence[Array]) -> list[Array]:
        """Runs the file as often as it takes for a batch."""
        graph, count = self.graph, len(inputs[0])
        is_fixed = graph.samples_in_file or graph.inputs[0].batch_axis is None
        step = (graph.samples_in_file or 1) if is_fixed else count
        runs = [
            self._run([x[start : start + step] for x in inputs]) for start in range(0, count, step)
        ]
        return [np.concatenate(parts) for parts in zip(*runs, strict=True)]

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        feeds = {}
        for port, batch in zip(self.graph.inputs, inputs, strict=True):
            dtype = np.float16 if port.name in self.is_half else None
            feeds[port.name] = np.array(from_batch(port, batch), dtype, order="C")
        try:
            outputs = self.session.run([port.name for port in self.graph.outputs], feeds)
        except Exception as error:
            raise Rejected(str(error)) from None
        return list(map(to_batch, self.graph.outputs, outputs))
