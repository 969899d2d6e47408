"""Predicts a sample in ONNX Runtime, as a worker of contestants.py. It writes the starting files.

usage: onnx_worker.py WORKLOAD FOLDER

For each mode that has results there is another, "empty MODE", whose graph does next to nothing.
"""

import logging
import sys
import warnings
from pathlib import Path

# PyTorch comes first, since it may bring a newer C++ runtime than the system's.
import torch

# isort: split
import onnxruntime
from onnx import TensorProto, helper
from onnx_session import Calls, open_session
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


def main(name: str, folder: str) -> None:
    worker = Worker()
    start = Start(WORKLOADS[name])
    start.write(Path(folder))
    x = start.x[:1].clone()
    file = export(start.network, x, Path(folder, "model.onnx"))
    session = Calls(open_session(file), {"x": x.numpy()})
    empty = Calls(open_session(empty_model()), {"x": torch.zeros(1).numpy()})
    calls = session.calls | {f"empty {mode}": call for mode, call in empty.calls.items()}

    results = {mode: {"logits": y.flatten().tolist()} for mode, y in session.outputs.items()}
    worker.greet(onnxruntime.__version__, results)
    for request in worker.requests():
        worker.reply(time_calls(calls[request["mode"]], request["seconds"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
