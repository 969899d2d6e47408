"""Predicts a sample in ONNX Runtime, as a worker of contestants.py. It writes the starting files.

usage: onnx_worker.py WORKLOAD FOLDER

For each mode that has results there is another, "empty MODE", whose graph does next to nothing.
"""

import logging
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

# PyTorch comes first, since it may bring a newer C++ runtime than the system's.
import torch

# isort: split
import onnxruntime
from onnx import TensorProto, helper
from pytorch_worker import Start
from pytorch_workloads import WORKLOADS
from worker import Worker, time_calls


def export(network: torch.nn.Module, x: torch.Tensor, path: Path) -> str:
    # The exporter has much to say about packages and operators that no workload uses.
    logging.disable(logging.WARNING)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = {"input_names": ["x"], "output_names": ["y"]}
        torch.onnx.export(network.eval(), (x,), path, verbose=False, **names)
    return str(path)


def empty_model() -> bytes:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "empty", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


class Session:
    def __init__(self, model: str | bytes, x: torch.Tensor) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

        self.x = x.numpy()
        run = partial(session.run, ["y"], {"x": self.x})
        first = run()[0]
        self.y = first * 0
        binding = session.io_binding()
        binding.bind_cpu_input("x", self.x)
        binding.bind_output("y", "cpu", 0, self.y.dtype, self.y.shape, self.y.ctypes.data)
        bound = partial(session.run_with_iobinding, binding)
        bound()

        self.calls: dict[str, Callable[[], object]] = {"run": run, "IO binding": bound}
        self.results: dict[str, Any] = {
            mode: {"logits": y.flatten().tolist()}
            for mode, y in zip(self.calls, (first, self.y), strict=True)
        }


def main(name: str, folder: str) -> None:
    worker = Worker()
    start = Start(WORKLOADS[name])
    start.write(Path(folder))
    x = start.x[:1].clone()
    session = Session(export(start.network, x, Path(folder, "model.onnx")), x)
    empty = Session(empty_model(), torch.zeros(1))
    calls = session.calls | {f"empty {mode}": call for mode, call in empty.calls.items()}

    worker.greet(onnxruntime.__version__, session.results)
    for request in worker.requests():
        worker.reply(time_calls(calls[request["mode"]], request["seconds"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
